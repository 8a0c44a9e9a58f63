import ast
from collections.abc import Iterator

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.rules import sharding
from avgfix.analysis.rules.force_sum import State, is_imported_as
from avgfix.analysis.rules.rule import Hit, Rule, fix
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import Fact
from avgfix.analysis.torch_api.table import FORCE_SUM

_WRAPPER = "with_force_sum"
_MESSAGE = "FSDP2's sharding function is handed on, and the modules that it shards will reduce with AVG"


def find(scan: Scan) -> Iterator[Hit]:
    shards = scan.shared(sharding.sharding)
    for item in shards.hand_ons:
        module, node = item.place
        # A call that FSDP001 has seen for itself is reported there.
        calls = [fact for fact in item.calls if (fact.module, fact.node) not in shards.calls]
        calls = [fact for fact in calls if shards.settings[fact.node].state is not State.ON]
        if _has_a_known_use(item) and not (calls or item.escapes):
            continue
        outer = module.parent[node]
        is_delegated = calls and all(shards.settings[fact.node].state is State.DELEGATED for fact in calls)
        has_other_wrapper = isinstance(outer, ast.Call) and is_imported_as(scan.resolver, module, outer.func, _WRAPPER)
        if is_delegated or has_other_wrapper:
            message = "force-sum is left to a function that has a helper's name, but is not the configured helper"
            yield Hit(module, node, message, "name its module with `--helper`")
            continue
        fixes = _fixes(scan, item, calls)
        if not fixes:
            advice = f"call `{FORCE_SUM}` on each module that it shards"
        elif fixes[0].action is Action.WRAP:
            advice = f"hand on `{_WRAPPER}(...)` instead"
        else:
            advice = f"call `{FORCE_SUM}` after each call of it"
        yield Hit(module, node, _MESSAGE, advice, fixes)


def _has_a_known_use(item: sharding.HandOn) -> bool:
    """A sharder with no known use is there for code outside the tree."""
    if item.calls or item.is_wrapped:
        return True
    return item.is_inspected and (item.is_identified or not item.is_kept)


def _fixes(scan: Scan, item: sharding.HandOn, calls: list[Fact]) -> tuple[Fix, ...]:
    """Fix the calls that the sharder reaches. A wrapper is the last resort, since it is not the same object."""
    is_within_reach = all(fact.module.path in scan.project.files.targets for fact in (*calls, *item.escapes))
    fixes = [fix(Action.FOLLOW, fact.module, fact.node, FORCE_SUM) for fact in calls]
    if calls and is_within_reach and all(fact.held.is_sure for fact in calls) and not item.escapes:
        return tuple(fixes)
    if not item.is_identified:
        if item.can_be_wrapped and _can_wrap(item.place.node):
            return (fix(Action.WRAP, *item.place, _WRAPPER),)
        return ()
    if not is_within_reach:
        return ()
    # The test of identity must see the real function, so wrap it only where it leaves the tree.
    for fact in item.escapes:
        if not fact.argument or fact.held.table or not _can_wrap(fact.argument.node):
            return ()
        fixes.append(fix(Action.WRAP, fact.module, fact.argument.node, _WRAPPER))
    return tuple(fixes)


def _can_wrap(node: ast.AST) -> bool:
    return isinstance(node, ast.Name | ast.Attribute | ast.Call | ast.Subscript | ast.IfExp | ast.BoolOp)


RULE = Rule(
    code="FSDP002",
    title="fully_shard handed on as a value",
    why="The sharder goes into a `partial`, a callback or a table. Where each call that it reaches is known, those get "
    "their line. Otherwise it is wrapped: `with_force_sum` sets force-sum on whatever is sharded through it.",
    example="""\
 from torch.distributed.fsdp import fully_shard

+from verl._avgfix import with_force_sum
+

 def shard(model, for_each_layer):
-    for_each_layer(model, fully_shard)
+    for_each_layer(model, with_force_sum(fully_shard))
""",
    find=find,
    triggers=sharding.TRIGGERS,
)
