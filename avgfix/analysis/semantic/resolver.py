"""Works backwards from an expression to the values that it can have."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterator

from avgfix.analysis.project.project import Project
from avgfix.analysis.semantic.names import Names
from avgfix.analysis.semantic.values import (
    NOTHING,
    UNKNOWN,
    Defined,
    External,
    Instance,
    Namespace,
    Place,
    Vague,
    Value,
    Values,
    class_of,
    external_names,
    only,
    union,
)
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import (
    Definition,
    Function,
    attribute_read,
    bound_name,
    decorated,
    default_of,
    last_name,
    text_of,
)
from avgfix.analysis.torch_api import names as torch_names

_MAX_DEPTH = 60


def _handed_on(values: Values) -> Values:
    """Leave out `fully_shard`, which FSDP002 deals with at the place where it is handed on."""
    return frozenset(
        Vague.UNKNOWN if isinstance(value, External) and torch_names.is_sharder(value.name) else value
        for value in values
    )


class Resolver(Names):
    """The constant None counts as no value, since it cannot be called."""

    def __init__(self, project: Project, arguments: Callable[[Place], list[Place] | None] | None = None) -> None:
        """`arguments` lists what callers pass for a parameter. It searches the tree, so most questions do without."""
        super().__init__(project)
        self._arguments = arguments
        self._known: dict[object, Values] = {}
        self._open: set[object] = set()
        self._provisional: dict[object, Values] | None = None

    def _remembered(self, key: object, compute: Callable[[], Values]) -> Values:
        """Answer each question once. An answer found inside a cycle may lack values, so it lasts for one query only."""
        for answers in (self._known, self._provisional or {}):
            if key in answers:
                return answers[key]
        if key in self._open or len(self._open) > _MAX_DEPTH:
            self._provisional = self._provisional or {}
            return NOTHING if key in self._open else UNKNOWN
        self._open.add(key)
        values = compute()
        self._open.remove(key)
        if not self._open:
            self._provisional = None
        (self._known if self._provisional is None else self._provisional)[key] = values
        return values

    def values(self, module: Module, node: ast.AST) -> Values:
        return self._remembered(node, lambda: self._evaluate(module, node))

    def names(self, module: Module, node: ast.AST) -> set[str]:
        return external_names(self.values(module, node))

    def is_surely(self, module: Module, node: ast.AST, test: Callable[[str], bool]) -> bool:
        values = self.values(module, node)
        return bool(values) and all(isinstance(value, External) and test(value.name) for value in values)

    def _evaluate(self, module: Module, node: ast.AST) -> Values:
        if isinstance(node, ast.Name):
            bindings = self.bindings(module, node)
            if not bindings:
                return only(External(f"builtins.{node.id}"))
            return union(self._bound_value(module, binding, node.id) for binding in bindings)
        if read := attribute_read(node):
            members = [self.member(value, read[1]) for value in self.values(module, read[0])]
            defaults = node.args[2:] if isinstance(node, ast.Call) else []
            return union([*members, *(self.values(module, default) for default in defaults)])
        if isinstance(node, ast.Call):
            return union(self._result(module, node, callee) for callee in self.values(module, node.func))
        if isinstance(node, ast.IfExp):
            return self.values(module, node.body) | self.values(module, node.orelse)
        if isinstance(node, ast.BoolOp):
            return union(self.values(module, option) for option in node.values)
        if isinstance(node, (ast.NamedExpr, ast.Await)):
            return self.values(module, node.value)
        if isinstance(node, ast.Lambda):
            return only(Defined(Place(module, node)))
        if isinstance(node, ast.Subscript) and "sys.modules" in self.names(module, node.value):
            return self._imported_by_name(module, node.slice)
        return NOTHING if isinstance(node, ast.Constant) and node.value is None else UNKNOWN

    def _imported_by_name(self, module: Module, node: ast.expr) -> Values:
        name = text_of(node)
        return only(self.module_named(module, name)) if name and not name.startswith(".") else UNKNOWN

    def _result(self, module: Module, call: ast.Call, callee: Value) -> Values:
        if isinstance(callee, External) and call.args:
            if callee.name == "importlib.import_module":
                return self._imported_by_name(module, call.args[0])
            if callee.name == "builtins.__import__" and (name := text_of(call.args[0])):
                has_fromlist = len(call.args) > 3 or any(keyword.arg == "fromlist" for keyword in call.keywords)
                return only(self.module_named(module, name if has_fromlist else name.partition(".")[0]))
            if callee.name == "typing.cast":
                return self.values(module, call.args[-1])
        if callee == External("builtins.super"):
            owner = next((node for node in module.ancestors(call) if isinstance(node, ast.ClassDef)), None)
            bases = self.lineage(Place(module, owner))[1:] if owner else []
            return frozenset(map(Instance, bases)) or UNKNOWN
        if not isinstance(callee, Defined):
            return only(Vague.OPEN) if callee is Vague.OPEN else UNKNOWN
        home, definition = callee.place
        if isinstance(definition, ast.ClassDef):
            return only(Instance(callee.place))
        return self._returned(home, definition)

    def _returned(self, module: Module, function: ast.AST) -> Values:
        def compute() -> Values:
            returns = [node for node in ast.walk(function) if isinstance(node, ast.Return)]
            results = [node.value for node in returns if node.value and module.scope(node) is function]
            if isinstance(function, ast.Lambda):
                results = [function.body]
            return _handed_on(union(self.values(module, result) for result in results)) or UNKNOWN

        return self._remembered((function, "return"), compute)

    def definitions(self, module: Module, node: ast.AST) -> set[Place]:
        """Return the bindings that a name or a module's attribute reads, following imports to their ends."""
        pending: list[tuple[Module, ast.AST, str]] = []
        if isinstance(node, ast.Name):
            pending = [(module, binding, node.id) for binding in self.bindings(module, node)]
        elif read := attribute_read(node):
            for exporter in filter(None, map(self.module_of, self.values(module, read[0]))):
                pending += [(exporter, binding, read[1]) for binding in self.exports(exporter, read[1])]
        seen = set(pending)
        while pending:
            home, binding, name = pending.pop()
            if isinstance(binding, ast.alias) and isinstance(home.parent[binding], ast.ImportFrom):
                name = name if binding.name == "*" else binding.name
                if source := self.module_of(self.import_source(home, binding)):
                    further = {(source, export, name) for export in self.exports(source, name)} - seen
                    seen |= further
                    pending += further
        return {Place(home, binding) for home, binding, _ in seen}

    def _bound_value(self, module: Module, binding: ast.AST, name: str) -> Values:
        parent = module.parent[binding]
        if isinstance(binding, ast.alias):
            if isinstance(parent, ast.Import):
                return only(self.module_named(module, binding.name if binding.asname else bound_name(binding)))
            return self.member(self.import_source(module, binding), name if binding.name == "*" else binding.name)
        if isinstance(binding, Definition):
            return only(Defined(Place(module, binding)))
        if isinstance(binding, ast.arg):
            return self._remembered(binding, lambda: self._parameter(module, binding))
        if isinstance(parent, ast.AnnAssign) and not parent.value:
            return self._annotated(module, parent.annotation) or UNKNOWN
        value = module.assigned_to(binding)
        return self.values(module, value) if value else UNKNOWN

    def _parameter(self, module: Module, parameter: ast.arg) -> Values:
        function = module.scope(parameter)
        assert isinstance(function, Function)
        owner = class_of(module, function)
        is_first = [*function.args.posonlyargs, *function.args.args][:1] == [parameter]
        if owner and is_first and not decorated(function, "staticmethod"):
            return only(Defined(owner) if decorated(function, "classmethod") else Instance(owner))
        if parameter.annotation and (declared := self._annotated(module, parameter.annotation)):
            return declared
        default = default_of(function.args, parameter)
        passed = self._arguments(Place(module, parameter)) if self._arguments else None
        supplied = [*(passed or []), *([Place(module, default)] if default else [])]
        values = _handed_on(union(self.values(*place) for place in supplied))
        return values | {Vague.UNKNOWN if passed is None else Vague.OPEN}

    def _annotated(self, module: Module, annotation: ast.expr) -> Values:
        """Return instances of the tree's classes that an annotation names."""
        if isinstance(annotation, ast.BinOp):
            return self._annotated(module, annotation.left) | self._annotated(module, annotation.right)
        if isinstance(annotation, ast.Subscript) and last_name(annotation.value) == "Optional":
            return self._annotated(module, annotation.slice)
        if name := text_of(annotation):
            named = union(self._bound_value(module, binding, name) for binding in self.exports(module, name))
        else:
            named = self.values(module, annotation)
        return frozenset(Instance(place) for place in _classes(named))

    def member(self, value: Value, name: str) -> Values:
        if isinstance(value, External):
            dotted = f"{value.name}.{name}"
            return only(External(torch_names.PLUGIN if self.project.is_helper_name(dotted) else dotted))
        if isinstance(value, Vague):
            return only(value)
        if isinstance(value, Namespace):
            return self._remembered((value, name), lambda: self._module_member(value, name)) or self._submodule(
                value, name
            )
        return self._remembered((value, name), lambda: self._class_member(value, name))

    def _submodule(self, namespace: Namespace, name: str) -> Values:
        found = self.namespace(os.path.join(namespace.location, name), f".{name}")
        return NOTHING if found == External(f".{name}") else only(found)

    def _module_member(self, namespace: Namespace, name: str) -> Values:
        module = self.module_of(namespace)
        if module and (bindings := self.exports(module, name)):
            return union(self._bound_value(module, binding, name) for binding in bindings)
        return self._submodule(namespace, name) or only(External(f".{os.path.basename(namespace.location)}.{name}"))

    def lineage(self, owner: Place) -> list[Place]:
        """List a class and those of its ancestors that are in the tree, nearest first."""
        found = [owner]
        for module, node in found:
            for base in getattr(node, "bases", ()):
                generic = base.value if isinstance(base, ast.Subscript) else base
                found += [place for place in _classes(self.values(module, generic)) if place not in found]
        return found

    def instance_stores(self, owner: Place, name: str) -> Iterator[Place]:
        """Yield the `self.name` targets in a class's own methods."""
        module = owner.module
        for node in module.attributes.get(name, ()):
            is_store = isinstance(node.ctx, ast.Store) and isinstance(node.value, ast.Name)
            if is_store and owner.node in module.ancestors(node) and Instance(owner) in self.values(module, node.value):
                yield Place(module, node)

    def _class_member(self, value: Defined | Instance, name: str) -> Values:
        if not isinstance(value.place.node, ast.ClassDef):
            return UNKNOWN
        lineage = self.lineage(value.place)
        found: list[Values] = []
        for module, node in lineage:
            if bindings := module.bindings_in(node, name):
                found += [self._class_attribute(value, Place(module, binding)) for binding in bindings]
                break
        for owner in lineage if isinstance(value, Instance) else ():
            for module, target in self.instance_stores(owner, name):
                assigned = module.assigned_to(target)
                found.append(self.values(module, assigned) | {Vague.OPEN} if assigned else UNKNOWN)
        return _handed_on(union(found)) if found else UNKNOWN

    def _class_attribute(self, receiver: Defined | Instance, binding: Place) -> Values:
        module, node = binding
        if decorated(node, "property", "cached_property"):
            return self._returned(module, node) | {Vague.OPEN}
        if isinstance(node, Function):
            is_bound = isinstance(receiver, Instance) and not decorated(node, "staticmethod")
            return only(Defined(binding, is_bound or decorated(node, "classmethod")))
        values = self._bound_value(module, node, bound_name(node))
        return values if isinstance(node, ast.ClassDef) else values | {Vague.OPEN}


def _classes(values: Values) -> list[Place]:
    places = [value.place for value in values if isinstance(value, Defined)]
    classes = [
        (module.path, node.lineno, Place(module, node)) for module, node in places if isinstance(node, ast.ClassDef)
    ]
    return [place for *_, place in sorted(classes, key=lambda entry: entry[:2])]
