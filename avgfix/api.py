"""The Python API. The command line is a thin layer over these functions."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from avgfix.analysis.engine import Progress, analyse, unchecked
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


def _add_ignores(paths: Paths, options: Options | None = None) -> Plan:
    """Suppress each finding that needs a person, all or nothing, and return what was done."""
    from avgfix.tree import store

    with _targets(paths) as targets:
        done = _Run(targets, options, None).plan_ignores()
        store.apply(done._changes, (), starts_records=False)
    return done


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
    except MemoryError:
        raise AvgfixError(
            f"ran out of memory in {', '.join(targets.paths)}. Give it more, or a smaller target"
        ) from None


class _Run:
    def __init__(self, targets: _Targets, options: Options | None, progress: Progress | None) -> None:
        self.display, self.progress, self.layout = targets.display, progress, Layout()
        self.settings = settings_for(targets.paths, options or Options())
        self.files = discover(targets.paths, self.settings.exclude, self.layout)
        self.notes = [
            f"{self.display(link)} links to a folder outside the target, and was not followed. Name it to scan it"
            for link in sorted(self.files.unfollowed_links)
        ]
        self.notes += [
            f"{self.display(path)} may hold a site, and was not checked: avgfix reads only Python source"
            for path in unchecked(self.files)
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
        if before.errors:
            return Plan(before, before, (), (), tuple(self.files.roots), str)
        from avgfix.codemods.planner import Planner

        planner = Planner(project, self.display, self.settings.header, search_path)
        planner.plan(sites)
        self.notes += planner.notes

        def unfinished(left: list[Site]) -> list[FileError]:
            return [failed_check(site.path, "a second pass still finds work") for site in left if site.fixes]

        return self._checked(before, sites, planner.changes, planner.errors, unfinished, planner.patch_root)

    def plan_ignores(self) -> Plan:
        from avgfix.codemods.ignores import with_ignores

        project, sites, before = self.scan()
        changes = [] if before.errors else list(with_ignores(project, sites))
        fixable = Counter((site.path, site.finding.line, site.finding.code) for site in sites if site.fixes)

        def differences(left: list[Site]) -> list[FileError]:
            now = Counter((site.path, site.finding.line, site.finding.code) for site in left)
            cause = "a suppression here would not cover exactly its own finding. Split the statement"
            return [FileError(path, cause, line) for path, line, _ in (now - fixable) + (fixable - now)]

        return self._checked(before, sites, changes, list(project.errors.values()), differences, str)

    def _checked(
        self,
        before: Report,
        sites: list[Site],
        changes: list[Change],
        errors: list[FileError],
        judge: Callable[[list[Site]], list[FileError]],
        patch_root: Callable[[], str],
    ) -> Plan:
        """Scan the tree as the changes would leave it. `judge` says what is wrong with the sites that are left."""
        left, roots = sites, tuple(self.files.roots)
        if changes and not errors:
            project, left, _ = self.scan({change.path: change.after for change in changes})
            errors = [*judge(left), *project.errors.values()]
        if errors:
            return Plan(before, self._report(sites, errors), (), (), roots, str)
        files = tuple(self.display(change.path) for change in changes)
        return Plan(before, self._report(left, ()), files, tuple(changes), roots, patch_root)
