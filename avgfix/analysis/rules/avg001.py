from collections.abc import Iterator

from avgfix.analysis.rules import sources
from avgfix.analysis.rules.collectives import sinks
from avgfix.analysis.rules.rule import Hit, Rule, drop_op
from avgfix.analysis.rules.scan import Scan


def find(scan: Scan) -> Iterator[Hit]:
    for sink in scan.shared(sinks):
        if sink.is_written and sink.collective.name == "all_reduce" and not sink.obstacle:
            module = sink.module
            call = sink.argument.call
            message = "`all_reduce` is called with AVG, which some backends refuse or get wrong"
            edit = drop_op(module, sink.argument, "all_reduce_avg", fallback=sink.collective.helper)
            yield Hit(module, call, message, "call `all_reduce_avg` instead", (edit,))


RULE = Rule(
    code="AVG001",
    title="all_reduce with AVG",
    why="Some backends abort on `ReduceOp.AVG`, and some return a wrong number without a word. `all_reduce_avg` keeps "
    "the native AVG on NVIDIA's NCCL, and uses SUM and a division everywhere else.",
    example="""\
 import torch.distributed as dist

+from verl._avgfix import all_reduce_avg
+

 def mean_loss(loss):
-    dist.all_reduce(loss, op=dist.ReduceOp.AVG, group=dist.group.WORLD)
+    all_reduce_avg(loss, group=dist.group.WORLD)
""",
    find=find,
    triggers=sources.TRIGGERS,
)
