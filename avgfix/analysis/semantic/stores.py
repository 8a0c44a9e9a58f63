"""Where a value turns up again once it is stored: in a variable, an attribute or a container."""

from __future__ import annotations

import ast

from avgfix.analysis.project.project import stem_of
from avgfix.analysis.project.triggers import Trigger, word
from avgfix.analysis.semantic.facts import Bind, Carry, Events, Fact, Use, elements, escape
from avgfix.analysis.semantic.references import References
from avgfix.analysis.semantic.thorough import Thorough
from avgfix.analysis.semantic.tracked import Certainty, Slot, Tracked
from avgfix.analysis.semantic.values import UNKNOWN, Defined, External, Instance, Namespace, Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, bound_name, constant_of, decorated, last_name, text_of

_FRESH = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.Constant, ast.Tuple)
_FRESH_CALLS = ("dict", "list", "set", "defaultdict", "OrderedDict", "deque", "copy", "deepcopy", "field")


class Stores:
    def __init__(self, references: References) -> None:
        self.references, self.resolver, self.thorough = references, references.resolver, Thorough(references)

    def assign(self, module: Module, target: ast.expr, value: Tracked) -> Events:
        match target:
            case ast.Name():
                yield Bind(module, target, value)
            case ast.Attribute(receiver, name):
                yield from self.set_attribute(module, receiver, name, value)
            case ast.Subscript(container, ast.Slice()):
                yield from self.fill(module, container, value.reordered())
            case ast.Subscript(container, key):
                yield from self.fill(module, container, value.packed(Slot.VALUE, constant_of(key)))
                if text_of(key) is None and not self.resolver.is_surely(module, container, "builtins.dict()".__eq__):
                    yield from self.fill(module, container, value.packed(Slot.ITEM).doubted())  # it may be a list
            case ast.Tuple(parts) | ast.List(parts):
                is_indexed = value.outer is Slot.ITEM and not any(isinstance(part, ast.Starred) for part in parts)
                for index, part in enumerate(parts):
                    for element in filter(None, [value.at(index)]) if is_indexed else elements(module, target, value):
                        if isinstance(element, Fact):
                            yield element._replace(node=module.assigned_to(target) or target)
                        elif isinstance(part, ast.Starred):
                            yield from self.assign(module, part.value, element.packed(Slot.ITEM))
                        else:
                            yield from self.assign(module, part, element)
            case _:
                yield escape(module, target, value, "is assigned in a way that cannot be followed")

    def read_variable(self, module: Module, binding: ast.AST, value: Tracked) -> Events:
        for reader, certainty in self.references.readers(Place(module, binding), value.certainty):
            yield Carry(*reader, value.at_most(certainty))
        name, scope = bound_name(binding), module.owner(binding)
        yield from self._read_namespace(module, scope, name, value.doubted())
        if isinstance(scope, ast.ClassDef):
            yield from self.set_field(module, Place(module, scope), name, value)
            if any(last_name(base).endswith("Enum") for base in scope.bases):  # a member can be looked up by name
                yield from self.set_field(module, Place(module, scope), "value", value.doubted())

    def _read_namespace(self, module: Module, scope: ast.AST, name: str, value: Tracked) -> Events:
        """Follow a variable through `locals()`, `globals()`, `eval` and reflection on its module."""
        for call in module.calls_of("locals", "vars", "globals"):
            if not call.args and scope is (module.tree if last_name(call) == "globals" else module.scope(call)):
                yield Carry(module, call, value.packed(Slot.VALUE, name))
        for call in module.calls_of("eval", "exec"):
            code = text_of(call.args[0]) if call.args and isinstance(call.func, ast.Name) else None
            if code and word(name).is_in(code.encode(errors="replace")):
                yield escape(module, call, value, "may be read by code in a string")
        if scope is module.tree:
            stem = word(stem_of(module.path))
            reflects = Trigger(
                stem.needle, rb"(?:getattr|vars)\(\s*[\w.]*%b|%b\.__dict__" % (stem.pattern, stem.pattern)
            )
            for reader in self.references.modules_with(reflects, module, value.certainty):
                for base, event in _reflections(reader, name, value):
                    if module in map(self.resolver.module_of, self.resolver.values(reader, base)):
                        yield event

    def set_attribute(self, module: Module, receiver: ast.expr, name: str, value: Tracked) -> Events:
        yield Fact(Use.STORED, module, receiver, value, name)
        for owner in self.resolver.values(module, receiver) or UNKNOWN:
            exporter = self.resolver.module_of(owner)
            if exporter and (bindings := exporter.bindings_in(exporter.tree, name)):
                yield from (Bind(exporter, binding, value) for binding in bindings)
            elif isinstance(owner, External | Namespace):
                yield escape(module, receiver, value, f"is stored as `{name}` in a module that cannot be followed")
            else:
                yield from self.set_field(
                    module, owner.place if isinstance(owner, Instance | Defined) else None, name, value
                )

    def set_field(self, near: Module, owner: Place | None, name: str, value: Tracked) -> Events:
        """Follow an attribute of a class's instances. An owner of None stands for an unknown object."""
        for reader, certainty in self.references.field_readers(owner, name, near, value.certainty):
            yield Carry(*reader, value.at_most(certainty))
        if value.certainty > Certainty.FAINT:
            yield from self._set_by_other_routes(near, owner, name, value.doubted())

    def _set_by_other_routes(self, near: Module, owner: Place | None, name: str, doubted: Tracked) -> Events:
        """Follow an attribute through setters, patterns and reflection, which do not spell `object.name`."""
        references, plain = self.references, word(name)
        hooks = plain._replace(pattern=rb"(?m)%b(?:\.setter)|^\s*case\b[^:]*%b" % (plain.pattern, plain.pattern))
        for module in references.modules_with(hooks, near, doubted.certainty):
            for setter in module.bindings.get(name, ()):
                if isinstance(setter, Function) and decorated(setter, "setter"):
                    yield from (Bind(module, parameter, doubted) for parameter in setter.args.args[1:])
            for pattern in module.class_patterns:
                captures = (
                    part for key, part in zip(pattern.kwd_attrs, pattern.kwd_patterns, strict=True) if key == name
                )
                yield from (event for part in captures for event in self.match(module, part, doubted))
        for module in self._modules_that_know(near, owner, doubted):
            for base, event in _reflections(module, name, doubted):
                if references.verdicts(self.resolver.values(module, base), owner, name) - {False}:
                    yield event
            for pattern in module.class_patterns if owner else ():
                if references.verdicts(self.resolver.values(module, pattern.cls), owner, name) - {False}:
                    yield from (event for part in pattern.patterns for event in self.match(module, part, doubted))
        for path in () if owner else references.project.holding(near.path, plain):
            if word(stem_of(path)).is_in(near.source.data) and path != near.path:  # the object may be that module
                for module in references.project.modules([path], may_hold_site=False):
                    yield from (Bind(module, node, doubted) for node in module.bindings_in(module.tree, name))
        for home, node in self.resolver.lineage(owner) if owner else ():
            descriptors = (home.assigned_to(binding) for binding in home.bindings_in(node, name))
            if any(isinstance(item, ast.Call) and last_name(item) == "property" for item in descriptors):
                yield escape(home, node, doubted, "is stored through a property that cannot be followed")
            for hook in home.bindings_in(node, "__setattr__"):
                yield from (
                    Bind(home, item, doubted) for item in (hook.args.args[2:] if isinstance(hook, Function) else ())
                )

    def _modules_that_know(self, near: Module, owner: Place | None, value: Tracked) -> set[Module]:
        """Return the files in which reflection on an object may be reflection on this class's."""
        if not owner:
            return {near}
        naming = self.references.modules_with(word(bound_name(owner.node) or "lambda"), owner.module, value.certainty)
        return {near, *naming, *(place.module for place in self.resolver.lineage(owner))}

    def match(self, module: Module, pattern: ast.pattern, value: Tracked) -> Events:
        match pattern:
            case ast.MatchAs(inner, name):
                yield from [Bind(module, pattern, value)] if name else ()
                yield from self.match(module, inner, value) if inner else ()
            case ast.MatchOr(options):
                yield from (event for option in options for event in self.match(module, option, value))
            case _ if value.layers and any(map(bound_name, ast.walk(pattern))):
                yield escape(module, pattern, value, "is unpacked by a pattern")

    def fill(self, module: Module, container: ast.expr, value: Tracked) -> Events:
        """Follow a container that is changed in place, so that it now holds the value."""
        origins: list[Place] = []
        if isinstance(container, ast.Name):
            bindings = self.resolver.definitions(module, container)
            yield from (Bind(*binding, value) for binding in bindings)
            origins = [binding for binding in bindings if not isinstance(binding.node, ast.alias)]
        elif isinstance(container, ast.Attribute | ast.Subscript):
            yield from self.assign(module, container, value)
        if isinstance(container, ast.Attribute):
            stores = [node for node in module.attributes[container.attr] if isinstance(node.ctx, ast.Store)]
            fields = [
                node for node in module.bindings.get(container.attr, ()) if isinstance(module.scope(node), ast.ClassDef)
            ]
            origins = [Place(module, node) for node in (*stores, *fields)]
        if not origins or not all(map(_is_unshared, origins)):
            lost = value.doubted() if isinstance(container, ast.Subscript) else value  # the outer one has been followed
            yield escape(module, container, lost, "is put into an object that others may hold too")


def _reflections(module: Module, name: str, value: Tracked) -> list[tuple[ast.expr, Carry]]:
    """List each object whose attributes are read without being named, with what that read can then hold."""
    found = [
        (node.value, Carry(module, node, value.packed(Slot.VALUE, name)))
        for node in module.attributes.get("__dict__", ())
    ]
    for call in module.calls_of("vars", "asdict", "astuple", "getattr", "getmembers"):
        function = last_name(call)
        if call.args and not (function == "getattr" and text_of((call.args[1:2] and call.args[1]) or call)):
            packings = {"astuple": value.packed(Slot.ITEM), "getmembers": value.packed(Slot.ITEM, 1).packed(Slot.ITEM)}
            held = value if function == "getattr" else packings.get(function, value.packed(Slot.VALUE, name))
            found.append((call.args[0], Carry(module, call, held)))
    return found


def _is_unshared(binding: Place) -> bool:
    """Tell whether a container is made by this binding, so that every holder gets it from there."""
    module, node = binding
    parent, made = module.parent[node], module.assigned_to(node)
    if isinstance(parent, ast.arguments):
        return node is parent.kwarg
    statement = module.statement(node)
    has_one_target = isinstance(statement, ast.AnnAssign) or len(getattr(statement, "targets", ())) == 1
    is_fresh = isinstance(made, _FRESH) or (isinstance(made, ast.Call) and last_name(made) in _FRESH_CALLS)
    return (is_fresh and has_one_target and not isinstance(parent, ast.NamedExpr)) or isinstance(parent, ast.AugAssign)
