"""FIX001 for a patched file that git has merged with no conflict, and has broken all the same."""

from __future__ import annotations

from collections.abc import Iterator

from avgfix.analysis.findings import Action
from avgfix.analysis.rules.rule import Hit, fix
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.torch_api import triggers


def find(scan: Scan) -> Iterator[Hit]:
    """The fix swaps each name for its own helper, which brings the import as for any other site."""
    for module in scan.modules(*triggers.HELPERS):
        for name, uses in list(module.loads.items()):
            if not (helper := scan.resolver.lost_helper(module, name)):
                continue
            for use in uses:
                if not scan.resolver.bindings(module, use):
                    message = f"nothing imports `{name}` here, so this raises NameError"
                    yield Hit(module, use, message, "import the helper", (fix(Action.SWAP, module, use, helper),))
