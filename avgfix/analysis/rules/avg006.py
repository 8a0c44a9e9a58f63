from collections.abc import Iterator

from avgfix.analysis.findings import Action
from avgfix.analysis.rules import sources
from avgfix.analysis.rules.op_names import functional_calls
from avgfix.analysis.rules.rule import Hit, Rule, fix
from avgfix.analysis.rules.scan import Scan


def find(scan: Scan) -> Iterator[Hit]:
    for module, argument, name, is_rewritable in scan.shared(functional_calls):
        if is_rewritable:
            message = f"the op of the functional `{name}` can be AVG, which some backends refuse or get wrong"
            edit = fix(Action.WRAP, module, argument.callee, "with_safe_avg")
            yield Hit(module, argument.call, message, f"call `with_safe_avg({name})` instead", (edit,))


RULE = Rule(
    code="AVG006",
    title="A functional collective whose op can be AVG",
    why='Functional collectives take the op by name. `with_safe_avg` turns "avg" into a division and "sum", keeps it '
    'on NCCL, and passes every other op through. Where the tree has "avg" as the default of an option, a setting or '
    "an environment variable, every such call whose op is not known is reported.",
    example="""\
 import torch.distributed._functional_collectives as funcol

+from verl._avgfix import with_safe_avg
+

 def mean_loss(loss, group):
-    return funcol.all_reduce(loss, "avg", group)
+    return with_safe_avg(funcol.all_reduce)(loss, "avg", group)
""",
    find=find,
    triggers=sources.TRIGGERS,
)
