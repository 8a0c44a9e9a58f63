"""A resolver that also searches the tree, for what is passed to parameters and stored in attributes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from avgfix.analysis.project.triggers import Trigger, word
from avgfix.analysis.semantic.arguments import arguments_of, parameters_for
from avgfix.analysis.semantic.references import References
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.tracked import Certainty
from avgfix.analysis.semantic.values import (
    NOTHING,
    UNKNOWN,
    Defined,
    Instance,
    Namespace,
    Place,
    Value,
    Values,
    class_of,
    only,
    union,
)
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Definition, Function, bound_name, decorated, default_of

_MAX_SEARCHES = 6
_MAX_FILES = 40  # a function whose name stands in more files than this is taken to be passed anything


class Thorough(Resolver):
    """Takes the tree for the whole program: a function with callers in it is taken to have no others."""

    def __init__(self, references: References) -> None:
        super().__init__(references.project, references.resolver.library_has)
        self.references = references
        self._searches = 0

    def values(self, module: Module, node: ast.AST) -> Values:
        if not self._open:
            self._searches = 0
        return super().values(module, node)

    def _can_search(self) -> bool:
        """Count a search. Each can raise further questions, so a query gives up after a few, and answers Unknown."""
        self._searches += 1
        return self._searches <= _MAX_SEARCHES or not self._open

    def by_name(self, name: str, near: Module, certainty: Certainty) -> Values:
        """Return what the tree has, as a method, function or attribute, that `unknown.name` could be."""
        quick, found = self.references.resolver, []
        for module in self.references.modules_with(_storing(name), near, certainty):
            values = union(
                quick.values(module, value) if value else UNKNOWN for _, value in module.attribute_stores(name)
            )
            found += [values, *map(_as_method, values)]
        for module in self.references.modules_with(_defining(name), near, certainty):
            for binding in module.bindings.get(name, ()):
                scope = module.owner(binding)
                if isinstance(scope, ast.ClassDef):
                    found.append(quick.class_attribute(Instance(Place(module, scope)), Place(module, binding)))
                elif scope is module.tree and isinstance(binding, Definition):
                    found.append(only(Defined(Place(module, binding))))
            given = (
                key.value for call in module.calls_of("SimpleNamespace") for key in call.keywords if key.arg == name
            )
            found += [quick.values(module, value) for value in given]
        may_be_dynamic = not name.startswith("__") and certainty > Certainty.FAINT
        for hook in self.by_name("__getattr__", near, certainty) if may_be_dynamic else ():
            # What a hook merely fetches from another object has been found by its name.
            found.append(quick.returned(*hook.place) - UNKNOWN if isinstance(hook, Defined) else NOTHING)
        return union(found)

    def member(self, value: Value, name: str) -> Values:
        values = super().member(value, name)
        module = self.module_of(value)
        if not module or not self.exports(module, name):
            return values
        return values | (self._stored(name, module, value) if self._can_search() else UNKNOWN)

    def _class_member(self, value: Defined | Instance, name: str) -> Values:
        if not self._can_search():
            return super()._class_member(value, name) | UNKNOWN
        is_open = isinstance(value, Instance) and not value.is_exact
        classes = [value.place, *(self.references.subclasses(value.place) if is_open else ())]
        bindings = {binding for owner in classes for binding in self.class_bindings(owner, name)}
        values = union(self.class_attribute(value, binding) for binding in bindings)
        # An annotation makes a field of a dataclass, which its constructor can set.
        is_field = any(isinstance(module.parent[node], ast.AnnAssign) for module, node in bindings)
        is_declared = is_field and all(isinstance(item, Instance) for item in values)
        values |= self._stored(name, value.place.module, value)
        return values | UNKNOWN if not values or (is_field and not is_declared) else values

    def _stored(self, name: str, near: Module, receiver: Value | None) -> Values:
        """Return what is assigned to this attribute of any object that may be the receiver."""
        found = []
        for module in self.references.modules_with(_storing(name), near, Certainty.DOUBTFUL):
            for base, assigned in module.attribute_stores(name):
                owners = self.references.resolver.values(module, base)
                if isinstance(receiver, Namespace):
                    is_possible = receiver in owners
                else:
                    owner = receiver.place if isinstance(receiver, Instance | Defined) else None
                    is_possible = bool(self.references.verdicts(owners, owner, name) - {False})
                if is_possible:
                    values = self.values(module, assigned) if assigned else UNKNOWN
                    found += [values, *map(_as_method, values if any(isinstance(o, Defined) for o in owners) else ())]
        return union(found)

    def _own_class(self, owner: Place) -> Values:
        subclasses = frozenset(map(Defined, self.references.subclasses(owner))) if self._can_search() else UNKNOWN
        return subclasses | {Defined(owner)}

    def _passed(self, module: Module, function: Function, parameter: ast.arg) -> Values:
        default = default_of(function.args, parameter)
        found = [self.values(module, default)] if default else []
        uses = list(self._uses(module, function))
        for use in uses:
            call = use and use.module.call_of(use.node)
            if not use or not call:
                return union(found) | UNKNOWN
            for is_bound in self._binding_modes(use, Place(module, function)):
                for argument in arguments_of(call):
                    if parameter in parameters_for(argument, function.args, is_bound=is_bound):
                        found.append(self.values(use.module, argument.node) if argument.is_placed else UNKNOWN)
        is_packed = parameter in (function.args.vararg, function.args.kwarg)
        return union(found) if uses and not is_packed else union(found) | UNKNOWN

    def _uses(self, module: Module, function: Function) -> Iterator[Place | None]:
        """Yield the reads of a function, and None if it can be called without one."""
        references, owner, place = self.references, class_of(module, function), Place(module, function)
        name = bound_name(function)
        is_common = name != "__init__" and len(self.project.holding(module.path, word(name))) > _MAX_FILES
        if not name or is_common or self.opaque_decorator(place) or not self._can_search():
            yield None
        elif not owner:
            yield from (use for use, _ in references.readers(place, Certainty.DOUBTFUL))
        elif name == "__init__":
            is_remade = references.subclasses(owner) or "cls" in module.loads or "__class__" in module.attributes
            uses = (use for use, _ in references.readers(owner, Certainty.DOUBTFUL))
            yield from [None] if is_remade else (use for use in uses if not _is_annotation(use))
        elif name.startswith("__") or name == "forward":
            yield None
        else:
            yield from (use for use, _ in references.field_readers(owner, name, module, Certainty.DOUBTFUL))

    def _binding_modes(self, use: Place, function: Place) -> set[bool]:
        """Tell whether a use of a function supplies its first argument, as `instance.method` does."""
        values = self.references.resolver.values(*use)
        known = {value.is_bound for value in values if isinstance(value, Defined) and value.place == function}
        return known or {class_of(*function) is not None and not decorated(function.node, "staticmethod")}


def _as_method(value: Value) -> Values:
    """A function that is put on a class gets the instance as its first argument."""
    return only(
        Defined(value.place, True) if isinstance(value, Defined) and isinstance(value.place.node, Function) else value
    )


def _is_annotation(use: Place) -> bool:
    path = [use.node, *use.module.ancestors(use.node)]
    return any(getattr(node, field, None) in path for node in path for field in ("annotation", "returns"))


def _storing(name: str) -> Trigger:
    literal = re.escape(name.encode())
    return Trigger(
        name.encode(), rb"""\.%b\s*(?:[:,][^\n()]*)?[-+|]?=(?!=)|setattr\([^\n]*["']%b["']""" % (literal, literal)
    )


def _defining(name: str) -> Trigger:
    literal = re.escape(name.encode())
    return Trigger(name.encode(), rb"(?:def|class|import|as)\s+%b\b|\n[ \t]+%b\s*[:=]|Namespace\(" % (literal, literal))
