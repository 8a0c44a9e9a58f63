"""One scan of some targets, and the checked plan that every route delivers."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from avgfix.analysis.engine import Progress, analyse
from avgfix.analysis.findings import NOTHING, Finding, Problem, Report, Site, combined
from avgfix.analysis.project.project import Project
from avgfix.config import NO_OVERLAY, Options, Overlay, Settings, settings_for
from avgfix.errors import TREE_CHANGED, AvgfixError, FileError, failed_check
from avgfix.runs.targets import Targets
from avgfix.runs.unscanned import unscanned
from avgfix.tree.change import Change
from avgfix.tree.discovery import discover
from avgfix.tree.layout import Layout, folders_of_copies, is_within, torch_around
from avgfix.tree.scripts import is_a_python_script

if TYPE_CHECKING:
    from avgfix.codemods.homes.supply import OtherHelper


class Work(NamedTuple):
    """What it takes to deliver a plan. It is no part of the public API."""

    changes: tuple[Change, ...]
    targets: Targets
    roots: tuple[str, ...]
    patch_root: Callable[[], str]  # lazy, since it can take a pass over the tree
    other_helpers: Mapping[str, OtherHelper]


@dataclass(frozen=True)
class Plan:
    """Checked changes that have not been written. A plan with errors has none."""

    before: Report
    after: Report  # what a scan would report once the plan is applied
    files: tuple[str, ...]
    _work: Work = field(repr=False, compare=False)

    def patch(self, *, mbox: bool = False) -> bytes:
        """Return the changes for `git apply` and `patch -p1`, or with `mbox` for `git am`."""
        from avgfix.runs.patches import as_mbox, as_patch

        if not self._work.changes:
            return b""
        render = as_mbox if mbox else as_patch
        return render(self._work.changes, self._work.patch_root())


def work_of(plan: Plan) -> Work:
    return plan._work


def refuse_torch(roots: Iterable[str]) -> None:
    for root in roots:
        if torch := torch_around(root):
            raise FileError(torch, "this is torch itself, which avgfix never rewrites: AVG must keep its meaning")


def require_no_errors(plan: Plan) -> None:
    if plan.after.errors:
        problem = plan.after.errors[0]
        raise FileError(problem.path, problem.message, problem.line)


def settings_of(targets: Targets, options: Options | None) -> Settings:
    return settings_for(targets.given, options or Options(), fallback=os.getcwd())


class Run:
    """The files that some targets stand for, ready to be scanned or planned."""

    def __init__(
        self,
        targets: Targets,
        settings: Settings,
        progress: Progress | None = None,
        *,
        search_path: Sequence[str] = (),
        around: Report = NOTHING,
        may_be_empty: bool = False,
        is_source_enough: bool = False,
        overlay: Overlay = NO_OVERLAY,
        unseen: Collection[str] = (),
    ) -> None:
        """`search_path` is where else the helper module may be. `around` is what else will run, beside the targets.

        With `is_source_enough`, what avgfix does not scan is no error. The files and folders in `unseen` are
        passed over, as if they were not there.
        """
        self.targets = targets
        self.display = targets.display
        self.progress = progress
        self.layout = Layout()
        self.settings = settings
        self.around = around
        self.overlay = overlay
        self.exclude = [*settings.exclude, *map(targets.inside_wheels, settings.exclude)]
        files = discover(targets.paths, self.exclude, self.layout, unseen)
        # A script with conflict markers is no Python, but its stand-in may be.
        stand_ins = (path for path in files.unparsable if path in overlay and overlay[path].startswith(b"#!"))
        files.targets.update(path for path in stand_ins if is_a_python_script(overlay[path]))
        self.files = files
        self.search_path = search_path
        if installed := targets.installed:
            self.search_path = [*search_path, *installed.search_path]
            files.installed_plugin = installed.plugin
            files.is_confined = True
        if not is_source_enough:
            files.errors += unscanned(files, self.exclude)
        if not (files.targets or files.errors or may_be_empty):
            ending = " that is not excluded" if files.excluded else ""
            raise AvgfixError(f"no Python file found in {', '.join(targets.given)}{ending}")
        self._stale: list[Finding] | None = None
        self.notes = [f"{self.display(path)} is torch itself, and was left out" for path in sorted(files.torches)]

    def with_settings(self, settings: Settings) -> Run:
        """Return a run on the same files, so `exclude` stays as it is."""
        other = copy.copy(self)
        other.settings = settings
        other.notes = []
        return other

    def scan(self, changed: Overlay = NO_OVERLAY) -> tuple[Project, list[Site], Report]:
        project = Project(self.files, self.layout, self.settings.helper, {**self.overlay, **changed})
        sites = analyse(project, self.settings.codes, self.display, self.progress)
        return project, sites, self.report(sites, project.errors.values())

    def plan(self) -> Plan:
        from avgfix.codemods.homes.supply import other_helpers
        from avgfix.codemods.planner import Planner

        refuse_torch(self.files.roots)
        project, sites, before = self.scan()
        planner = Planner(project, self.display, self.settings.header, self.search_path)
        if not before.errors:
            planner.plan(sites)
        self.notes += planner.notes

        def unfinished(left: list[Site]) -> list[FileError]:
            return [failed_check(site.path, "a second pass still finds work") for site in left if site.fixes]

        errors = [*project.errors.values(), *planner.errors, *self._outside(planner.changes)]
        patch_root = cache(planner.patch_root)
        if self.targets.wheels:
            patch_root()  # while they are unpacked
        others = {} if before.errors else other_helpers(project)
        return self._checked(before, sites, planner.changes, errors, unfinished, patch_root, others)

    def _outside(self, changes: Iterable[Change]) -> Iterator[FileError]:
        """With --installed, a change to another distribution's package is refused."""
        cause = "the fix would change this file, which is not in the packages that you named. Add its --installed NAME"
        for change in changes if self.files.is_confined else ():
            # The copy for `--installed verl.trainer` stands above that, in verl.
            if not any(is_within(change.path, root) or is_within(root, change.home) for root in self.files.roots):
                yield FileError(change.path, cause)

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

        errors = list(project.errors.values())
        return self._checked(before, sites, changes, errors, differences, patch_root=os.getcwd, other_helpers={})

    def _checked(
        self,
        before: Report,
        sites: list[Site],
        changes: list[Change],
        errors: list[FileError],
        judge: Callable[[list[Site]], list[FileError]],
        patch_root: Callable[[], str],
        other_helpers: Mapping[str, OtherHelper],
    ) -> Plan:
        """Scan the tree as the changes would leave it. `judge` says what is wrong with the sites that are left."""
        left = sites
        if changes and not errors:
            project, left, _ = self.scan({change.path: change.after for change in changes})
            errors = [*judge(left), *project.errors.values()]
        # Where the tree has changed under the run, the other errors may be mere consequences.
        errors = [error for error in errors if error.cause == TREE_CHANGED] or errors
        if errors:  # then nothing will be written
            changes = []
            left = sites
        files = tuple(self.display(change.path) for change in changes)
        work = Work(tuple(changes), self.targets, tuple(self.files.roots), patch_root, other_helpers)
        return Plan(before, self.report(left, errors), files, work)

    def report(self, sites: Sequence[Site], errors: Iterable[FileError]) -> Report:
        problems = {Problem(self.display(error.path), error.cause, error.line) for error in errors}
        own = Report(
            len(self.files.targets),
            tuple(self._findings(sites)),
            tuple(sorted(problems, key=lambda problem: (problem.path, problem.message))),
            tuple(self.notes),
        )
        return combined(own, self.around)

    def _findings(self, sites: Sequence[Site]) -> list[Finding]:
        if not (self.files.marks or any(map(folders_of_copies, self.files.roots))):
            return [site.finding for site in sites]
        from avgfix.runs.stale import finding_for, stale_copies  # slow to import, and needed only for patched copies

        findings = [finding_for(site, self.display) for site in sites]
        if "FIX001" in self.settings.codes:
            if self._stale is None:  # it reads all of each copy's source
                self._stale = list(stale_copies(self.files, self.targets.installed, self.exclude, self.display))
            findings += self._stale
        return findings
