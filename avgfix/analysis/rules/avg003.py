from collections.abc import Iterator

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.source import span_of


def find(scan: Scan) -> Iterator[Hit]:
    for module, call, callee, collective, written in scan.trail.arrivals.values():
        if written and collective.name != "all_reduce":
            message = f"`{collective.name}` is called with AVG, which some backends refuse or get wrong"
            fix = Fix(Action.SWAP, span_of(callee), collective.helper)
            yield Hit(module, call, message, f"call `{collective.helper}` instead", fix)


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
)
