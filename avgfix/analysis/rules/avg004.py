from collections.abc import Iterator

from avgfix.analysis.rules import sources
from avgfix.analysis.rules.averages import Journey, journeys
from avgfix.analysis.rules.collectives import USE_HELPERS, sinks
from avgfix.analysis.rules.op_names import functional_calls
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import Fact, Use
from avgfix.analysis.semantic.tracked import Certainty
from avgfix.analysis.syntax.nodes import spelling
from avgfix.analysis.torch_api import names
from avgfix.tree.stamp import helper_names

_FOLLOW_BY_HAND = "make sure that it ends in one of the plugin's helpers, then suppress this finding"
_DIVIDE = 'pass "sum", and divide the result by the group\'s size'


def find(scan: Scan) -> Iterator[Hit]:
    hits = [Hit(sink.module, sink.argument.call, *sink.obstacle) for sink in scan.shared(sinks) if sink.obstacle]
    for module, argument, _, is_rewritable in scan.shared(functional_calls):
        if not is_rewritable:
            message = (
                f"AVG can be passed to `{spelling(argument.callee)}`, which may or may not be a functional collective"
            )
            hits.append(Hit(module, argument.call, message, _DIVIDE))
    for journey in scan.shared(journeys):
        hits += [
            *filter(None, map(_at_sink, journey.sinks)),
            *map(_at_escape, journey.escapes),
            *_at_source(scan, journey),
        ]
    # One finding a place, and an error before a warning.
    hits.sort(key=lambda hit: hit.level == "warning")
    return iter({hit.where: hit for hit in reversed(hits)}.values())


def _at_sink(fact: Fact) -> Hit | None:
    _, module, call, value, callee, argument = fact
    assert callee and argument
    collective, is_sure = names.collective(callee) or names.functional(callee), value.certainty is Certainty.SURE
    if collective:
        is_op = argument.may_be(collective.op_position, collective.op_keyword)
        if is_sure and value.kind is sources.Form.OP and not is_op:
            return Hit(module, call, "AVG reaches a torch collective, but not as its op", _FOLLOW_BY_HAND)
        return None
    if names.is_helper(callee) or (value.layers and not is_sure):
        return None
    if "Partial" in callee:
        message = "a `Partial` placement of AVG sends AVG to the backend when the tensor is redistributed"
        return Hit(module, call, message, 'divide the local tensor by the mesh\'s size, and use Partial("sum")')
    message = f"AVG is passed to the functional collective `{callee.rpartition('.')[2]}`, which has no helper"
    return Hit(module, call, message, _DIVIDE)


def _at_escape(fact: Fact) -> Hit:
    module, _, name = (fact.detail or "").rpartition(".")
    if fact.use is Use.PASSED and name in helper_names():
        message = f"AVG is passed to `{name}` of {module}, which is not the configured helper"
        return Hit(fact.module, fact.node, message, f"pass `--helper {module}`", level="warning")
    advice = _FOLLOW_BY_HAND if fact.use is Use.ESCAPED else USE_HELPERS
    if fact.use is Use.PASSED and not fact.detail:
        advice += ". If it is the tree's own code, annotate the object with its class"
    return Hit(fact.module, fact.node, f"AVG {_cause(fact)}", advice)


def _cause(fact: Fact) -> str:
    if fact.argument and not fact.detail:
        return f"is passed to `{spelling(fact.argument.callee)}`, which cannot be followed"
    if fact.argument and fact.detail:
        is_readable = not fact.detail.startswith((".", "builtins."))
        callee = fact.detail if is_readable else spelling(fact.argument.callee)
        return f"is passed to `{callee}`, which avgfix cannot rewrite"
    if fact.use is Use.STORED:
        return "is set on the options of a ProcessGroup method"
    return str(fact.detail) if fact.use is Use.ESCAPED else "is used in a way that cannot be followed"


def _at_source(scan: Scan, journey: Journey) -> Iterator[Hit]:
    module, node = journey.source
    node = module.call_around(node) or node

    def place(fact: Fact) -> str:
        return f"{scan.display(fact.module.path)}:{getattr(fact.node, 'lineno', 1)}"

    ends = [fact for fact in journey.sinks if _is_an_end(fact)] + journey.escapes
    if outside := [fact for fact in ends if not scan.is_checked(fact.module)]:
        message = f"AVG goes on to {place(outside[0])}, which is not being checked"
        yield Hit(module, node, message, "check and patch that file together with this one")
    elif journey.value.certainty is Certainty.SURE and not (ends or journey.is_used):
        message = "AVG is not used anywhere that avgfix can see, so code elsewhere may send it to a backend"
        yield Hit(module, node, message, "remove it, or suppress this finding if its users are safe")
    elif journey.doubt:
        message = f"this AVG may be the value that {_cause(journey.doubt)}, at {place(journey.doubt)}"
        yield Hit(module, node, message, _FOLLOW_BY_HAND, level="warning")


def _is_an_end(sink: Fact) -> bool:
    """Tell whether a sink is reported. A helper is not, and nor is a collective that gets only the op's name."""
    callee = sink.detail or ""
    return not names.is_helper(callee) and (sink.value.kind is sources.Form.OP or not names.collective(callee))


RULE = Rule(
    code="AVG004",
    title="AVG that cannot be rewritten safely",
    why="AVG leaves the tree, cannot be followed, or goes where no helper fits: an autograd collective, "
    '`Partial("avg")`, a `ProcessGroup` method, another library\'s wrapper, or a `_coalescing_manager` block with more '
    "than one op. Use SUM and divide. If the line never runs on an affected backend, add `# avgfix: ignore[AVG004]` "
    "and the reason.",
    example="""\
 import torch.distributed as dist


 def mean_loss(loss, group):
-    group.allreduce([loss], dist.ReduceOp.AVG).wait()
+    group.allreduce([loss], dist.ReduceOp.SUM).wait()
+    loss /= group.size()
""",
    find=find,
    triggers=sources.TRIGGERS,
    rewrites=False,
)
