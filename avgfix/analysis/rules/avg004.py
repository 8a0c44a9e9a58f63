from collections.abc import Iterator

from avgfix.analysis.rules import op_names, sources
from avgfix.analysis.rules.averages import Journey, journeys
from avgfix.analysis.rules.collectives import USE_HELPERS, near_a_loss, sinks
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.torch_calls import handed_on
from avgfix.analysis.semantic.facts import Fact, Use
from avgfix.analysis.semantic.flow import is_only_looked_at
from avgfix.analysis.syntax.nodes import spelling
from avgfix.analysis.torch_api import names
from avgfix.tree.stamp import helper_names

_FOLLOW_BY_HAND = "make sure that it ends in one of the plugin's helpers, then suppress this finding"
_DIVIDE = 'pass "sum", and divide the result by the group\'s size'


def find(scan: Scan) -> Iterator[Hit]:
    hits = [
        Hit(sink.module, sink.argument.call, *sink.obstacle, level=None if sink.is_reached else "warning")
        for sink in scan.shared(sinks)
        if sink.obstacle
    ]
    hits += [hit for named in scan.shared(op_names.named_ops) for hit in _at_named_op(scan, named)]
    for journey in scan.shared(journeys):
        hits += [*_misplaced(journey), *map(_at_exit, journey.exits), *map(_at_loss, journey.losses)]
        hits += _at_source(scan, journey)
    hits += _handed_on(scan)
    # One finding a place, and an error before a warning.
    hits.sort(key=lambda hit: hit.level == "warning")
    return iter({hit.where: hit for hit in reversed(hits)}.values())


def _handed_on(scan: Scan) -> Iterator[Hit]:
    """A collective that the tree passes around could meet AVG at a call that no fix has found."""
    kinds = [
        (near_a_loss, names.collective, "hand on its `safe_` helper instead"),
        (op_names.near_an_avg, names.takes_op_by_name, "wrap it in `with_safe_avg`"),
    ]
    for reads, is_wanted, advice in kinds:
        for module, node in handed_on(scan, scan.shared(reads), is_wanted):
            message = f"`{spelling(node)}` is handed on, and may be called with an AVG that cannot be followed"
            yield Hit(module, module.call_around(node) or node, message, advice)


def _at_named_op(scan: Scan, named: op_names.NamedOp) -> Iterator[Hit]:
    module, call, name = named.module, named.argument.call, spelling(named.argument.callee)
    if named.is_rewritable:
        return
    if not named.callee.endswith("Partial"):
        hit = Hit(module, call, f"AVG can be passed to `{name}`, for which no helper fits", _DIVIDE)
    elif not is_only_looked_at(scan.references, module, call):
        message = "a `Partial` placement of AVG sends AVG to the backend when the tensor is redistributed"
        hit = Hit(module, call, message, 'divide the local tensor by the mesh\'s size, and use Partial("sum")')
    else:
        return
    is_sure = named.is_written or names.functional(named.callee)
    yield hit if is_sure else hit._replace(message=f"this op is not known, and {hit.message}", level="warning")


def _misplaced(journey: Journey) -> Iterator[Hit]:
    for _, module, call, held, callee, argument in journey.sinks if journey.is_known else ():
        collective = names.collective(callee or "")
        if (
            collective
            and argument
            and held.is_sure
            and not held.table
            and not names.may_be_the_op(argument, collective)
        ):
            yield Hit(module, call, "AVG reaches a torch collective, but not as its op", _FOLLOW_BY_HAND)


def _at_exit(fact: Fact) -> Hit:
    module, _, name = (fact.detail or "").rpartition(".")
    if fact.use is Use.PASSED and name in helper_names():
        message = f"AVG is passed to `{name}` of {module}, which is not the configured helper"
        return Hit(fact.module, fact.node, message, f"pass `--helper {module}`", level="warning")
    return Hit(fact.module, fact.node, f"AVG {_cause(fact)}", USE_HELPERS)


def _at_loss(fact: Fact) -> Hit:
    subject = "AVG" if fact.held.is_sure else "AVG, if it comes this way,"
    advice = "`apply` fixes the package's own collectives. If it reaches no other library's, suppress this finding"
    return Hit(fact.module, fact.node, f"{subject} {_cause(fact)}", advice, level="warning")


def _cause(fact: Fact) -> str:
    if fact.use is Use.LOST:
        return str(fact.detail)
    if fact.use is Use.STORED:
        return "is set on the options of a ProcessGroup method"
    if not fact.argument:
        return "is used in a way that cannot be followed"
    if not fact.detail or fact.detail.startswith((".", "builtins.")):
        return f"is passed to `{spelling(fact.argument.callee)}`, which cannot be followed"
    return f"is passed to `{fact.detail}`, which avgfix cannot rewrite"


def _at_source(scan: Scan, journey: Journey) -> Iterator[Hit]:
    module, node = journey.source
    node = module.call_around(node) or node
    ends = [fact for fact in journey.sinks if not names.is_helper(fact.detail or "")] + journey.exits
    for fact in (*ends, *journey.losses):
        if not scan.is_checked(fact.module):
            place = f"{scan.display(fact.module.path)}:{getattr(fact.node, 'lineno', 1)}"
            message = f"AVG goes on to {place}, which is not being checked"
            yield Hit(module, node, message, "check and patch that file together with this one")
    if journey.is_known and not (ends or journey.losses or journey.is_used):
        message = "AVG is not used anywhere that avgfix can see, so code elsewhere may send it to a backend"
        yield Hit(module, node, message, "remove it, or suppress this finding if its users are safe")


RULE = Rule(
    code="AVG004",
    title="AVG that cannot be rewritten safely",
    why="It is an error where AVG is handed to another library, or goes where no helper fits: an autograd collective, "
    '`Partial("avg")`, a `ProcessGroup` method, or a `_coalescing_manager` block with more than one op. Use SUM and '
    "divide. It is a warning where AVG is lost, and then every collective in that package whose op is not known gets "
    "its helper. If the line is safe, add `# avgfix: ignore[AVG004]` and the reason.",
    example="""\
 import torch.distributed as dist


 def mean_loss(loss, group):
-    group.allreduce([loss], dist.ReduceOp.AVG).wait()
+    group.allreduce([loss], dist.ReduceOp.SUM).wait()
+    loss /= group.size()
""",
    find=find,
    triggers=(*op_names.TRIGGERS, *sources.TRIGGERS),
    rewrites=False,
)
