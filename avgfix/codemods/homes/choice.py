"""Which package holds a file's copy of the plugin, and how the file spells its import. Both come from evidence."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, takewhile
from typing import NamedTuple

from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import word
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Definition, Function, last_name, root_of
from avgfix.codemods.homes.package_names import PackageNames, Top
from avgfix.codemods.preceding import Preceding
from avgfix.tree.layout import SITE_FOLDERS, is_project_root, is_within, upwards
from avgfix.tree.stamp import COPY, PLUGIN

_INLINE_METADATA = re.compile(r"(?m)^# /// script\r?$")  # of PEP 723


class HelperSource(NamedTuple):
    """Where a file gets the helpers."""

    modules: tuple[str, ...]  # one, or two to try in turn
    home: str | None = None  # the folder of the copy
    proofs: frozenset[ast.stmt] = frozenset()  # the file's own imports of that package
    note: str | None = None


class _File(NamedTuple):
    """What is known of a file that needs the helpers."""

    module: Module
    sites: Sequence[ast.expr]
    tops: list[Top]  # the folders around it that are imported as top-level packages
    package: str | None
    is_module: bool  # it only ever runs as a part of that package

    def relative_copy(self, package: str) -> str:
        return "." * len(os.path.relpath(self.module.path, package).split(os.sep)) + COPY


class Homes:
    """Chooses where each file gets the helpers. A home is a package that holds a copy of the plugin."""

    def __init__(self, project: Project) -> None:
        self.project = project

    @cached_property
    def _names(self) -> PackageNames:
        return PackageNames(self.project)

    def origin(self, module: Module, sites: Sequence[ast.expr]) -> HelperSource:
        """Take the first row that fits, of the table under "The helper's import" in docs/trees.md."""
        if helper := self.project.helper:
            return HelperSource((helper,), proofs=_proofs(module, helper.partition(".")[0], sites))
        file = self._describe(module, sites)
        return (
            self._if_it_imports_its_package_or_verl(file)
            or self._if_it_is_a_module(file)
            or self._if_it_imports_a_patched_library(file)
            or self._if_it_is_a_script_near_a_copy(file)
            or HelperSource((PLUGIN,), note=f"is in no package, so it imports {PLUGIN}: {_how_to_install(module)}")
        )

    def _describe(self, module: Module, sites: Sequence[ast.expr]) -> _File:
        tops = self._names.tops(os.path.dirname(module.path))
        package = self._package(module, tops)
        if package and (inner := self._shipped_apart(module, package)):
            package = inner
            tops = []  # that package has another name in each project
        is_module = package is not None and self._is_module(module, tops, sites)
        return _File(module, sites, tops, package, is_module)

    def _if_it_imports_its_package_or_verl(self, file: _File) -> HelperSource | None:
        return _first_that_is_imported(file, self._own_packages_and_verl(file))

    def _if_it_is_a_module(self, file: _File) -> HelperSource | None:
        if not (file.package and file.is_module):
            return None
        if len(file.tops) == 1 and file.tops[0].is_sure and not _imports_relatively(file.module):
            name = file.tops[0].dotted(file.package)
            if all(map(str.isidentifier, name.split("."))):
                return HelperSource((f"{name}.{COPY}",), file.package)
        return HelperSource((file.relative_copy(file.package),), file.package)

    def _if_it_imports_a_patched_library(self, file: _File) -> HelperSource | None:
        return _first_that_is_imported(file, self._patched_libraries(file.module))

    def _if_it_is_a_script_near_a_copy(self, file: _File) -> HelperSource | None:
        verl = self._verl_beside(os.path.dirname(file.module.path))
        if verl:
            return self._library_or_plugin(file.module, verl, "verl")
        if file.package:
            return _package_or_plugin(file, file.package)
        libraries = self._patched_libraries(file.module)
        return self._library_or_plugin(file.module, *libraries[0]) if libraries else None

    def import_root(self, home: str) -> str:
        """Return the folder that must be on sys.path for a package, or a loose script, to be imported."""
        if os.path.basename(parent := os.path.dirname(home)) in SITE_FOLDERS:
            return parent
        for top in self._names.tops(home):
            if top.is_sure:
                return os.path.dirname(top.folder)
        return parent if self.project.layout.is_package(home) else home

    def _package(self, module: Module, tops: list[Top]) -> str | None:
        """Return the outermost folder that is sure to be a package whenever this file is imported from one."""
        folder = os.path.dirname(module.path)
        layout = self.project.layout
        if tops:
            return self._first_package(tops[0], folder)
        packages = layout.packages_around(folder)
        bases = [package for package in (folder, *packages) if package in self._names.relative_bases]
        if bases:
            return bases[-1]
        return packages[0] if packages else None

    def _shipped_apart(self, module: Module, package: str) -> str | None:
        """Return a subpackage around the file that a project of its own installs too, without the outer package."""
        between = takewhile(lambda folder: folder != package, upwards(os.path.dirname(module.path)))
        inner = (folder for folder in between if is_project_root(os.path.dirname(folder)))
        found = next(filter(self.project.layout.is_package, inner), None)
        return found if found and os.path.dirname(found) != package else None

    def _first_package(self, top: Top, folder: str) -> str:
        """Pass over a namespace such as `megatron`, which other distributions share."""
        inside = takewhile(lambda outer: is_within(outer, top.folder), upwards(folder))
        packages = list(filter(self.project.layout.is_package, inside))
        return packages[-1] if packages else top.folder

    def _own_packages_and_verl(self, file: _File) -> Iterator[tuple[str, str]]:
        """Yield the folders, each with its name, whose copy the file could use if it imports them."""
        folder = os.path.dirname(file.module.path)
        if shared := self._verl_beside(folder):
            yield shared, "verl"
        for top in filter(lambda top: top.is_sure, file.tops):
            home = self._first_package(top, folder)
            yield home, top.dotted(home)
            if not file.is_module:
                yield top.folder, top.name
        for home, dotted in self._patched_libraries(file.module):
            if dotted == "verl":
                yield home, dotted

    def _may_write_to(self, package: str) -> bool:
        files = self.project.files
        return not files.is_confined or any(
            is_within(package, root) or is_within(root, package) for root in files.roots
        )

    def _verl_beside(self, folder: str) -> str | None:
        verl = self.project.layout.verl_beside(folder)
        return verl if verl and self._may_write_to(verl) else None

    def _patched_libraries(self, module: Module) -> list[tuple[str, str]]:
        """List the other packages that a file imports and that are patched, each with its name, and verl first."""
        project = self.project
        folder = os.path.dirname(module.path)
        found = {}
        for imported in _absolute_imports(module).values():
            # The package may stand inside a namespace, as `megatron.core` does.
            for dotted in accumulate(imported.split("."), lambda outer, name: f"{outer}.{name}"):
                home = project.locate(folder, dotted)
                if not (home and project.layout.is_package(home)):
                    continue
                is_target = os.path.join(home, "__init__.py") in project.files.targets
                is_patched = is_target or project.file_at(os.path.join(home, COPY))
                if is_patched and not is_within(folder, home) and self._may_write_to(home):
                    found[dotted] = home
                break
        return [(found[dotted], dotted) for dotted in sorted(found, key=lambda name: (name != "verl", name))]

    def _is_module(self, module: Module, tops: list[Top], sites: Sequence[ast.expr]) -> bool:
        """Tell whether a file only ever runs as a part of its package."""
        name = os.path.basename(module.path)
        if _imports_relatively(module) or (name == "__init__.py" and "__main__" not in module.strings):
            return True
        is_script = "__main__" in module.strings or name == "__main__.py" or not name.endswith(".py")
        is_imported = self._names.is_imported(module.path, tops)
        if is_script or self._is_loaded_by_itself(module, is_imported):
            return False
        if not self.project.layout.packages_around(os.path.dirname(module.path)) and not (tops and tops[0].is_sure):
            return False
        return is_imported or (not _does_work(module) and all(_is_deferred(module, site) for site in sites))

    def _is_loaded_by_itself(self, module: Module, is_imported: bool) -> bool:
        """Tell whether another file may import this one bare, or load it by its path.

        Many files are called utils.py. So if the package imports this one, the other must lie in its folder or name it.
        """
        folder, name = os.path.split(module.path)
        paths = [path for quote in "\"'" for path in self.project.holding_anywhere(name + quote)]
        readers = self.project.modules(paths, may_hold_site=False)
        others = {reader.path for reader in readers if name in map(os.path.basename, reader.strings)}
        others |= self._names.bare_importers(module.path)
        near = word(os.path.basename(folder), rb"(?!\.\w)")
        return any(not is_imported or is_within(path, folder) or near.is_in(self.project.read(path)) for path in others)

    def _library_or_plugin(self, module: Module, home: str, name: str) -> HelperSource:
        inits = self.project.modules([os.path.join(home, "__init__.py")], may_hold_site=False)
        # Importing a package runs its __init__.py, so that comes last unless the file is empty.
        is_heavy = any(init.loads or init.aliases for init in inits)
        modules = (PLUGIN, f"{name}.{COPY}") if is_heavy else (f"{name}.{COPY}", PLUGIN)
        install = _how_to_install(module, otherwise="install either wherever it runs")
        need = f"so it now needs {name} or {PLUGIN}: {install}"
        return HelperSource(modules, home, note=f"does not import {name} before its sites, {need}")


def _how_to_install(script: Module, otherwise: str = "install avgfix wherever it runs") -> str:
    """A script with inline metadata runs in an environment that is made from that."""
    if _INLINE_METADATA.search(script.source.text):
        return "add avgfix to the script's `dependencies`, as `avgfix @ git+URL`, since it is not on PyPI"
    return otherwise


def _first_that_is_imported(file: _File, homes: Iterable[tuple[str, str]]) -> HelperSource | None:
    module = file.module
    for home, dotted in homes:
        if proofs := _proofs(module, dotted, file.sites):
            # A module's own package is loaded already, so the import need not wait for one inside a function.
            is_loaded = file.is_module and is_within(module.path, home)
            waits = not is_loaded or any(module.parent[proof] is module.tree for proof in proofs)
            return HelperSource((f"{dotted}.{COPY}",), home, proofs if waits else frozenset())
    return None


def _package_or_plugin(file: _File, package: str) -> HelperSource:
    names = [top.dotted(package) for top in file.tops]
    imported = [name for name in names if _proofs(file.module, name, file.sites)]
    first = f"{imported[0]}.{COPY}" if imported else file.relative_copy(package)
    install = _how_to_install(file.module, otherwise="install avgfix wherever it runs that way")
    note = f"may run as a script, outside its package. It then imports {PLUGIN}: {install}"
    return HelperSource((first, PLUGIN), package, note=note)


def _absolute_imports(module: Module) -> dict[ast.alias, str]:
    """Return the dotted name of all that a file imports, except by a relative import."""
    found = {}
    for alias in module.aliases:
        statement = module.statement(alias)
        if not isinstance(statement, ast.ImportFrom):
            found[alias] = alias.name
        elif not statement.level:
            found[alias] = f"{statement.module}.{alias.name}"
    return found


def _proofs(module: Module, package: str, sites: Sequence[ast.expr]) -> frozenset[ast.stmt]:
    """Return a file's imports from a package, if one of them is sure to run before each site."""
    found = set()
    for alias, dotted in _absolute_imports(module).items():
        if f"{dotted}.".startswith(f"{package}."):
            found.add(module.statement(alias))
    imports = Preceding(module, found)
    before = [imports.before(site) for site in sites]
    return frozenset(statement for statements in before for statement in statements) if all(before) else frozenset()


def _imports_relatively(module: Module) -> bool:
    return any(isinstance(node, ast.ImportFrom) and node.level for node in module.tree.body)


def _is_deferred(module: Module, node: ast.AST) -> bool:
    return any(isinstance(outer, Function) for outer in module.ancestors(node))


def _does_work(module: Module) -> bool:
    """Tell whether running a file does more than to define things."""
    own = {node.name for node in module.tree.body if isinstance(node, Definition)}
    for node in module.parent:
        if isinstance(node, ast.Call):
            is_work = isinstance(module.statement(node), ast.Expr) or last_name(root_of(node.func)) in own
        else:
            is_work = isinstance(node, (ast.For, ast.While, ast.With))
        if is_work and not _is_deferred(module, node):
            return True
    return False
