import ast
from collections.abc import Iterator

from avgfix.analysis.findings import Action
from avgfix.analysis.rules import sharding
from avgfix.analysis.rules.force_sum import State
from avgfix.analysis.rules.rule import Hit, Rule, fix
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.nodes import last_name
from avgfix.analysis.torch_api.table import FORCE_SUM, SHARDERS


def find(scan: Scan) -> Iterator[Hit]:
    shards = scan.shared(sharding.sharding)
    for (module, call), provider in shards.calls.items():
        assert isinstance(call, ast.Call)
        state = shards.settings[call].state
        name = _name_of(call)
        if state is State.ABSENT:
            if provider is sharding.Provider.TORCH:
                message = f"`{name}` leaves FSDP2 to reduce this module's gradients with AVG"
            else:
                message = f"`{name}` may be FSDP2's, which reduces gradients with AVG. If not, the fix does nothing"
            fixes = (fix(Action.FOLLOW, module, call, FORCE_SUM),)
            yield Hit(module, call, message, f"call `{FORCE_SUM}` on it", fixes)
        elif state is State.OFF:
            message = f"`{name}` is followed by a call that can turn force-sum off, and FSDP2 then reduces with AVG"
            yield Hit(module, call, message, f"remove that call of `{FORCE_SUM}`, or pass it True")
        elif state is State.DELEGATED:
            message = f"`{name}` is followed by a `{FORCE_SUM}` that is not the configured helper's"
            yield Hit(module, call, message, "name its module with `--helper`")


def _name_of(call: ast.Call) -> str:
    """Return the callee's name or, for a computed one, that of the usual sharder."""
    if isinstance(call.func, ast.Name | ast.Attribute):
        return last_name(call)
    return SHARDERS[0].name


RULE = Rule(
    code="FSDP001",
    title="fully_shard without force-sum",
    why="FSDP2 reduces gradients with AVG unless force-sum is set, and the flag does not reach nested modules, so "
    "every `fully_shard` and every FSDP2-based `replicate` needs its own. Where a statement cannot follow, or the "
    "argument cannot be evaluated twice, the call is wrapped instead.",
    example="""\
 from torch.distributed.fsdp import fully_shard

+from verl._avgfix import set_force_sum_reduction_for_comms
+

 def shard(model):
     for layer in model.layers:
         fully_shard(layer)
+        set_force_sum_reduction_for_comms(layer)
-    return fully_shard(model)
+    return set_force_sum_reduction_for_comms(fully_shard(model))
""",
    find=find,
    triggers=sharding.TRIGGERS,
)
