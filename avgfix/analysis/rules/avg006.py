from collections.abc import Iterator

from avgfix.analysis.findings import Action
from avgfix.analysis.rules import op_names, sources
from avgfix.analysis.rules.rule import Hit, Rule, fix
from avgfix.analysis.rules.scan import Scan


def find(scan: Scan) -> Iterator[Hit]:
    for module, argument, callee, _, is_rewritable in scan.shared(op_names.named_ops):
        if is_rewritable:
            name = callee.rpartition(".")[2]
            message = f"the op of the functional `{name}` can be AVG, which some backends refuse or get wrong"
            edit = fix(Action.WRAP, module, argument.callee, "with_safe_avg")
            yield Hit(module, argument.call, message, f"call `with_safe_avg({name})` instead", (edit,))


RULE = Rule(
    code="AVG006",
    title="A functional collective whose op can be AVG",
    why='Functional collectives take the op by name. `with_safe_avg` turns "avg" into a division and "sum", keeps it '
    'on NCCL, and passes every other op through. Where the package has the string "avg" or the name `AVG` anywhere, '
    "every such call whose op is not known is reported.",
    example="""\
 import torch.distributed._functional_collectives as funcol

+from verl._avgfix import with_safe_avg
+

 def mean_loss(loss, group):
-    return funcol.all_reduce(loss, "avg", group)
+    return with_safe_avg(funcol.all_reduce)(loss, "avg", group)
""",
    find=find,
    triggers=(*op_names.TRIGGERS, *sources.TRIGGERS),
)
