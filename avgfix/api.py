"""The Python API. The command line is a thin layer over these functions."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from avgfix.analysis.engine import Progress, analyse
from avgfix.analysis.findings import Finding, Problem, Report, Site
from avgfix.analysis.project.project import Project
from avgfix.config import Options, settings_for
from avgfix.errors import AvgfixError, FileError, failed_check
from avgfix.tree.change import Change
from avgfix.tree.discovery import absolute, discover
from avgfix.tree.layout import Layout, is_within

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

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Plan:
    """Checked changes that have not been written. A plan with errors has none."""

    before: Report
    after: Report  # what a scan would report once the plan is applied
    files: tuple[str, ...]
    _changes: tuple[Change, ...] = field(repr=False)
    _roots: tuple[str, ...] = field(repr=False)
    _patch_root: Callable[[], str] = field(repr=False, compare=False)

    def patch(self, *, mbox: bool = False) -> bytes:
        """Return the changes for `git apply` and `patch -p1`, or with `mbox` for `git am`."""
        from avgfix.report.patches import as_mbox, as_patch

        return (as_mbox if mbox else as_patch)(self._changes, self._patch_root()) if self._changes else b""

    def _patch_advice(self, *, mbox: bool) -> list[str]:
        from avgfix.report.patches import advice

        return advice(self._patch_root(), mbox=mbox) if self._changes else []


@dataclass(frozen=True)
class Reverted:
    files: tuple[str, ...]
    notes: tuple[str, ...]


def scan(paths: Paths, options: Options | None = None, *, progress: Progress | None = None) -> Report:
    """Report the sites in files and folders."""
    with _targets(paths) as targets:
        return _Run(targets, options, progress).scan()[2]


def plan(
    paths: Paths, options: Options | None = None, *, progress: Progress | None = None, search_path: Sequence[str] = ()
) -> Plan:
    """Work out the rewrite and check it, writing nothing. `search_path` is where else the helper module may be."""
    with _targets(paths) as targets:
        return _Run(targets, options, progress).plan(search_path)


def apply(plan: Plan) -> None:
    """Write a plan, all or nothing."""
    from avgfix.tree import store

    for problem in plan.after.errors:
        raise FileError(problem.path, problem.message, problem.line)
    with _targets(plan._roots):
        store.apply(plan._changes, plan._roots)


def revert(paths: Paths) -> Reverted:
    """Undo `apply` for the files under these paths, byte for byte."""
    from avgfix.tree import store

    with _targets(paths) as targets:
        for path in targets.paths:
            if not os.path.lexists(path):
                raise FileError(absolute(path), "no such file or folder")
        result = store.revert([absolute(path) for path in targets.paths])
    causes = {
        **dict.fromkeys(result.edited, "was edited between two applies. It keeps that edit and the earlier patch"),
        **dict.fromkeys(result.users, "imports the plugin's copy, and avgfix has no record of patching it"),
    }
    notes = (f"{targets.display(path)} {cause}, so the copy stays" for path, cause in causes.items())
    return Reverted(tuple(map(targets.display, result.paths)), tuple(notes))


def installed(name: str, python: str | None = None) -> list[str]:
    """Return the paths of an installed package or distribution, without importing it."""
    from avgfix.tree.installed import find_installed

    return find_installed(name, python).paths


@dataclass(frozen=True)
class _Targets:
    paths: list[str]

    def display(self, path: str) -> str:
        """Spell a path as the user would type it from the working folder."""
        if not os.path.isabs(path):
            return path
        is_near = is_within(path, os.getcwd()) or not all(map(os.path.isabs, self.paths))
        return os.path.relpath(path) if is_near else path


@contextmanager
def _targets(paths: Paths) -> Iterator[_Targets]:
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    targets = _Targets([os.fspath(path) for path in listed])
    if not targets.paths or not all(targets.paths):
        raise AvgfixError("give at least one path, and no empty one")
    try:
        yield targets
    except FileError as error:
        raise FileError(targets.display(error.path), error.cause, error.line) from None


class _Run:
    def __init__(self, targets: _Targets, options: Options | None, progress: Progress | None) -> None:
        self.display, self.progress, self.layout = targets.display, progress, Layout()
        self.settings = settings_for(targets.paths, options or Options())
        self.files = discover(targets.paths, self.settings.exclude, self.layout)
        self.notes = [
            f"{self.display(link)} links to a folder outside the target, and was not followed. Name it to scan it"
            for link in sorted(self.files.unfollowed_links)
        ]

    def scan(self, overlay: Mapping[str, bytes] | None = None) -> tuple[Project, list[Site], Report]:
        project = Project(self.files, self.layout, self.settings.helper, overlay)
        sites = analyse(project, self.settings.codes, self.display, self.progress)
        return project, sites, self._report(sites, project.errors.values())

    def _report(self, sites: Iterable[Site], errors: Iterable[FileError]) -> Report:
        problems = (Problem(self.display(error.path), error.cause, error.line) for error in errors)
        return Report(
            len(self.files.targets),
            tuple(site.finding for site in sites),
            tuple(sorted(set(problems), key=lambda problem: (problem.path, problem.message))),
            tuple(self.notes),
        )

    def plan(self, search_path: Sequence[str]) -> Plan:
        project, sites, before = self.scan()
        roots = tuple(self.files.roots)
        if before.errors:
            return Plan(before, before, (), (), roots, str)
        from avgfix.codemods.planner import Planner

        planner = Planner(project, self.display, self.settings.header, search_path)
        planner.plan(sites)
        changes, errors, left = tuple(planner.changes), planner.errors, sites
        self.notes += planner.notes
        if changes and not errors:
            rescanned, left, _ = self.scan({change.path: change.after for change in changes})
            errors = [failed_check(site.path, "a second pass still finds work") for site in left if site.fix]
            errors += rescanned.errors.values()
        if errors:
            return Plan(before, self._report(sites, errors), (), (), roots, str)
        files = tuple(self.display(change.path) for change in changes)
        return Plan(before, self._report(left, ()), files, changes, roots, planner.patch_root)
