"""The files of one run: reading, searching and parsing them, and finding the file behind an import."""

from __future__ import annotations

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property

from avgfix.analysis.project.stamp import read_stamp
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Source
from avgfix.analysis.torch_api.names import COPY, PLUGIN
from avgfix.errors import FileError, os_cause
from avgfix.tree.discovery import Files
from avgfix.tree.layout import Layout, is_project_root, is_within, upwards

_CACHE_BYTES = 16_000_000
_IMPORTS = (re.compile(rb"from[ \t]+(\w+|\.+)"), re.compile(rb"import[ \t]+(\w+)"))
_REDUCES = re.compile(rb"\breduce\(|Partial\(")


class Project:
    def __init__(
        self, files: Files, layout: Layout, helper: str | None, overlay: Mapping[str, bytes] | None = None
    ) -> None:
        """`overlay` holds contents that stand in for what is on disk."""
        self.files, self.layout, self.helper, self.overlay = files, layout, helper, overlay or {}
        self.on_parse: Callable[[], None] = lambda: None
        self.errors = {error.path: error for error in files.errors}
        self.regions: defaultdict[str, list[str]] = defaultdict(list)
        for path in sorted({*files.targets, *files.context, *self.overlay}):
            self.regions[layout.region(path)].append(path)
        self._modules: dict[str, Module | FileError] = {}
        self._parsed: dict[str, int] = {}  # a hash of the bytes that each file had when it was first parsed
        self._searchable: dict[str, bytes] = {}
        self._cached_bytes = 0
        self._stamped: dict[str, bool] = {}
        self._mentions: dict[tuple[str, str, bool], list[str]] = {}
        self._links: dict[str, set[str]] = {}
        self._locations: dict[tuple[str, str], str | None] = {}

    def has(self, path: str) -> bool:
        return path in self.files.targets or path in self.files.context

    def forget(self) -> None:
        """Drop syntax trees and file contents, to keep memory flat from one region to the next."""
        self.forget_trees()
        self._searchable.clear()
        self._cached_bytes = 0

    def forget_trees(self) -> None:
        self._modules.clear()

    def fail(self, error: FileError) -> None:
        if error.path in self.files.targets:
            self.errors.setdefault(error.path, error)

    def read(self, path: str) -> bytes:
        if path in self.overlay:
            return self.overlay[path]
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read()
        except OSError as error:
            raise FileError(path, f"cannot read: {os_cause(error)}") from None

    def searchable(self, path: str) -> bytes:
        """Return a file's contents in a form in which a search for a name misses nothing."""
        try:
            data = self.read(path)
        except FileError as error:
            self.fail(error)
            return b""
        return data.replace(b"\0", b"")  # so that a UTF-16 file is reported if it may hold a site

    def _cached(self, path: str) -> bytes:
        data = self._searchable.get(path)
        if data is None:
            data = self.searchable(path)
            if self._cached_bytes < _CACHE_BYTES:
                self._searchable[path] = data
                self._cached_bytes += len(data)
        return data

    def load(self, path: str) -> Module:
        if path not in self._modules:
            self.on_parse()
            try:
                data = self.read(path)
                if self._parsed.setdefault(path, hash(data)) != hash(data):
                    raise FileError(path, "it changed while avgfix was at work. Run avgfix again")
                self._modules[path] = Module(Source(path, data))
            except FileError as error:
                self._modules[path] = error
        module = self._modules[path]
        if isinstance(module, FileError):
            raise module
        return module

    def modules(self, paths: Iterable[str], *, may_hold_site: bool = True) -> Iterator[Module]:
        """Parse files in which to look for sites, so not the helpers' own."""
        for path in paths:
            try:
                if not self.is_helper(path):
                    yield self.load(path)
            except FileError as error:
                if may_hold_site:
                    self.fail(error)

    def is_helper(self, path: str) -> bool:
        if self.helper:
            location = path.removesuffix(".py").removesuffix(f"{os.sep}__init__")
            root = location.removesuffix(os.sep + self.helper.replace(".", os.sep))
            if root != location and not self.layout.is_package(root):  # or it would only end with the helper's name
                return True
        if path not in self._stamped:
            self._stamped[path] = bool(read_stamp(self._cached(path)))
        return self._stamped[path]

    def is_helper_name(self, dotted: str) -> bool:
        return dotted in (PLUGIN, self.helper) or dotted.rpartition(".")[2] == COPY

    def mentioning(self, word: str, near: Module, *, only_communicating: bool = False) -> list[str]:
        """List the files that hold a word, in a module's region and in those that it shares imports with."""
        home = self.layout.region(near.path)
        found: list[str] = []
        for region, paths in (self._communicating if only_communicating else self.regions).items():
            if region == home or self._imports(region, home) or self._imports(home, region):
                key = (region, word, only_communicating)
                if key not in self._mentions:
                    # A name outside ASCII has other bytes in each encoding, so any such file may hold it.
                    needle = word.encode() if word.isascii() else b""
                    pattern = re.compile(rb"%b(?<!\w%b)\b" % (needle, needle) if needle else rb"[\x80-\xff]")
                    self._mentions[key] = [
                        path for path in paths if needle in (data := self._cached(path)) and pattern.search(data)
                    ]
                found += self._mentions[key]
        return found

    def mentioning_anywhere(self, *texts: str) -> list[str]:
        """List the files of all regions, the helpers' own aside, that hold each of some texts."""
        paths = (path for paths in self.regions.values() for path in paths)
        needles = [os.fsencode(text) for text in texts]
        found = (path for path in paths if all(map(self._cached(path).__contains__, needles)))
        return [path for path in found if not self.is_helper(path)]

    @property
    def helper_users(self) -> set[str]:
        return {path for text in ("all_reduce_avg", "safe_", "force_sum") for path in self.mentioning_anywhere(text)}

    @cached_property
    def _communicating(self) -> dict[str, list[str]]:
        """The files that may call a collective, by region."""
        found = defaultdict(list)
        for region, paths in self.regions.items():
            for path in paths:
                data = self.searchable(path)
                if b"all_reduce" in data or b"reduce_scatter" in data or (b"torch" in data and _REDUCES.search(data)):
                    found[region].append(path)
        return found

    @cached_property
    def _importable(self) -> set[bytes]:
        """The names under which one region could import another."""
        folders = {folder for region in self.regions for folder in upwards(region)}
        scripts = [
            path for region, paths in self.regions.items() if not self.layout.is_package(region) for path in paths
        ]
        return {os.fsencode(os.path.basename(path).removesuffix(".py")) for path in (*folders, *scripts)}

    def _imports(self, importer: str, region: str) -> bool:
        if importer not in self._links:
            paths = self.regions.get(importer, [])
            names = {name for path in paths for form in _IMPORTS for name in form.findall(self._cached(path))}
            links = {self.locate(importer, name.decode()) for name in names & self._importable}
            if not self.layout.is_package(importer):
                above = list(upwards(importer))
                links |= {above[min(len(name), len(above)) - 1] for name in names if name.startswith(b".")}
            self._links[importer] = {link for link in links if link}
        return any(is_within(region, link) or os.path.dirname(link) == region for link in self._links[importer])

    def file_at(self, location: str) -> str | None:
        """Return the source of the module at a location, which is a path without `.py`."""
        candidates = (os.path.join(location, "__init__.py"), location + ".py")
        return next((path for path in candidates if path in self.overlay or os.path.isfile(path)), None)

    def exists(self, location: str) -> bool:
        return os.path.isdir(location) or self.file_at(location) is not None

    def locate(self, folder: str, dotted: str) -> str | None:
        """Find the module that a file in `folder` means by an absolute import."""
        if (folder, dotted) not in self._locations:
            top = dotted.partition(".")[0]
            is_foreign = top == "torch" or top in sys.stdlib_module_names
            found = [] if is_foreign else [place for place in self._candidates(folder, dotted) if self.exists(place)]
            # As in Python, a bare folder is the last resort: a checkout is often named after its package.
            self._locations[folder, dotted] = next(filter(self.file_at, found), found[0] if found else None)
        return self._locations[folder, dotted]

    def _candidates(self, folder: str, dotted: str) -> Iterator[str]:
        top, relative = dotted.partition(".")[0], dotted.replace(".", os.sep)
        for package in reversed(self.layout.packages_around(folder)):
            if os.path.basename(package) == top:
                yield os.path.join(os.path.dirname(package), relative)
        for ancestor in upwards(folder):
            if not self.layout.is_package(ancestor) or is_project_root(ancestor):
                yield os.path.join(ancestor, relative)
        namesakes = [region for region in self.regions if os.path.basename(region) == top]
        if len(namesakes) == 1:
            yield os.path.join(os.path.dirname(namesakes[0]), relative)
        if verl := self.layout.verl_beside(folder):
            yield os.path.join(os.path.dirname(verl), relative)
