from collections.abc import Iterator

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.source import span_of
from avgfix.analysis.torch_api.names import ALL_REDUCE_AVG


def find(scan: Scan) -> Iterator[Hit]:
    for module, call, _, collective, written in scan.trail.arrivals.values():
        if written and collective.name == "all_reduce":
            message = "`all_reduce` is called with AVG, which some backends refuse or get wrong"
            fix = Fix(Action.DROP_OP, span_of(call), ALL_REDUCE_AVG, span_of(written))
            yield Hit(module, call, message, f"call `{ALL_REDUCE_AVG}` instead", fix)


RULE = Rule(
    code="AVG001",
    title="all_reduce with AVG",
    why="Some backends abort on `ReduceOp.AVG`, and some return a wrong number without a word. `all_reduce_avg` keeps "
    "the native AVG on NCCL, and uses SUM and a division everywhere else.",
    example="""\
 import torch.distributed as dist

+from verl._avgfix import all_reduce_avg
+

 def mean_loss(loss):
-    dist.all_reduce(loss, op=dist.ReduceOp.AVG, group=dist.group.WORLD)
+    all_reduce_avg(loss, group=dist.group.WORLD)
""",
    find=find,
)
