"""Sites to the changes that fix them. `apply`, `patch` and LibCST's runner all use this one plan."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from avgfix.analysis.findings import Action, Fix, Site
from avgfix.analysis.project import Project
from avgfix.analysis.resolver import Resolver
from avgfix.analysis.torch_names import COPY, PLUGIN
from avgfix.codemods.helpers import check_vendor, fresh_copy
from avgfix.codemods.homes import Homes
from avgfix.codemods.rewrite import rewrite
from avgfix.errors import FileError
from avgfix.tree.change import Change
from avgfix.tree.layout import git_root


@dataclass
class Planner:
    project: Project
    header: str | None = None
    search_path: Sequence[str] = ()  # where else to look for the `--helper` module
    changes: list[Change] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    loose_scripts: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._homes = Homes(self.project)
        self._copies: defaultdict[str, set[str]] = defaultdict(set)  # the helpers that each copy must have

    def plan(self, sites: Iterable[Site]) -> None:
        fixes: defaultdict[str, list[Fix]] = defaultdict(list)
        for site in sites:
            if site.fix and site.fix.action is Action.COPY:
                self._copies.setdefault(site.fix.name, set())
            elif site.fix:
                fixes[site.path].append(site.fix)
        for path, file_fixes in fixes.items():
            try:
                self._rewrite(path, file_fixes)
            except FileError as error:
                self.errors.append(error)
            except RecursionError:
                self.errors.append(FileError(path, "a call here is nested too deeply to rewrite"))
            self.project.forget()
        for path, needed in self._copies.items():
            try:
                self._copy(path, needed)
            except FileError as error:
                self.errors.append(error)
        self.changes.sort(key=lambda change: change.path)

    def patch_root(self) -> str:
        """Return the git root or, outside git, the folder that holds the targets and their packages."""
        folders = [root if os.path.isdir(root) else os.path.dirname(root) for root in self.project.files.roots]
        common = os.path.commonpath([*folders, *(change.home for change in self.changes)])
        import_roots = (self._homes.import_root(change.home) for change in self.changes)  # lazy: it reads packages
        return git_root(common) or os.path.commonpath([common, *import_roots])

    def _rewrite(self, path: str, fixes: Iterable[Fix]) -> None:
        project, package = self.project, self._homes.package_of(path)
        origin = project.helper or (self._homes.spelling(path, package) if package else PLUGIN)
        module = project.load(path)
        result = rewrite(Resolver(project), module, fixes, origin)
        if project.helper and project.helper != PLUGIN:
            check_vendor(project, path, result.imported, self.search_path)
        elif not project.helper and package and (result.imported or COPY.encode() in result.data):
            self._copies[os.path.join(package, f"{COPY}.py")] |= result.imported
        elif not project.helper and result.imported:
            self.loose_scripts.append(path)
        self.changes.append(Change(path, module.source.data, result.data, package or os.path.dirname(path)))

    def _copy(self, path: str, needed: set[str]) -> None:
        if (data := fresh_copy(self.project, path, needed, self.header)) is not None:
            before = self.project.read(path) if os.path.lexists(path) else None
            self.changes.append(Change(path, before, data, os.path.dirname(path)))
