from collections.abc import Iterator

from avgfix.analysis.rules import sources
from avgfix.analysis.rules.collectives import sinks
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan


def find(scan: Scan) -> Iterator[Hit]:
    for sink in scan.shared(sinks):
        if sink.is_written and sink.collective.name != "all_reduce" and not sink.obstacle:
            message = f"`{sink.collective.name}` is called with AVG, which some backends refuse or get wrong"
            advice = f"call `{sink.collective.helper}` instead"
            yield Hit(sink.module, sink.argument.call, message, advice, sink.swaps)


RULE = Rule(
    code="AVG003",
    title="Another collective with AVG",
    why="`reduce`, `all_reduce_coalesced` and the reduce-scatter family need AVG from the backend just as "
    "`all_reduce` does. Each has a helper with the same arguments.",
    example="""\
 import torch.distributed as dist

+from verl._avgfix import safe_reduce
+

 def collect(reward):
-    dist.reduce(reward, dst=0, op=dist.ReduceOp.AVG)
+    safe_reduce(reward, dst=0, op=dist.ReduceOp.AVG)
""",
    find=find,
    triggers=sources.TRIGGERS,
)
