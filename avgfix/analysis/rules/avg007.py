from collections.abc import Iterator

from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.flow import is_only_looked_at
from avgfix.analysis.torch_api import names, triggers


def find(scan: Scan) -> Iterator[Hit]:
    modules = scan.modules(*triggers.PREMUL_SUM)
    for reader, read in scan.references.spelled_in(modules, "PREMUL_SUM", "_make_nccl_premul_sum"):
        op = reader.call_of(read) or read
        is_torchs = any(map(names.is_premul_sum, scan.resolver.names(reader, read)))
        if is_torchs and not is_only_looked_at(scan.references, reader, op):
            message = "this makes a PREMUL_SUM, which some backends refuse or get wrong"
            yield Hit(reader, op, message, "multiply the tensor by the factor, and use SUM")


RULE = Rule(
    code="AVG007",
    title="A hand-written PREMUL_SUM",
    why="gloo, older HCCL and xccl before torch 2.12 have no PREMUL_SUM, and neither the helpers nor the guard "
    "stand in for it. It is a warning, because such code is often meant for NCCL alone.",
    example="""\
 import torch.distributed as dist


 def scaled_sum(gradient, factor):
-    dist.all_reduce(gradient, op=dist._make_nccl_premul_sum(factor))
+    dist.all_reduce(gradient.mul_(factor))
""",
    find=find,
    triggers=triggers.PREMUL_SUM,
    level="warning",
    rewrites=False,
)
