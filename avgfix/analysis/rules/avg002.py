from collections.abc import Iterator

from avgfix.analysis.rules import sources
from avgfix.analysis.rules.collectives import sinks
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan


def find(scan: Scan) -> Iterator[Hit]:
    for sink in scan.shared(sinks):
        if sink.is_written or sink.obstacle:
            continue
        name = sink.collective.name
        if sink.is_reached:
            message = f"the op of `{name}` can be AVG, which some backends refuse or get wrong"
        else:
            message = f"the op of `{name}` is not known, and this package has an AVG that `check` cannot follow"
        advice = f"call `{sink.collective.helper}`, which passes every other op through"
        yield Hit(sink.module, sink.argument.call, message, advice, sink.swaps)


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
    triggers=sources.TRIGGERS,
)
