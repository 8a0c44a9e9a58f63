"""Which package holds a file's copy of the plugin, and how the file spells its import."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter, defaultdict
from typing import NamedTuple

from avgfix.analysis.project import Project
from avgfix.analysis.torch_names import COPY
from avgfix.tree.layout import is_project_root, is_within

_IMPORT = re.compile(rb"[\r\n][ \t]*(?:from[ \t]+([\w.]+)[ \t]+import\b|import[ \t]+([\w.]+))")
_RUNS_AS_SCRIPT = re.compile(rb"""__name__\s*==\s*["']__main__""")


class SelfImports(NamedTuple):
    """How the files of a package import from it."""

    absolute: Counter[str]  # by the package's dotted name
    relative: int
    namesake: int  # imports that start with its name, but belong to a library of that name


class Homes:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._imports: dict[str, list[str]] = {}
        self._self_imports: dict[str, SelfImports] = {}

    def package_of(self, path: str) -> str | None:
        """Return the top-level package that a file belongs to, or None for a loose script."""
        layout, folder = self.project.layout, os.path.dirname(path)
        if verl := layout.verl_beside(folder):
            return verl
        chain = layout.packages_around(folder)
        if len(chain) > 1 and is_project_root(chain[-1]) and not self._evidence(chain[-1]).absolute:
            chain = chain[:-1]  # a stray __init__.py at the top of a repository
        return next((package for package in chain[:-1] if self._is_vendored(package)), chain[-1] if chain else None)

    def _is_vendored(self, package: str) -> bool:
        """Tell whether a package inside another imports itself as a top-level one."""
        name, evidence = os.path.basename(package), self._evidence(package)
        if name == "torch" or name in sys.stdlib_module_names:
            return False
        return 2 * evidence.absolute[name] > evidence.absolute.total() + evidence.namesake

    def spelling(self, path: str, package: str) -> str:
        """Return the module that a file names to import its package's copy."""
        name = self._dotted_name(package)
        if not all(map(str.isidentifier, name.split("."))) or self._prefers_relative(path, package):
            return "." * len(os.path.relpath(path, package).split(os.sep)) + COPY
        return f"{name}.{COPY}"

    def _prefers_relative(self, path: str, package: str) -> bool:
        name, evidence, imports = self._dotted_name(package), self._evidence(package), self._imports_of(path)
        dots = max((len(dotted) - len(dotted.lstrip(".")) for dotted in imports), default=0)
        if not is_within(path, package) or (not dots and _RUNS_AS_SCRIPT.search(self.project.read(path))):
            return False
        if dots < 2 and evidence.absolute and any(dotted.startswith(f"{name}.") for dotted in imports):
            return False  # this file keeps dots for its siblings, and names the package for the rest
        return evidence.relative > evidence.absolute.total()

    def import_root(self, home: str) -> str:
        """Return the folder that must be on sys.path for a package, or a loose script, to be imported."""
        depth = len(self._dotted_name(home).split(".")) if self.project.layout.is_package(home) else 0
        return os.path.normpath(os.path.join(home, *[os.pardir] * depth))

    def _dotted_name(self, package: str) -> str:
        votes = self._evidence(package).absolute
        return max(sorted(votes), key=votes.__getitem__, default=os.path.basename(package))

    def _imports_of(self, path: str) -> list[str]:
        if path not in self._imports:
            names = [
                (first or second).decode() for first, second in _IMPORT.findall(b"\n" + self.project.searchable(path))
            ]
            self._imports[path] = [name for name in names if not name.endswith(COPY)]
        return self._imports[path]

    def _has_module(self, package: str, dotted: str) -> bool:
        return self.project.exists(os.path.join(package, *dotted.split(".")))

    def _imports_under_another_name(self, package: str, imports: Counter[str]) -> Counter[str]:
        """Recognise a renamed folder, such as a `verl_copy` that goes on importing `verl`."""
        by_top: defaultdict[str, list[str]] = defaultdict(list)
        for top, _, inner in (dotted.partition(".") for dotted in imports):
            if top and inner:
                by_top[top].append(inner)
        for top, modules in by_top.items():
            own = sum(self._has_module(package, inner) for inner in modules)
            if own >= max(5, 0.9 * len(modules)) and not self.project.locate(package, top):
                return Counter({top: sum(imports[f"{top}.{inner}"] for inner in modules)})
        return Counter()

    def _evidence(self, package: str) -> SelfImports:
        if package not in self._self_imports:
            region = self.project.layout.region(os.path.join(package, "__init__.py"))
            paths = [path for path in self.project.regions[region] if is_within(path, package)]
            imports = Counter(dotted for path in paths for dotted in self._imports_of(path))
            parts = package.split(os.sep)
            names = [".".join(parts[start:]) for start in range(len(parts))]
            absolute: Counter[str] = Counter()
            namesake = 0
            for dotted, count in imports.items():
                for name in (name for name in names if f"{dotted}.".startswith(f"{name}.")):
                    inner = dotted[len(name) + 1 :]
                    if inner and not self._has_module(package, inner):
                        namesake += count
                    elif inner or "." in name or package == region:
                        absolute[name] += count
            if package == region and not absolute:
                absolute = self._imports_under_another_name(package, imports)
            relative = sum(count for dotted, count in imports.items() if dotted.startswith("."))
            self._self_imports[package] = SelfImports(absolute, relative, namesake)
        return self._self_imports[package]
