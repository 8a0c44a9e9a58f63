from collections.abc import Iterator

from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan


def find(scan: Scan) -> Iterator[Hit]:
    for module, node, cause, advice in scan.trail.losses.values():
        yield Hit(module, node, cause, advice)


RULE = Rule(
    code="AVG004",
    title="AVG that cannot be rewritten safely",
    why="AVG leaves the tree, cannot be followed, or goes where no helper fits: a functional or autograd collective, "
    '`Partial("avg")`, a `ProcessGroup` method, another library\'s wrapper or a `_coalescing_manager` block. Use SUM '
    "and divide. If the line never runs on an affected backend, add `# avgfix: ignore[AVG004]` and the reason.",
    example="""\
 import torch.distributed._functional_collectives as funcol


 def mean_loss(loss, group):
-    return funcol.all_reduce(loss, "avg", group)
+    return funcol.all_reduce(loss, "sum", group) / group.size()
""",
    find=find,
    rewrites=False,
)
