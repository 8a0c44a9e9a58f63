from collections.abc import Iterator

from avgfix.analysis.rules import hidden_blocks, op_names, sources
from avgfix.analysis.rules.averages import Journey, journeys
from avgfix.analysis.rules.collectives import USE_HELPERS, near_a_loss, sinks
from avgfix.analysis.rules.deferred_calls import blocks
from avgfix.analysis.rules.operators import gets_no_avg_of_its_own
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.torch_calls import handed_on
from avgfix.analysis.semantic.facts import Fact, Use
from avgfix.analysis.semantic.flow import is_only_looked_at
from avgfix.analysis.syntax.nodes import spelling
from avgfix.analysis.torch_api import names
from avgfix.tree.stamp import helper_names

_FOLLOW_BY_HAND = "make sure that it ends in one of the plugin's helpers, then suppress this finding"
_LEFT_OPEN = "this leaves a coalescing block open, and very many files may call the function around it"
_NO_AVERAGE_IN_IT = "make sure that no average runs inside that block, then suppress this finding"
_DIVIDE = 'pass "sum", and divide the result by the group\'s size'


def find(scan: Scan) -> Iterator[Hit]:
    hits = []
    for sink in scan.shared(sinks):
        if sink.obstacle:
            hits.append(Hit(sink.module, sink.argument.call, *sink.obstacle))
    for named in scan.shared(op_names.named_ops):
        hits += _at_named_op(scan, named)
    for journey in scan.shared(journeys):
        hits += _misplaced(journey)
        hits += map(_at_exit, journey.exits)
        hits += _at_source(scan, journey)
    hits += _handed_on(scan)
    hits += (Hit(*place, hidden_blocks.MESSAGE, hidden_blocks.ADVICE) for place in hidden_blocks.hidden_helpers(scan))
    hits += (Hit(*place, _LEFT_OPEN, _NO_AVERAGE_IN_IT) for place in scan.shared(blocks).unfollowed)
    # A loss comes last, since any other hit at its place says more.
    for journey in scan.shared(journeys):
        hits += map(_at_loss, journey.losses)
    return _one_for_each_place(hits)


def _one_for_each_place(hits: list[Hit]) -> Iterator[Hit]:
    places = set()
    for hit in hits:
        if hit.where not in places:
            places.add(hit.where)
            yield hit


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
    if named.is_rewritable:
        return
    call = named.argument.call
    if named.is_hidden:
        message = hidden_blocks.MESSAGE
        advice = hidden_blocks.ADVICE
    elif not named.callee.endswith("Partial"):
        message = f"AVG can be passed to `{spelling(named.argument.callee)}`, for which no helper fits"
        advice = _DIVIDE
    elif not is_only_looked_at(scan.references, named.module, call):
        message = "a `Partial` placement of AVG sends AVG to the backend when the tensor is redistributed"
        advice = 'divide the local tensor by the mesh\'s size, and use Partial("sum")'
    else:
        return
    if named.is_written or names.functional(named.callee):
        yield Hit(named.module, call, message, advice)
    elif not gets_no_avg_of_its_own(scan, named.module, named.argument):
        yield Hit(named.module, call, f"this op is not known, and {message}", advice)


def _misplaced(journey: Journey) -> Iterator[Hit]:
    if not journey.is_known:
        return
    for fact in journey.sinks:
        collective = names.collective(fact.callee)
        is_avg_itself = fact.held.is_sure and not fact.held.table
        if collective and fact.argument and is_avg_itself and not names.may_be_the_op(fact.argument, collective):
            yield Hit(fact.module, fact.node, "AVG reaches a torch collective, but not as its op", _FOLLOW_BY_HAND)


def _at_exit(fact: Fact) -> Hit:
    module, _, name = fact.callee.rpartition(".")
    if name in helper_names():
        message = f"AVG is passed to `{name}` of {module}, which is not the configured helper"
        return Hit(fact.module, fact.node, message, f"pass `--helper {module}`")
    return Hit(fact.module, fact.node, f"AVG {_cause(fact)}, which avgfix cannot rewrite", USE_HELPERS)


def _at_loss(fact: Fact) -> Hit:
    if fact.held.is_sure:
        message = f"`check` cannot follow AVG from here: it {_cause(fact)}"
    else:
        message = f"this value may be AVG, and `check` cannot follow it: it {_cause(fact)}"
    advice = (
        "make sure that it reaches no collective of another library, then add `# avgfix: ignore[AVG004]`. "
        "`apply` takes care of the collectives in this package"
    )
    return Hit(fact.module, fact.node, message, advice)


def _cause(fact: Fact) -> str:
    if fact.use is Use.LOST:
        return fact.cause
    if fact.use is Use.STORED:
        return "is set on the options of a ProcessGroup method"
    if not fact.argument:
        return "is used in an unusual way"
    if not fact.callee or fact.callee.startswith((".", "builtins.")):
        return f"is passed to `{spelling(fact.argument.callee)}`"
    return f"is passed to `{fact.callee}`"


def _at_source(scan: Scan, journey: Journey) -> Iterator[Hit]:
    module, node = journey.source
    node = module.call_around(node) or node
    ends = [fact for fact in journey.sinks if not names.is_helper(fact.callee)] + journey.exits
    for fact in (*ends, *journey.losses):
        place = f"{scan.display(fact.module.path)}:{getattr(fact.node, 'lineno', 1)}"
        if scan.is_trusted(fact.module, fact.node):
            message = f"AVG goes on to {place}, in code that the helpers use, and that is not itself a helper"
            yield Hit(module, node, message, "call one of the helpers instead")
        elif not scan.is_checked(fact.module):
            message = f"AVG goes on to {place}, which is not being checked"
            yield Hit(module, node, message, "check and patch that file together with this one")
    if journey.is_known and not (ends or journey.losses or journey.is_used):
        message = "AVG is not used anywhere that avgfix can see, so code elsewhere may send it to a backend"
        yield Hit(module, node, message, "remove it, or suppress this finding if its users are safe")


RULE = Rule(
    code="AVG004",
    title="AVG that cannot be rewritten safely",
    why="AVG is handed to another library, or is lost where `check` cannot follow it, or goes where no helper fits: "
    'an autograd collective, `Partial("avg")`, a `ProcessGroup` method, or a coalescing block that has several ops or '
    "that the helpers cannot see. Use SUM and divide. Where AVG is lost, every collective in that package whose op is "
    "not known also gets its helper. If the line is safe, add `# avgfix: ignore[AVG004]` and the reason.",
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
