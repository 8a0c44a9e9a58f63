"""Which bindings a name can read. This is the one place where imports are chased."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from avgfix.analysis.project.project import Project
from avgfix.analysis.semantic.values import External, Namespace, Place, Value
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import text_of
from avgfix.errors import FileError
from avgfix.tree.layout import is_foreign
from avgfix.tree.stamp import PLUGIN, helper_names, names_the_plugin

_PREFIX_OF_AN_ALIAS = re.compile(r"^_?(?:avgfix_)*")  # what `apply` puts before a helper's name if that is not free


class Chain(NamedTuple):
    """The bindings behind a name."""

    links: set[Place]  # all of them, with the imports on the way
    ends: set[tuple[Place, str]]  # those that lead no further, each with the name that it has there


class Names:
    """Finds the bindings behind a name, through imports and star imports."""

    def __init__(self, project: Project, library_has: Callable[[str], bool]) -> None:
        """`library_has` tells whether a star import of a library that is not at hand brings in a dotted name."""
        self.project = project
        self.library_has = library_has

    def bindings(self, module: Module, use: ast.Name) -> list[ast.AST]:
        found = []
        for scope in module.scopes_read(use):
            stars = self._stars(module, use.id) if scope is module.tree else []
            found += module.reaching(module.bindings_in(scope, use.id) + stars, use)
        return found

    def assigned(self, module: Module, use: ast.Name) -> dict[ast.AST, ast.expr | None]:
        """Map each binding that a name can read to the expression that it assigns, if it is a plain assignment."""
        return {binding: module.assigned_to(binding) for binding in self.bindings(module, use)}

    def exports(self, module: Module, name: str) -> list[ast.AST]:
        return module.reaching(module.bindings_in(module.tree, name) + self._stars(module, name), None)

    def chase(self, module: Module, bindings: Iterable[ast.AST], name: str) -> Chain:
        """Follow `from` imports to their ends, however many modules hand the name on."""
        pending = [(Place(module, binding), name) for binding in bindings]
        seen = set(pending)
        ends = set()
        while pending:
            place, name = pending.pop()
            alias = place.node
            further = []
            is_an_end = self.defines_a_helper(*place, name)
            if (
                not is_an_end
                and isinstance(alias, ast.alias)
                and isinstance(place.module.parent[alias], ast.ImportFrom)
            ):
                if alias.name != "*":
                    name = alias.name
                if source := self.module_of(self.import_source(*place)):
                    exports = (export for export in self.exports(source, name) if export is not alias)
                    further = [(Place(source, export), name) for export in exports]
            if not further:
                ends.add((place, name))
            pending += [link for link in further if link not in seen]
            seen.update(further)
        return Chain({place for place, _ in seen}, ends)

    def defines_a_helper(self, module: Module, binding: ast.AST, name: str) -> bool:
        """Whatever the `--helper` module has under a helper's name is that helper."""
        if name not in helper_names() or not self.project.is_own_helper(module.path):
            return False
        return module.owner(binding) is module.tree

    def lost_helper(self, module: Module, name: str) -> str | None:
        """Return the helper that a name stands for where nothing binds it, as after a merge has dropped its import."""
        helper = _PREFIX_OF_AN_ALIAS.sub("", name)
        if helper not in helper_names() or self._stars_may_bring_any_name(module):
            return None
        return helper

    def _stars_may_bring_any_name(self, module: Module) -> bool:
        for star in module.bindings.get("*", ()):
            origin = self.import_source(module, star)
            if isinstance(origin, External):
                if not (origin.name == PLUGIN or is_foreign(origin.name.partition(".")[0])):
                    return True
            elif (exporter := self.module_of(origin)) is None or "*" in exporter.bindings:
                return True
        return False

    def _stars(self, module: Module, name: str) -> list[ast.AST]:
        return [star for star in module.bindings.get("*", ()) if self._star_brings(module, star, name)]

    def _star_brings(self, module: Module, star: ast.AST, name: str) -> bool:
        """Go through each module behind the star once: such imports can form diamonds and cycles."""
        pending = [Place(module, star)]
        seen = set()
        for place in pending:  # it grows
            origin = self.import_source(*place)
            if isinstance(origin, External) and self.library_has(f"{origin.name}.{name}"):
                return True
            exporter = self.module_of(origin)
            if not exporter or exporter in seen or not self._lets_a_star_take(exporter, name):
                continue
            if exporter.bindings_in(exporter.tree, name):
                return True
            seen.add(exporter)
            pending += [Place(exporter, further) for further in exporter.bindings.get("*", ())]
        return False

    def _lets_a_star_take(self, exporter: Module, name: str) -> bool:
        if (listed := self.listed_in_all(exporter)) is not None and name not in listed:
            return False
        return not name.startswith("_") or name in exporter.strings

    def listed_in_all(self, module: Module) -> set[str | None] | None:
        """Return the names in `__all__`, if it is one plain list."""
        bindings = module.bindings_in(module.tree, "__all__")
        if len(bindings) != 1 or "__all__" in module.loads:
            return None
        value = module.assigned_to(bindings[0])
        if not isinstance(value, (ast.List, ast.Tuple)):
            return None
        names = set(map(text_of, value.elts))
        return None if None in names else names

    def module_of(self, value: Value) -> Module | None:
        if not isinstance(value, Namespace):
            return None
        path = self.project.file_at(value.location)
        if not path:
            return None
        try:
            return self.project.load(path)
        except FileError:
            return None

    def namespace(self, location: str | None, dotted: str) -> External | Namespace:
        """Return a module of the tree, or else a library. Every copy of the plugin counts as the plugin."""
        path = location and self.project.file_at(location)
        if names_the_plugin(dotted) or (path and self.project.is_plugin(path)):
            return External(PLUGIN)
        if dotted == self.project.helper and not (path and self.project.is_own_helper(path)):
            return External(dotted)  # what the tree has under that name is a mere namesake
        return Namespace(location) if location and self.project.exists(location) else External(dotted)

    def module_named(self, module: Module, dotted: str) -> External | Namespace:
        return self.namespace(self.project.locate(os.path.dirname(module.path), dotted), dotted)

    def import_source(self, module: Module, alias: ast.AST) -> External | Namespace:
        """Return the module that a `from` import reads."""
        statement = module.parent[alias]
        assert isinstance(statement, ast.ImportFrom)
        dotted = statement.module or ""
        if not statement.level:
            return self.module_named(module, dotted)
        location = os.path.normpath(os.path.join(module.path, *[os.pardir] * statement.level, *dotted.split(".")))
        return self.namespace(location, f".{dotted}")
