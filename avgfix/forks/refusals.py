"""Two faults that git cannot see: a second helper, and an import that a fix has dropped and upstream's code needs."""

from __future__ import annotations

import ast
import copy
import os
from collections.abc import Iterator
from contextlib import suppress

from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import bound_name
from avgfix.analysis.syntax.source import Source
from avgfix.codemods.imports.order import Import, imports_torch
from avgfix.errors import AvgfixError, FileError
from avgfix.forks.fixes import Fixer
from avgfix.forks.git import FILES
from avgfix.forks.helper_imports import other_helper
from avgfix.forks.scratch import Scratch
from avgfix.tree.stamp import helper_origins


def require_the_same_helper(fixer: Fixer, upstream: str) -> None:
    """Raise if the fork at HEAD has its fixes from another helper, and none from this run's."""
    scratch = fixer.scratch
    expected = {helper} if (helper := fixer.helper()) else set()
    others = {}
    has_fixed_upstreams = False
    for path, original in _fixed_files(scratch, scratch("merge-base", "HEAD", upstream)):
        if origins := scratch.helper_origins(path) - helper_origins(original):
            if not (other := other_helper(os.path.join(scratch.folder, path), origins, expected)):
                return
            others[path] = other
            has_fixed_upstreams |= bool(original)
    # In a fork that has sites and no fix in a file of upstream's, a person has written those imports.
    if others and (has_fixed_upstreams or not fixer.fixed_files()):
        path, other = min(others.items())
        raise AvgfixError(
            f"give `--helper {other}`, since {path} imports the helpers from there. "
            "To have two helpers, run `avgfix apply .` once yourself, and commit that"
        )


def require_upstreams_imports(scratch: Scratch, upstream: str) -> None:
    """Raise if a fixed file at HEAD uses a name of torch's that only upstream's version of it imports."""
    for path, original in _fixed_files(scratch, upstream):
        with suppress(FileError):  # it is excluded, or else the scan has reported it
            ours, theirs = Module(Source(path, scratch.read(path))), Module(Source(path, original))
            for alias in theirs.aliases:
                statement, name = copy.copy(theirs.statement(alias)), bound_name(alias)
                if imports_torch(statement) and _is_unbound(ours, name) and not _is_unbound(theirs, name):
                    assert isinstance(statement, Import)
                    statement.names = [alias]
                    raise AvgfixError(
                        f"add `{ast.unparse(statement)}` to {path}, commit it, and run this again. "
                        "A fix has dropped that import, and upstream's code needs it"
                    )


def _fixed_files(scratch: Scratch, commit: str) -> Iterator[tuple[str, bytes]]:
    """Yield the files that import a helper and differ from a commit's, each with what it holds there, if anything."""
    for item in scratch.differences(commit, "HEAD", follows_renames=True):
        if item.new_mode in FILES and scratch.helper_origins(item.path):
            yield item.path, scratch.as_checked_out(item.old_blob, item.path) if item.old_mode in FILES else b""


def _is_unbound(module: Module, name: str) -> bool:
    return bool(module.loads_in(module.tree, name)) and not module.bindings_in(module.tree, name)
