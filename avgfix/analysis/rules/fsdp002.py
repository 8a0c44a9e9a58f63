from collections.abc import Iterator

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.source import span_of
from avgfix.analysis.torch_api.names import WITH_FORCE_SUM


def find(scan: Scan) -> Iterator[Hit]:
    for module, node in scan.shard_uses.handed_on:
        message = "FSDP2's sharding function is handed on, and the modules that it shards will reduce with AVG"
        fix = Fix(Action.WRAP, span_of(node), WITH_FORCE_SUM)
        yield Hit(module, node, message, f"hand on `{WITH_FORCE_SUM}(...)` instead", fix)


RULE = Rule(
    code="FSDP002",
    title="fully_shard handed on as a value",
    why="In a `partial`, a callback or a table there is no call to add a line after. `with_force_sum` returns a "
    "version that sets force-sum on whatever it shards.",
    example="""\
 from torch.distributed.fsdp import fully_shard

+from verl._avgfix import with_force_sum
+

 def shard(model, for_each_layer):
-    for_each_layer(model, fully_shard)
+    for_each_layer(model, with_force_sum(fully_shard))
""",
    find=find,
)
