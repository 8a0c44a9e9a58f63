"""What `check` says of a patched copy that must be made again."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from avgfix.analysis.findings import Finding, Site
from avgfix.errors import FileError
from avgfix.tree.copies import source_digest
from avgfix.tree.discovery import Files, absolute, is_excluded
from avgfix.tree.layout import LEDGER, folders_of_copies, is_within
from avgfix.tree.ledger import Ledger, copy_around

if TYPE_CHECKING:
    from avgfix.tree.installed import Installed


def finding_for(site: Site, display: Callable[[str], str]) -> Finding:
    """Return a site's finding. In a patched copy, its advice is to make the copy again."""
    copy = copy_around(site.path) if site.fixes else None
    if not copy:
        return site.finding
    return replace(site.finding, advice=_advice(display(copy.folder)))


def stale_copies(
    files: Files, installed: Installed | None, exclude: Sequence[str], display: Callable[[str], str]
) -> Iterator[Finding]:
    """Report each copy among the targets whose source has changed, or may have."""
    folders = {folder for root in files.roots for folder in folders_of_copies(root)}
    for folder in sorted(folders.union(map(os.path.dirname, files.marks))):
        ledger = Ledger.read(folder)
        for name in ledger.digests:
            copy = os.path.join(folder, name)
            is_checked = any(is_within(copy, root) or is_within(root, copy) for root in files.roots)
            is_left_out = is_excluded(copy, exclude, files.roots) or is_excluded(ledger.path, exclude, files.roots)
            if (
                is_checked
                and not is_left_out
                and os.path.isdir(copy)
                and (cause := _staleness(ledger, name, installed))
            ):
                yield Finding(
                    code="FIX001",
                    path=display(ledger.path),
                    line=1,
                    column=1,
                    end_line=1,
                    end_column=2,
                    level="error",
                    fixable=False,
                    message=cause,
                    advice=f"{_advice(display(folder))}. To keep it as it is, add `--exclude {LEDGER}`",
                    source_line="{",
                )


def _advice(folder: str) -> str:
    return f"make the copy again, with `apply --to {folder}`"


def _staleness(ledger: Ledger, name: str, installed: Installed | None) -> str | None:
    source = ledger.sources.get(name)
    if not source:
        return f"{name} is a copy that does not say what it was made from, so it may be out of date"
    path = source.path
    if source.is_installed and installed:
        path = absolute(installed.behind_copies.get(name.replace(os.sep, "."), path))
    if not os.path.isdir(path):
        return None  # as on a node that was given only the copy: no newer code is there for it to hide
    try:
        if source_digest(path) == source.digest:
            return None
    except (OSError, FileError):
        return f"{name} is a copy of {path}, which cannot be read, so it may be out of date"
    return f"{name} is a copy of {path}, whose files have changed since{_change_of_version(ledger, name, installed)}"


def _change_of_version(ledger: Ledger, name: str, installed: Installed | None) -> str:
    from avgfix.tree import finder  # slow to import

    if origin := ledger.origins.get(name):
        search_path = [*(installed.search_path if installed else ()), origin.site]
        versions = [item.version for item in finder.distributions(search_path) if item.name == origin.distribution]
        if versions and versions[0] != origin.version:
            return f". It was {origin.distribution} {origin.version}, and {versions[0]} is installed now"
    return ""
