"""Warns of a patched copy whose install has moved on."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence

from avgfix.analysis.findings import Finding
from avgfix.tree.layout import is_within, upwards
from avgfix.tree.ledger import LEDGER, Ledger


def stale_copies(roots: Sequence[str], search_path: Sequence[str], display: Callable[[str], str]) -> Iterator[Finding]:
    """Look for the install on an interpreter's path, and else where it was when the copy was made."""
    folders = {folder for root in roots for folder in upwards(root) if os.path.isfile(os.path.join(folder, LEDGER))}
    for folder in sorted(folders):
        from avgfix.tree import finder  # importlib.metadata is slow to import

        ledger = Ledger.read(folder)
        for name, origin in ledger.origins.items():
            copy = os.path.join(folder, name)
            if not any(is_within(copy, root) or is_within(root, copy) for root in roots):
                continue
            installs = finder.distributions([*search_path, origin.site])
            version = next((item.version for item in installs if item.name == origin.distribution), origin.version)
            if version != origin.version:
                message = f"{name} is a copy of {origin.distribution} {origin.version}, and {version} is installed now"
                advice = "make the copy again, with the same command"
                yield Finding("FIX001", display(ledger.path), 1, 1, 1, 2, "warning", False, message, advice, "{")
