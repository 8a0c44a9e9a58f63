import ast
from collections.abc import Iterator

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.rules.force_sum import Setting, setting_after
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.nodes import last_name
from avgfix.analysis.syntax.source import span_of
from avgfix.analysis.torch_api.names import FORCE_SUM


def find(scan: Scan) -> Iterator[Hit]:
    for module, call in scan.shard_uses.calls:
        setting = setting_after(scan.resolver, module, call)
        name = "fully_shard" if isinstance(call.func, ast.Call) else last_name(call) or "fully_shard"
        if setting is Setting.ABSENT:
            message = f"`{name}` leaves FSDP2 to reduce this module's gradients with AVG"
            yield Hit(module, call, message, f"call `{FORCE_SUM}` on it", Fix(Action.FOLLOW, span_of(call), FORCE_SUM))
        elif setting is Setting.DOUBTFUL:
            message = f"`{name}` is followed by a call that can turn force-sum off, and FSDP2 then reduces with AVG"
            yield Hit(module, call, message, f"remove that call of `{FORCE_SUM}`, or pass it True")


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
)
