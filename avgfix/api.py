"""The Python API. The command line scans, plans, applies and reverts through it, and calls `runs/` for the rest."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from avgfix.analysis.engine import Progress
from avgfix.analysis.findings import Finding, Problem, Report
from avgfix.config import Options
from avgfix.errors import AvgfixError, FileError, ReadOnlyError
from avgfix.runs.run import Plan, require_no_errors, work_of
from avgfix.runs.start import run_for
from avgfix.runs.targets import Paths, opened
from avgfix.tree.discovery import absolute

__all__ = [
    "AvgfixError",
    "Finding",
    "Options",
    "Plan",
    "Problem",
    "Report",
    "Reverted",
    "apply",
    "installed",
    "plan",
    "revert",
    "scan",
]

_OTHER_ROUTES = "To leave it as it is, write a patched copy with `apply --to DIR`, or use the import hook, avgfix.hook"


@dataclass(frozen=True)
class Reverted:
    files: tuple[str, ...]
    notes: tuple[str, ...]


def scan(
    paths: Paths, options: Options | None = None, *, progress: Progress | None = None, search_path: Sequence[str] = ()
) -> Report:
    """Report the sites in files, folders and wheels."""
    with opened(paths) as targets:
        _, _, report = run_for(targets, options, progress, search_path).scan()
    return report


def plan(
    paths: Paths, options: Options | None = None, *, progress: Progress | None = None, search_path: Sequence[str] = ()
) -> Plan:
    """Work out the rewrite and check it, writing nothing. `search_path` is where else the helper module may be."""
    from avgfix.runs.other_helpers import plan_with_advice

    with opened(paths) as targets:
        return plan_with_advice(run_for(targets, options, progress, search_path))


def apply(plan: Plan) -> None:
    """Write a plan, all or nothing."""
    from avgfix.tree import store

    work = work_of(plan)
    require_no_errors(plan)
    if wheels := list(work.targets.wheels):
        raise FileError(wheels[0], "a wheel is not patched in place. Write a patched one with `apply --to DIR`")
    with opened(work.roots):
        try:
            store.apply(work.changes, work.roots)
        except ReadOnlyError as error:
            raise FileError(error.path, f"{error.cause}. {_OTHER_ROUTES}") from None


def revert(paths: Paths) -> Reverted:
    """Undo `apply` for the files under these paths, byte for byte. Raise if it can undo none of their fixes."""
    from avgfix.runs.unrecorded import require_no_patched_files
    from avgfix.tree import store

    with opened(paths) as targets:
        for path in targets.paths:
            if not os.path.lexists(path):
                raise FileError(absolute(path), "no such file or folder")
        result = store.revert([absolute(path) for path in targets.paths])
        doubts = [] if result.paths else require_no_patched_files(targets)
    causes = {
        **dict.fromkeys(result.edited, "was edited between two applies. It keeps that edit and the earlier patch"),
        **dict.fromkeys(result.users, "imports the plugin's copy, and avgfix has no record of patching it"),
    }
    notes = (f"{targets.display(path)} {cause}, so the copy stays" for path, cause in causes.items())
    return Reverted(tuple(map(targets.display, result.paths)), (*notes, *doubts))


def installed(name: str, python: str | None = None) -> list[str]:
    """Return the paths that `--installed` takes for a package or a distribution, without importing it.

    Give the list as it is to `scan` or `plan`, which then also look at what else that interpreter would run.
    """
    from avgfix.runs.environment import with_siblings
    from avgfix.tree.installed import find_installed

    return with_siblings(find_installed([name], python), [name], Options()).paths
