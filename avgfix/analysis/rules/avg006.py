from collections.abc import Iterator

from avgfix.analysis.findings import Action
from avgfix.analysis.rules import op_names, sources
from avgfix.analysis.rules.rule import Hit, Rule, fix
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.torch_api import names


def find(scan: Scan) -> Iterator[Hit]:
    for named in scan.shared(op_names.named_ops):
        collective = names.functional(named.callee)
        if collective and named.is_rewritable:
            name = collective.name
            message = f"the op of the functional `{name}` can be AVG, which some backends refuse or get wrong"
            edit = fix(Action.WRAP, named.module, named.argument.callee, collective.helper)
            yield Hit(
                named.module, named.argument.call, message, f"call `{collective.helper}({name})` instead", (edit,)
            )


RULE = Rule(
    code="AVG006",
    title="A functional collective whose op can be AVG",
    why='Functional collectives take the op by name. `with_safe_avg` turns "avg" into "sum" and a division, keeps it '
    "on NVIDIA's NCCL, and passes every other op through. "
    'Where the package has the string "avg" or the name `AVG` anywhere, every such call whose op is not known is '
    "reported.",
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
