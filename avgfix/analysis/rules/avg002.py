from collections.abc import Iterator

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.source import span_of


def find(scan: Scan) -> Iterator[Hit]:
    for module, call, callee, collective, written in scan.trail.arrivals.values():
        if not written:
            message = f"the op of `{collective.name}` can be AVG, which some backends refuse or get wrong"
            advice = f"call `{collective.helper}`, which passes every other op through"
            yield Hit(module, call, message, advice, Fix(Action.SWAP, span_of(callee), collective.helper))


RULE = Rule(
    code="AVG002",
    title="A collective whose op can be AVG",
    why="The op arrives through a parameter, variable, attribute, conditional or table, so only the running program "
    "knows whether it is AVG. The `safe_` helpers take torch's own arguments, and pass every other op through.",
    example="""\
 import torch.distributed as dist

+from verl._avgfix import safe_all_reduce
+

 def reduce_timing(seconds, op=dist.ReduceOp.AVG):
-    dist.all_reduce(seconds, op=op)
+    safe_all_reduce(seconds, op=op)
""",
    find=find,
)
