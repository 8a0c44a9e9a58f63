"""Sites to the changes that fix them. Every route, from `apply` to LibCST's runner, uses this one plan."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from avgfix.analysis.findings import Action, Fix, Site
from avgfix.analysis.project.project import Project, stem_of
from avgfix.codemods.homes.choice import Homes
from avgfix.codemods.homes.supply import Needs, check_vendor, fresh_copy, starts_with_a_licence
from avgfix.errors import FileError
from avgfix.tree.change import Change
from avgfix.tree.derived import has_a_tree_of_links
from avgfix.tree.layout import SITE_FOLDERS, folder_of, git_root, upwards
from avgfix.tree.stamp import COPY, PLUGIN, plugin_source


@dataclass
class Planner:
    """Rewrites each file that has a fix, and supplies the plugin's copies. `plan` fills the last three fields."""

    project: Project
    display: Callable[[str], str]
    header: str | None = None
    search_path: Sequence[str] = ()  # where else to look for the `--helper` module
    changes: list[Change] = field(default_factory=list)
    errors: list[FileError] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._homes = Homes(self.project)
        self._copies: defaultdict[str, dict[str, set[str]]] = defaultdict(dict)  # what each copy must provide

    def plan(self, sites: Iterable[Site]) -> None:
        fixes: defaultdict[str, list[Fix]] = defaultdict(list)
        for fix in (fix for site in sites for fix in site.fixes):
            if fix.action is Action.COPY:
                self._copies.setdefault(fix.path, {})
            else:
                fixes[fix.path].append(fix)
        for path, file_fixes in fixes.items():
            try:
                self._rewrite(path, file_fixes)
            except FileError as error:
                self.errors.append(error)
            except RecursionError:
                self.errors.append(FileError(path, "a call here is nested too deeply to rewrite"))
        for path in self.project.files.targets:
            if self.header and os.path.basename(path) == f"{COPY}.py" and self.project.is_stamped(path):
                self._copies.setdefault(path, {})
        for path, needed in self._copies.items():
            try:
                self._copy(path, needed)
            except FileError as error:
                self.errors.append(error)
        self.changes.sort(key=lambda change: change.path)

    def patch_root(self) -> str:
        """Return the git root or, outside git, the folder that holds the targets and their packages."""
        if not self.changes:
            return ""
        folders = map(folder_of, self.project.files.roots)
        common = os.path.commonpath([*folders, *(change.home for change in self.changes)])
        import_roots = map(self._homes.import_root, {change.home for change in self.changes})  # lazy: it reads files
        repositories = {git_root(change.path) for change in self.changes}
        repository = repositories.pop() if len(repositories) == 1 else git_root(common)
        return repository or os.path.commonpath([common, *import_roots])

    def _rewrite(self, path: str, fixes: Iterable[Fix]) -> None:
        from avgfix.codemods.rewrite import rewrite  # LibCST is slow to import, and a clean tree needs none

        project = self.project
        folder = os.path.dirname(path)
        module = project.load(path)
        result = rewrite(self._homes, module, fixes)
        package, _, name = (project.helper or "").rpartition(".")
        home = project.locate(folder, package) if name == COPY and package else result.origin.home
        if home and (result.needs or COPY.encode() in result.data):
            needs = self._copies[os.path.join(home, f"{COPY}.py")]
            needs.update({helper: keywords | needs.get(helper, set()) for helper, keywords in result.needs.items()})
        elif project.helper not in (None, PLUGIN):
            check_vendor(project, path, result.needs, self.search_path)
        self.notes += [f"{self.display(path)} {note}" for note in (*result.notes, *self._mocks(path, result.removed))]
        self.changes.append(Change(path, module.source.data, result.data, home or project.layout.region(path)))

    def _mocks(self, path: str, names: Iterable[str]) -> Iterable[str]:
        for name in sorted(names):
            texts = (f"{stem_of(path)}.{name}{end}" for end in "\"'.")
            for reader in sorted({file for text in texts for file in self.project.holding_anywhere("patch", text)}):
                yield f"no longer averages through its `{name}`, so a mock in {self.display(reader)} may miss it"

    def _copy(self, path: str, needed: Needs) -> None:
        if (data := fresh_copy(self.project, path, needed, self.header)) is None:
            return
        before = self.project.read(path) if os.path.lexists(path) else None
        home = os.path.dirname(path)
        users = (change.before for change in self.changes if change.home == home and change.before)
        is_installed = any(os.path.basename(outer) in SITE_FOLDERS for outer in upwards(home))  # or in a wheel
        if before is None and data == plugin_source() and not is_installed and any(map(starts_with_a_licence, users)):
            self.notes.append(
                f"the files beside {self.display(path)} start with a licence line. "
                "If a check demands one there too, pass --header TEXT"
            )
        if before is None and has_a_tree_of_links(home):
            self.notes.append(
                f"run `pip install -e` again: a strict editable install does not see {self.display(path)} until then"
            )
        self.changes.append(Change(path, before, data, home))
