"""Where an import leads, and which files hold a word."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from avgfix.analysis.project.reader import Reader
from avgfix.analysis.project.triggers import Trigger
from avgfix.tree.discovery import Files
from avgfix.tree.layout import Layout, is_foreign, is_project_root, is_within, upwards

_IMPORTS = (re.compile(rb"from[ \t]+(\w+|\.+)"), re.compile(rb"import[ \t]+(\w+)"))


def stem_of(path: str) -> str:
    """Return the last part of the name by which a file is imported."""
    return os.path.basename(path.removesuffix(".py").removesuffix(f"{os.sep}__init__"))


class Project(Reader):
    """The files of one run, by region. A region is a top-level package, or a folder of scripts."""

    def __init__(
        self, files: Files, layout: Layout, helper: str | None, overlay: Mapping[str, bytes] | None = None
    ) -> None:
        super().__init__(files, layout, helper, overlay)
        self.regions: defaultdict[str, list[str]] = defaultdict(list)
        new_files = (path for path in self.overlay if path.endswith(".py"))
        for path in sorted({*files.targets, *files.context, *new_files}):
            self.regions[layout.region(path)].append(path)
        self._holders: dict[tuple[str, tuple[Trigger, ...]], list[str]] = {}
        self._neighbours: dict[str, list[str]] = {}
        self._links: dict[str, set[str]] = {}
        self._locations: dict[tuple[str, str], str | None] = {}

    @cached_property
    def own_helpers(self) -> list[str]:
        """The files of the `--helper` module: one, unless the tree has several copies of its package."""
        paths = (*self.files.targets, *self.files.context) if self.helper else ()
        return sorted(filter(self.is_own_helper, paths))

    # Searching

    def holding(self, near: str, *triggers: Trigger) -> list[str]:
        """List the files that hold all the triggers, in a file's region and in those that it shares imports with."""
        home = self.layout.region(near)
        if home not in self._neighbours:
            linked = (region for region in list(self.regions) if self._are_linked(region, home))
            self._neighbours[home] = list(linked)
        return [path for region in self._neighbours[home] for path in self.holding_in(region, *triggers)]

    def holding_in(self, region: str, *triggers: Trigger) -> list[str]:
        if (region, triggers) not in self._holders:
            paths = self.holding_in(region, *triggers[:-1]) if len(triggers) > 1 else self.regions[region]
            self._holders[region, triggers] = [path for path in paths if triggers[-1].is_in(self.searchable(path))]
        return self._holders[region, triggers]

    def holding_anywhere(self, *texts: str) -> list[str]:
        """List the files of all regions, the plugin's copies aside, that hold each of some texts."""
        triggers = tuple(Trigger(os.fsencode(text), b"") for text in texts)
        paths = (path for region in list(self.regions) for path in self.holding_in(region, *triggers))
        return [path for path in paths if not self.is_plugin(path)]

    def _are_linked(self, one: str, other: str) -> bool:
        return one == other or self._imports(one, other) or self._imports(other, one)

    def _imports(self, importer: str, region: str) -> bool:
        if importer not in self._links:
            names = set()
            for data in map(self.searchable, self.regions.get(importer, [])):
                for form in _IMPORTS:
                    names.update(form.findall(data))
            links = {self.locate(importer, name.decode()) for name in names & self._importable}
            if not self.layout.is_package(importer):
                above = list(upwards(importer))
                levels = {len(name) for name in names if name.startswith(b".")}  # of the relative imports
                links |= {above[min(level, len(above)) - 1] for level in levels}
            self._links[importer] = {link for link in links if link}
        return any(is_within(region, link) or os.path.dirname(link) == region for link in self._links[importer])

    @cached_property
    def _importable(self) -> set[bytes]:
        """The names under which one region could import another."""
        folders = {folder for region in self.regions for folder in upwards(region)}
        scripts = [
            path for region, paths in self.regions.items() if not self.layout.is_package(region) for path in paths
        ]
        return {os.fsencode(os.path.basename(path).removesuffix(".py")) for path in (*folders, *scripts)}

    # Imports

    def file_at(self, location: str) -> str | None:
        """Return the source of the module at a location, which is a path without `.py`."""
        candidates = (os.path.join(location, "__init__.py"), location + ".py")
        return next((path for path in candidates if path in self.overlay or os.path.isfile(path)), None)

    def exists(self, location: str) -> bool:
        return os.path.isdir(location) or self.file_at(location) is not None

    def locate(self, folder: str, dotted: str) -> str | None:
        """Find the module that a file in `folder` means by an absolute import."""
        if (folder, dotted) not in self._locations:
            self._locations[folder, dotted] = self._search(folder, dotted)
        return self._locations[folder, dotted]

    def _search(self, folder: str, dotted: str) -> str | None:
        if is_foreign(dotted.partition(".")[0]):
            return None
        found = list(filter(self.exists, self._candidates(folder, dotted)))
        for location in found:
            if self.file_at(location):
                return location
        # As in Python, a bare folder is the last resort: a checkout is often named after its package.
        return found[0] if found else None

    def _candidates(self, folder: str, dotted: str) -> Iterator[str]:
        top = dotted.partition(".")[0]
        relative = dotted.replace(".", os.sep)
        for package in reversed(self.layout.packages_around(folder)):
            if os.path.basename(package) == top:
                yield os.path.join(os.path.dirname(package), relative)
        for ancestor in upwards(folder):
            if not self.layout.is_package(ancestor) or is_project_root(ancestor):
                yield os.path.join(ancestor, relative)
        namesakes = [region for region in self.regions if os.path.basename(region) == top]
        namesakes = list(filter(self.layout.is_package, namesakes)) or namesakes
        if len(namesakes) == 1:
            yield os.path.join(os.path.dirname(namesakes[0]), relative)
        if verl := self.layout.verl_beside(folder):
            yield os.path.join(os.path.dirname(verl), relative)
