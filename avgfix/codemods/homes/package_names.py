"""What the tree's own imports prove about the names by which its folders are imported."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from avgfix.analysis.project.project import Project
from avgfix.tree.layout import SITE_FOLDERS, is_foreign, is_project_root, upwards
from avgfix.tree.stamp import COPY

_IMPORT = re.compile(rb"[\r\n][ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^)]*\)|[\w., \t*]+)")
_COMMENT_OR_ALIAS = re.compile(rb"#[^\r\n]*|\bas\s+\w+")
_NAME = re.compile(rb"[\w.*]+")
_BEYOND_CHANCE = 5  # so many modules in common do not make a mere namesake


class Top(NamedTuple):
    """A folder that is imported as a top-level package."""

    folder: str
    name: str
    is_sure: bool  # if not, the imports may mean another library that has the same modules

    def dotted(self, inner: str) -> str:
        """Return the name of a folder inside this one."""
        return self.name + inner[len(self.folder) :].replace(os.sep, ".")


class PackageNames:
    """An index of every import in the tree, made by a byte search."""

    def __init__(self, project: Project) -> None:
        self.project = project
        # For `from a.b.c import d`: under "a", the key ("b.c", "d") and the file that it stands in.
        self._absolute: defaultdict[str, dict[tuple[str, str], str]] = defaultdict(dict)
        self._importers: defaultdict[str, set[str]] = defaultdict(set)  # by the first name
        self._imported: set[str] = set()  # dotted names, and the locations that relative imports lead to
        self.relative_bases: set[str] = set()  # folders that a relative import starts at, which makes them packages
        self._matches: dict[tuple[str, str], set[str]] = {}
        for path in (path for paths in project.regions.values() for path in paths):
            for source, names in _IMPORT.findall(b"\n" + project.searchable(path)):
                for name in _NAME.findall(_COMMENT_OR_ALIAS.sub(b"", names)):
                    if source:
                        self._add(path, source.decode(), name.decode())
                    else:
                        self._add(path, name.decode(), "")

    def _add(self, path: str, source: str, member: str) -> None:
        dotted = source.lstrip(".")
        if dotted.endswith(COPY):
            return  # an earlier run's choice is no evidence
        if dotted == source:
            top, _, inner = dotted.partition(".")
            self._absolute[top].setdefault((inner, member), path)
            self._importers[top].add(path)
            self._imported.update((dotted, f"{dotted}.{member}"))
        else:
            base = os.path.normpath(os.path.join(path, *[os.pardir] * (len(source) - len(dotted))))
            location = os.path.join(base, *filter(None, dotted.split(".")))
            self.relative_bases.add(base)
            self._imported.update((location, os.path.join(location, member)))

    def is_imported(self, path: str, tops: list[Top]) -> bool:
        """Tell whether a file is imported as a part of its package."""
        location = path.removesuffix(".py")
        return not self._imported.isdisjoint([location, *(top.dotted(location) for top in tops)])

    def bare_importers(self, path: str) -> set[str]:
        """Return the files that may import this one with its own folder on sys.path, and so outside any package."""
        stem = os.path.basename(path).removesuffix(".py")
        return set() if is_foreign(stem) else self._importers.get(stem, set())

    def tops(self, folder: str) -> list[Top]:
        """List the folders around this one that are imported as top-level packages, innermost first."""
        around = list(takewhile(lambda outer: os.path.basename(outer) not in (*SITE_FOLDERS, ""), upwards(folder)))
        named = [outer for outer in around if self._modules_in(os.path.basename(outer), outer)]
        found = []
        for outer in named:
            name = os.path.basename(outer)
            is_nested = any(
                other in named or other in self.relative_bases for other in around if len(other) < len(outer)
            )
            found.append(Top(outer, name, not is_nested or len(self._modules_in(name, outer)) >= _BEYOND_CHANCE))
        return found or self._known(around) or list(self._renamed(around))[:1]

    def _known(self, around: list[str]) -> list[Top]:
        """Find a package whose name needs no proof: verl, which imports itself so, or one that is installed."""
        for folder in around:
            parent, name = os.path.split(folder)
            if (name == "verl" or os.path.basename(parent) in SITE_FOLDERS) and self.project.layout.is_package(folder):
                return [Top(folder, name, True)]
        return []

    def _renamed(self, around: list[str]) -> Iterator[Top]:
        """Find a folder that is imported by another name than its own, as a checkout or a copy often is."""
        for folder in around:
            is_checkout = is_project_root(folder) or not os.path.basename(folder).isidentifier()
            for name in sorted(self._absolute):
                modules = self._modules_in(name, folder) - {""}
                if modules and not self.project.locate(folder, name):
                    is_deep = is_checkout and any("." in module for module in modules)
                    yield Top(folder, name, is_deep or len(modules) >= _BEYOND_CHANCE)
            if is_project_root(folder):
                return

    def _modules_in(self, name: str, folder: str) -> set[str]:
        """Return the modules that are imported under a name, if they are the folder's. Else return none."""
        if is_foreign(name):
            return set()
        if (name, folder) not in self._matches:
            found, missing = self._compare(name, folder)
            # A large package imports a few modules that are generated, compiled or gone.
            is_a_match = len(missing - found) * 10 <= len(found)
            self._matches[name, folder] = found if is_a_match else set()
        return self._matches[name, folder]

    def _compare(self, name: str, folder: str) -> tuple[set[str], set[str]]:
        """Sort the modules that are imported under a name into those that a folder has, and those that it lacks."""
        found = set()
        missing = set()
        for (inner, member), importer in self._absolute.get(name, {}).items():
            location = os.path.join(folder, *filter(None, inner.split(".")))
            file = self.project.file_at(location)
            if member and self.project.exists(os.path.join(location, member)):
                found.add(f"{inner}.{member}".lstrip("."))
            elif member and file == importer:
                continue  # a file that imports from itself has a usage example, or means a namesake
            elif (file or (inner and os.path.isdir(location))) and self._may_define(file, member):
                found.add(inner)
            else:
                missing.add(inner)
        return found, missing

    def _may_define(self, file: str | None, member: str) -> bool:
        if member in ("", "*"):
            return True
        text = self.project.searchable(file) if file else b""
        return member.encode() in text or b"import *" in text
