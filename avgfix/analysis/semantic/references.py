"""Works forwards from a definition to the places that read it, across files."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum
from functools import cached_property

from avgfix.analysis.project.project import Project
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.values import Defined, Instance, Place, Vague, Value, class_of
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, base_of, bound_name, decorated


class Reach(Enum):
    """Which other files a search covers."""

    VITAL = "all, and a broken one that holds the word is an error"
    ALL = "all that can be parsed"
    NARROW = "those that call collectives: following every string through a large tree would parse most of it"


class Match(Enum):
    """How sure it is that an attribute which is read is the one in question."""

    KNOWN = "the object is of the owner's class"
    UNIQUE = "the object is unknown, but no other class of the tree has such an attribute"
    AMBIGUOUS = "the object is unknown, and other classes have one too"


class References:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.resolver = Resolver(project)
        self._fields: dict[tuple[Place | None, str, Module, Reach], list[tuple[Place, Match]]] = {}

    @cached_property
    def thorough(self) -> Resolver:
        """A resolver that also asks a function's callers what its parameters hold."""
        return Resolver(self.project, self._arguments)

    def _modules_with(self, word: str, near: Module, reach: Reach) -> Iterator[Module]:
        paths = self.project.mentioning(word, near, only_communicating=reach is Reach.NARROW)
        return self.project.modules(paths, may_hold_site=reach is Reach.VITAL)

    def spelled(self, word: str, module: Module, *, exported: bool, reach: Reach = Reach.VITAL) -> Iterator[Place]:
        """Yield each read of a word, or of a name that an import gives it. An exported one is sought in other files."""
        pending, seen = [(word, module, exported)], set()
        while pending:
            word, near, everywhere = pending.pop()
            for reader in (near, *(self._modules_with(word, near, reach) if everywhere else ())):
                if (word, reader, everywhere) in seen:
                    continue
                seen.add((word, reader, everywhere))
                for node in (*reader.loads.get(word, ()), *reader.attribute_reads(word)):
                    yield Place(reader, node)
                for alias in reader.aliases:
                    if alias.name == word and isinstance(reader.parent[alias], ast.ImportFrom):
                        is_global = reader.owner(alias) is reader.tree
                        leaves = self.project.layout.region(reader.path) != self.project.layout.region(near.path)
                        if bound_name(alias) != word or (is_global and leaves and everywhere):
                            pending.append((bound_name(alias), reader, is_global))

    def readers(self, binding: Place, *, reach: Reach = Reach.VITAL) -> list[Place]:
        """List the names, and modules' attributes, that can read what a binding sets."""
        module, node = binding
        name, scope = bound_name(node), module.owner(node)
        if scope is module.tree:
            candidates = list(dict.fromkeys(self.spelled(name, module, exported=True, reach=reach)))
        else:
            candidates = [Place(module, use) for use in module.loads_in(scope, name)]
        return [place for place in candidates if binding in self.resolver.definitions(*place)]

    def field_readers(
        self, owner: Place | None, name: str, near: Module, *, reach: Reach = Reach.VITAL
    ) -> list[tuple[Place, Match]]:
        """List the reads that may be of a class's attribute. An owner of None stands for an unknown class."""
        if (owner, name, near, reach) not in self._fields:
            modules = {near, *self._modules_with(name, near, reach)}
            has_namesake = any(self._has_namesake(module, owner, name) for module in modules)
            guess = Match.AMBIGUOUS if has_namesake else Match.UNIQUE
            found = []
            for module in sorted(modules, key=lambda module: module.path):
                for node in module.attribute_reads(name):
                    receivers = self.resolver.values(module, base_of(node))
                    verdicts = {self._holds_field(receiver, owner, name) for receiver in receivers}
                    if verdicts - {False}:
                        found.append((Place(module, node), Match.KNOWN if True in verdicts else guess))
            self._fields[owner, name, near, reach] = found
        return self._fields[owner, name, near, reach]

    def _holds_field(self, receiver: Value, owner: Place | None, name: str) -> bool | None:
        """Tell whether an object's attribute is the owner's. None means that it may be."""
        if not isinstance(receiver, Instance | Defined):
            return None if isinstance(receiver, Vague) else False
        if owner is None:
            return None
        if self.related(receiver.place, owner):
            return True
        lineage = self.resolver.lineage(receiver.place)
        has_own = any(
            place.module.bindings_in(place.node, name) or any(self.resolver.instance_stores(place, name))
            for place in lineage
        )
        return False if has_own else None  # a mixin may read what another class sets

    def _has_namesake(self, module: Module, owner: Place | None, name: str) -> bool:
        classes = [module.scope(binding) for binding in module.bindings.get(name, ())]
        for node in module.attributes.get(name, ()):
            if isinstance(node.ctx, ast.Store):
                receivers = self.resolver.values(module, node.value)
                classes += [value.place.node for value in receivers if isinstance(value, Instance)]
        return any(
            isinstance(node, ast.ClassDef) and not (owner and self.related(Place(module, node), owner))
            for node in classes
            if node in module.parent
        )

    def related(self, one: Place, other: Place) -> bool:
        return one in self.resolver.lineage(other) or other in self.resolver.lineage(one)

    def methods(self, name: str, near: Module) -> Iterator[Place]:
        """Yield every method of this name."""
        for module in self._modules_with(name, near, Reach.ALL):
            for binding in module.bindings.get(name, ()):
                if isinstance(binding, Function) and class_of(module, binding):
                    yield Place(module, binding)

    def overrides(self, method: Place, *, reach: Reach = Reach.VITAL) -> list[Place]:
        family = list(filter(None, [class_of(*method)]))
        for owner in family:  # grows, as subclasses are found
            for module, node in self.readers(owner, reach=reach):
                subclass = Place(module, module.statement(node))
                if subclass not in family and owner in self.resolver.lineage(subclass):
                    family.append(subclass)
        name = bound_name(method.node)
        bindings = [
            Place(module, node) for module, subclass in family[1:] for node in module.bindings_in(subclass, name)
        ]
        return [binding for binding in bindings if isinstance(binding.node, Function)]

    def _arguments(self, parameter: Place) -> list[Place] | None:
        """List what is passed for a parameter, or return None if that cannot be told."""
        module, name = parameter.module, bound_name(parameter.node)
        function = module.scope(parameter.node)
        if not isinstance(function, (ast.FunctionDef, ast.AsyncFunctionDef)):
            return None
        positional = [argument.arg for argument in (*function.args.posonlyargs, *function.args.args)]
        owner = class_of(module, function)
        if not owner:
            uses = self.readers(Place(module, function), reach=Reach.ALL)
        elif function.name == "__init__":
            uses = [use for use in self.readers(owner, reach=Reach.ALL) if use.module.call_of(use.node)]
        else:
            uses = [use for use, _ in self.field_readers(owner, function.name, module, reach=Reach.ALL)]
        if owner and not decorated(function, "staticmethod"):
            positional = positional[1:]
        passed = []
        for reader, node in uses:
            call = reader.call_of(node)
            if not call or any(isinstance(argument, ast.Starred) for argument in call.args):
                return None
            given = {key.arg: key.value for key in call.keywords}
            given.update(zip(positional, call.args, strict=False))
            if name in given:
                passed.append(Place(reader, given[name]))
            elif None in given:
                return None
        return passed if uses else None
