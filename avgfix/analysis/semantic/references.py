"""Searches the tree: for the readers of a variable or an attribute, for methods by name, and for subclasses.

Each search has a bound, and raises TooCommonError past it. The caller then gives up, or takes the safe answer.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Iterator

from avgfix.analysis.project.project import Project, stem_of
from avgfix.analysis.project.triggers import NOT_PROSE, Trigger, attribute, member, taken_from_elsewhere, word
from avgfix.analysis.semantic.arguments import arguments_of, parameters_for
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.values import (
    UNKNOWN,
    Defined,
    External,
    Instance,
    Namespace,
    Place,
    Value,
    Values,
    class_of,
    is_standard,
    union,
)
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, base_of, bound_name, decorated, default_of

Reader = tuple[Place, bool]  # a read, and whether it surely is of the thing sought

_COMMON = 40  # files. A name that more of them use would cost too much to follow.
_WIDESPREAD = 400  # files, for a global's name. Imports say which global a file means, so a search is worth more.
_FEW = 5  # files, which are parsed without a second look
_MAX_STEPS_BACK = 10  # from a use to where its object was made


class TooCommonError(Exception):
    """Too many files use a name, a class has too many subclasses, or an object was made too far away."""


class References:
    """Searches the whole tree for what uses a thing. `Resolver` goes the other way, from one use to the thing."""

    def __init__(self, project: Project, library_has: Callable[[str], bool]) -> None:
        self.project = project
        self.resolver = Resolver(project, library_has)

    def modules_with(self, near: Module, *triggers: Trigger) -> Iterator[Module]:
        """Yield a module, and then the others around it that hold the triggers."""
        return self._modules(near, triggers, _COMMON)

    def modules_naming(self, near: Module, *triggers: Trigger) -> Iterator[Module]:
        """The same, for the name of a global or of a module."""
        return self._modules(near, triggers, _WIDESPREAD)

    def _modules(self, near: Module, triggers: Iterable[Trigger], limit: float) -> Iterator[Module]:
        paths = [path for path in self.project.holding(near.path, *triggers) if path != near.path]
        yield near
        if len(paths) > limit:
            raise TooCommonError
        yield from self.project.modules(paths)

    # Variables

    def spelled_in(self, modules: Iterable[Module], *names: str) -> Iterator[Place]:
        """Yield each read of torch's names in some files. If an import renames one, seek that in other files too.

        No site may be missed here, so the bound is that a file is read once for each name.
        """
        return self._reads(((name, module, False) for module in modules for name in names), math.inf)

    def exported_by_any(self, exports: Iterable[tuple[str, Module]]) -> Iterator[Place]:
        """The same, for names of torch's that other files may take from these."""
        return self._reads(((name, module, True) for name, module in exports), math.inf)

    def exported(self, name: str, module: Module) -> Iterator[Place]:
        """The same, for one of the tree's own names."""
        return self._reads([(name, module, True)], _WIDESPREAD)

    def _reads(self, starts: Iterable[tuple[str, Module, bool]], limit: float) -> Iterator[Place]:
        """Each start has a name, a file, and whether to seek the name in other files."""
        region = self.project.layout.region
        seen = set()
        searched = set()
        for start in starts:
            pending = [start]
            while pending:
                name, near, everywhere = pending.pop()
                readers: Iterable[Module] = [near]
                if everywhere and (name, region(near.path)) not in searched:
                    searched.add((name, region(near.path)))
                    readers = self._modules_that_may_take(name, near, limit)
                for reader in readers:
                    if (name, reader.path, everywhere) in seen:
                        continue
                    seen.add((name, reader.path, everywhere))
                    for node in (*reader.loads.get(name, ()), *reader.attribute_reads(name)):
                        yield Place(reader, node)
                    leaves_region = everywhere and region(reader.path) != region(near.path)
                    pending += _handed_on_by(reader, name, leaves_region)

    def _modules_that_may_take(self, name: str, near: Module, limit: float) -> Iterable[Module]:
        triggers = [word(name, NOT_PROSE)]
        if len(self.project.holding(near.path, *triggers)) > _FEW:
            triggers.append(taken_from_elsewhere(name))
        return self._modules(near, triggers, limit)

    def readers(self, binding: Place) -> Iterator[Reader]:
        """Yield the names, and modules' attributes, that can read what a binding sets."""
        module, node = binding
        name = bound_name(node)
        scope = module.owner(node)
        if scope is not module.tree:
            for use in module.loads_in(scope, name):
                if node in self.resolver.bindings(module, use):
                    yield Place(module, use), True
            return
        for place in self.exported(name, module):
            if binding in self.resolver.definitions(*place):
                yield place, True
            elif self._may_read_unseen(place, binding):
                yield place, False

    def _may_read_unseen(self, read: Place, binding: Place) -> bool:
        """Tell whether a read may get at a global by a route that cannot be resolved."""
        stem = stem_of(binding.module.path)
        name = bound_name(binding.node)
        if any(f".{dotted}".endswith(f".{stem}.{name}") for dotted in self.resolver.names(*read)):
            return True  # an import by a name that only the launcher knows
        if isinstance(read.node, ast.Name):
            return False
        # The module itself has been passed around, or a class has imported the name.
        return self.resolver.values(*read) >= UNKNOWN and word(stem).is_in(read.module.source.data)

    # Objects

    def subclasses(self, owner: Place) -> list[Place]:
        memo = owner.module.memo
        if (owner.node, "subclasses") not in memo:
            try:
                memo[owner.node, "subclasses"] = self._search_for_subclasses(owner)
            except TooCommonError:
                memo[owner.node, "subclasses"] = None  # so that it is not tried again
        subclasses: list[Place] | None = memo[owner.node, "subclasses"]
        if subclasses is None:
            raise TooCommonError
        return subclasses

    def _search_for_subclasses(self, owner: Place) -> list[Place]:
        found = [owner]
        for parent in found:  # it grows
            for module, node in self._reads([(bound_name(parent.node), parent.module, True)], _COMMON):
                child = Place(module, module.statement(node))
                if child not in found and parent in self.resolver.lineage(child):
                    found.append(child)
                if len(found) > _COMMON:
                    raise TooCommonError
        return found[1:]

    def _is_instance(self, value: Value, owner: Place | None) -> bool | None:
        """Tell whether an object is of the owner's class, or of one that shares instances with it. None is maybe."""
        if isinstance(value, External):
            return False
        if owner is None:  # the owner is an unknown object, which may be anything of the tree's
            return None
        if isinstance(value, Namespace):
            return False
        if not isinstance(value, Instance | Defined):
            return None
        if owner in self.resolver.lineage(value.place) or value.place in self.resolver.lineage(owner):
            return True
        try:
            may_be_a_mixin = any(value.place in self.resolver.lineage(child) for child in self.subclasses(owner))
        except TooCommonError:  # nothing is given up: every object is followed
            may_be_a_mixin = True
        return None if may_be_a_mixin else False

    def verdicts(self, module: Module, receiver: ast.AST, owner: Place | None) -> set[bool | None]:
        """Hold True if the receiver is the owner's instance, and None if it may be. Empty if it cannot be."""
        values = self.resolver.values(module, receiver) or UNKNOWN
        verdicts = {self._is_instance(value, owner) for value in values}
        return verdicts - {False}

    def attribute_readers(self, near: Module, owner: Place | None, name: str) -> Iterator[Reader]:
        """Yield the reads that may be of a class's attribute. An owner of None stands for an unknown object."""
        for module in self.modules_with(near, attribute(name)):
            for node in module.attribute_reads(name):
                if verdicts := self.verdicts(module, base_of(node), owner):
                    yield Place(module, node), True in verdicts

    def methods(self, near: Module, receiver: ast.AST, name: str) -> Values:
        """Return what the tree defines or stores under a name, which an object may have."""
        found: list[Values] = []
        if name.startswith("__"):  # every class has some of these, so go by the object's relatives
            classes = [value.place for value in self.resolver.values(near, receiver) if isinstance(value, Instance)]
            for owner in classes:
                found += [self.resolver.member(Instance(relative), name) for relative in self.subclasses(owner)]
            return union(found) - UNKNOWN
        for module in self.modules_with(near, member(name)):
            for binding in module.bindings.get(name, ()):
                owner = Place(module, module.owner(binding))
                if isinstance(owner.node, ast.ClassDef) and self.verdicts(near, receiver, owner):
                    found.append(self.resolver.class_attribute(Instance(owner), Place(module, binding)))
            for _, value in module.attribute_stores(name):
                stored = self.resolver.values(module, value) if value else UNKNOWN
                # A function that is put on a class gets the instance as its first argument.
                found += [stored, frozenset(Defined(item.place, True) for item in stored if isinstance(item, Defined))]
        return union(found)

    def origins(self, module: Module, node: ast.AST) -> Values:
        """Return an expression's values, and what is passed or stored there.

        What a library's call returns is an External here, though it may also be an object of the tree's.
        """
        found: set[Value] = set()
        steps_to = {Place(module, node): 0}
        pending = list(steps_to)
        for place in pending:  # it grows
            values = self.resolver.values(*place) or UNKNOWN
            found |= values
            if not values >= UNKNOWN:
                continue
            if isinstance(place.node, ast.Call):
                makers = self.resolver.names(place.module, place.node.func)
                found.update(External(f"{name}()") for name in makers if not is_standard(name))
            for earlier in self._assigned(*place):
                if earlier not in steps_to:
                    if steps_to[place] == _MAX_STEPS_BACK:
                        raise TooCommonError
                    steps_to[earlier] = steps_to[place] + 1
                    pending.append(earlier)
        return frozenset(found)

    def _assigned(self, module: Module, node: ast.AST) -> Iterator[Place]:
        if isinstance(node, ast.Attribute):
            yield from (Place(module, value) for _, value in module.attribute_stores(node.attr) if value)
        elif isinstance(node, ast.Name):
            for binding, value in self.resolver.assigned(module, node).items():
                if isinstance(binding, ast.arg):
                    yield from self._arguments_for(module, binding)
                elif value:
                    yield Place(module, value)

    def _arguments_for(self, module: Module, parameter: ast.arg) -> Iterator[Place]:
        function = module.scope(parameter)
        assert isinstance(function, Function)
        owner = class_of(module, function)
        name = bound_name(function)
        if owner and name == "__init__":
            name = bound_name(owner.node)
        is_bound = owner is not None and not decorated(function, "staticmethod")
        if default := default_of(function.args, parameter):
            yield Place(module, default)
        if not name:  # a lambda
            return
        for caller in self.modules_with(module, word(name, rb"\(")):
            for call in caller.calls_of(name):
                for argument in arguments_of(call):
                    if parameter in parameters_for(argument, function.args, is_bound=is_bound):
                        yield Place(caller, argument.node)


def _handed_on_by(reader: Module, name: str, leaves_region: bool) -> Iterator[tuple[str, Module, bool]]:
    """Yield the searches that a file's imports of a name call for: under another name, or in other regions."""
    for alias in reader.aliases:
        if alias.name == name and isinstance(reader.parent[alias], ast.ImportFrom):
            is_visible = not isinstance(reader.owner(alias), Function)
            if bound_name(alias) != name or (leaves_region and is_visible):
                yield bound_name(alias), reader, is_visible
