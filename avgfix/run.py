"""One scan of some targets, and the checked plan that every route delivers."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from avgfix.analysis.engine import Progress, analyse, unchecked
from avgfix.analysis.findings import Problem, Report, Site
from avgfix.analysis.project.project import Project
from avgfix.config import Options, Settings, settings_for
from avgfix.errors import AvgfixError, FileError, failed_check
from avgfix.targets import Targets
from avgfix.tree.change import Change
from avgfix.tree.discovery import discover
from avgfix.tree.layout import Layout, torch_around


@dataclass(frozen=True)
class Plan:
    """Checked changes that have not been written. A plan with errors has none."""

    before: Report
    after: Report  # what a scan would report once the plan is applied
    files: tuple[str, ...]
    _changes: tuple[Change, ...] = field(repr=False)
    _targets: Targets = field(repr=False)
    _roots: tuple[str, ...] = field(repr=False)
    _patch_root: Callable[[], str] = field(repr=False, compare=False)  # lazy, since it can take a pass over the tree

    def patch(self, *, mbox: bool = False) -> bytes:
        """Return the changes for `git apply` and `patch -p1`, or with `mbox` for `git am`."""
        from avgfix.report.patches import as_mbox, as_patch

        return (as_mbox if mbox else as_patch)(self._changes, self._patch_root()) if self._changes else b""


def refuse_torch(roots: Iterable[str]) -> None:
    for torch in filter(None, map(torch_around, roots)):
        raise FileError(torch, "this is torch itself, which avgfix never rewrites: AVG must keep its meaning")


def settings_of(targets: Targets, options: Options | None) -> Settings:
    return settings_for(targets.given, options or Options(), fallback=os.getcwd())


class Run:
    """The files that some targets stand for, ready to be scanned or planned."""

    def __init__(
        self, targets: Targets, settings: Settings, progress: Progress | None = None, *, may_be_empty: bool = False
    ) -> None:
        self.targets, self.display, self.progress, self.layout = targets, targets.display, progress, Layout()
        self.settings = settings
        exclude = [*self.settings.exclude, *map(targets.inside_wheels, self.settings.exclude)]
        self.files = files = discover(targets.paths, exclude, self.layout)
        if not (files.targets or files.errors or may_be_empty):
            raise AvgfixError(
                f"no Python file found in {', '.join(targets.given)}{' that is not excluded' * bool(files.excluded)}"
            )
        causes = {
            "links to a folder outside the target, and was not followed. Name it to scan it": files.unfollowed_links,
            "may hold a site, and was not checked: avgfix reads only Python source": unchecked(files),
            "is torch itself, and was left out": files.torches,
        }
        self.notes = [f"{self.display(path)} {cause}" for cause, paths in causes.items() for path in sorted(paths)]

    def scan(self, overlay: Mapping[str, bytes] | None = None) -> tuple[Project, list[Site], Report]:
        project = Project(self.files, self.layout, self.settings.helper, overlay)
        sites = analyse(project, self.settings.codes, self.display, self.progress)
        return project, sites, self._report(sites, project.errors.values())

    def plan(self, search_path: Sequence[str] = ()) -> Plan:
        from avgfix.codemods.planner import Planner

        refuse_torch(self.files.roots)
        project, sites, before = self.scan()
        planner = Planner(project, self.display, self.settings.header, search_path)
        if not before.errors:
            planner.plan(sites)
        self.notes += planner.notes

        def unfinished(left: list[Site]) -> list[FileError]:
            return [failed_check(site.path, "a second pass still finds work") for site in left if site.fixes]

        errors = [*project.errors.values(), *planner.errors]
        patch_root = cache(planner.patch_root)
        if self.targets.wheels:
            patch_root()  # while they are unpacked
        return self._checked(before, sites, planner.changes, errors, unfinished, patch_root)

    def plan_ignores(self) -> Plan:
        """Plan a suppression on each finding that needs a person."""
        from avgfix.codemods.ignores import with_ignores

        refuse_torch(self.files.roots)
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
        left = sites
        if changes and not errors:
            project, left, _ = self.scan({change.path: change.after for change in changes})
            errors = [*judge(left), *project.errors.values()]
        after, kept = self._report(sites if errors else left, errors), () if errors else tuple(changes)
        files = tuple(self.display(change.path) for change in kept)
        return Plan(before, after, files, kept, self.targets, tuple(self.files.roots), patch_root)

    def _report(self, sites: Iterable[Site], errors: Iterable[FileError]) -> Report:
        problems = (Problem(self.display(error.path), error.cause, error.line) for error in errors)
        return Report(
            len(self.files.targets),
            tuple(site.finding for site in sites),
            tuple(sorted(set(problems), key=lambda problem: (problem.path, problem.message))),
            tuple(self.notes),
        )
