from collections.abc import Iterator

from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.errors import FileError

_SUPPRESSION = Trigger(b"vg", rb"avgfix[ \t]*:[ \t]*ignore")
_NAME_A_CODE = "name a code, as in `# avgfix: ignore[AVG004] reason`"


def find(scan: Scan) -> Iterator[Hit]:
    for module in scan.modules(_SUPPRESSION):
        try:
            suppressions = scan.suppressions.of(module)
        except FileError as error:
            scan.project.fail(error)
            continue
        for unused in (suppression for suppression in suppressions if not suppression.used):
            if not unused.code:
                yield Hit(module, unused.span, "this suppression names no code", _NAME_A_CODE)
            elif unused.code not in scan.codes:
                yield Hit(module, unused.span, f"this suppression names the unknown code {unused.code}", _NAME_A_CODE)
            elif scan.codes[unused.code] and unused.code != RULE.code:
                yield Hit(module, unused.span, f"there is no {unused.code} to suppress here", "remove the suppression")


RULE = Rule(
    code="FIX002",
    title="A suppression that suppresses nothing",
    why="A stale suppression would hide the next finding on its line, and a mistyped one hides nothing at all.",
    example="""\
 import torch.distributed as dist


 def total(count):
-    dist.all_reduce(count)  # avgfix: ignore[AVG001] only runs on NCCL
+    dist.all_reduce(count)
""",
    find=find,
    triggers=(_SUPPRESSION,),
    level="warning",
    rewrites=False,
    runs_last=True,
)
