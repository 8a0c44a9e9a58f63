"""What `check` says of a patched copy that must be made again."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from avgfix.analysis.findings import Finding, Site
from avgfix.tree import finder
from avgfix.tree.layout import folders_of_copies, is_within
from avgfix.tree.ledger import Ledger, copy_around


def finding_for(site: Site, display: Callable[[str], str]) -> Finding:
    """Return a site's finding. In a patched copy, its advice is to make the copy again."""
    copy = copy_around(site.path) if site.fixes else None
    if not copy:
        return site.finding
    return replace(site.finding, advice=_advice(display(copy.folder)))


def stale_copies(roots: Sequence[str], search_path: Sequence[str], display: Callable[[str], str]) -> Iterator[Finding]:
    """Warn of each copy among the roots whose install has moved on, or may have."""
    folders = {folder for root in roots for folder in folders_of_copies(root)}
    for folder in sorted(folders):
        ledger = Ledger.read(folder)
        for name in ledger.digests:
            copy = os.path.join(folder, name)
            is_checked = any(is_within(copy, root) or is_within(root, copy) for root in roots)
            if is_checked and (message := _staleness(ledger, name, search_path)):
                yield Finding(
                    code="FIX001",
                    path=display(ledger.path),
                    line=1,
                    column=1,
                    end_line=1,
                    end_column=2,
                    level="warning",
                    fixable=False,
                    message=message,
                    advice=_advice(display(folder)),
                    source_line="{",
                )


def _advice(folder: str) -> str:
    return f"make the copy again, with `apply --to {folder}`"


def _staleness(ledger: Ledger, name: str, search_path: Sequence[str]) -> str | None:
    """Look for the install on an interpreter's path, and else where it was when the copy was made."""
    if name in ledger.unknown_origins:
        return f"{name} is a copy that does not say what it was made from, so it may be out of date"
    origin = ledger.origins.get(name)
    if not origin:
        return None
    installs = [item for item in finder.distributions([*search_path, origin.site]) if item.name == origin.distribution]
    if not installs or installs[0].version == origin.version:
        return None
    return f"{name} is a copy of {origin.distribution} {origin.version}, and {installs[0].version} is installed now"
