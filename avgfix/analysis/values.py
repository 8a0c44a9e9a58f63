"""What an expression can stand for: a name from another library, or a module, function or class of the tree."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from avgfix.analysis import torch_names
from avgfix.analysis.module import Definition, Function, Module, attribute_read, bound_name, last_name, text_of
from avgfix.analysis.project import Project
from avgfix.errors import FileError

_MAX_DEPTH = 60


class Place(NamedTuple):
    module: Module
    node: ast.AST


@dataclass(frozen=True)
class External:
    """Something outside the tree, by dotted name."""

    name: str


@dataclass(frozen=True)
class Namespace:
    """A module or package of the tree."""

    location: str


@dataclass(frozen=True)
class Defined:
    """A function or class of the tree. A bound function has been given its first argument."""

    place: Place
    bound: bool = False


@dataclass(frozen=True)
class Instance:
    """An instance of a class of the tree."""

    place: Place


class Vague(Enum):
    UNKNOWN = "could be anything"
    OPEN = "the other values are all that the tree supplies, but its users could supply more"


Value = External | Namespace | Defined | Instance | Vague
Values = frozenset[Value]
UNKNOWN: Values = frozenset({Vague.UNKNOWN})
NOTHING: Values = frozenset()


def _union(groups: Iterable[Values]) -> Values:
    return NOTHING.union(*groups)


def _only(value: Value) -> Values:
    return frozenset({value})


def _handed_on(values: Values) -> Values:
    """Leave out `fully_shard`, which FSDP002 deals with at the place where it is handed on."""
    return frozenset(
        Vague.UNKNOWN if isinstance(value, External) and torch_names.is_sharder(value.name) else value
        for value in values
    )


def external_names(values: Values) -> set[str]:
    return {value.name for value in values if isinstance(value, External)}


def class_of(module: Module, function: ast.AST) -> Place | None:
    """Return the class of a method."""
    scope = module.scope(function)
    return Place(module, scope) if isinstance(scope, ast.ClassDef) and isinstance(function, Definition) else None


def decorated(function: ast.AST, *names: str) -> bool:
    return any(last_name(decorator) in names for decorator in getattr(function, "decorator_list", ()))


def default_of(arguments: ast.arguments, parameter: ast.AST) -> ast.expr | None:
    positional = reversed([*arguments.posonlyargs, *arguments.args])
    pairs = [
        *zip(positional, reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return next((default for candidate, default in pairs if candidate is parameter), None)


def assigned_to(module: Module, target: ast.AST) -> ast.expr | None:
    """Return the expression that is plainly assigned to a target, also in `a, b = x, y`."""
    parent = module.parent[target]
    if isinstance(parent, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
        return parent.value
    if isinstance(parent, (ast.Tuple, ast.List)):
        whole = assigned_to(module, parent)
        if isinstance(whole, (ast.Tuple, ast.List)) and len(whole.elts) == len(parent.elts):
            starred = any(isinstance(element, ast.Starred) for element in (*whole.elts, *parent.elts))
            return None if starred else whole.elts[parent.elts.index(target)]  # type: ignore[arg-type]
    return None


class Resolver:
    """Works backwards from an expression. The constant None counts as no value, since it cannot be called."""

    def __init__(self, project: Project, arguments: Callable[[Place], list[Place] | None] | None = None) -> None:
        """`arguments` lists what callers pass for a parameter. It searches the tree, so most questions do without."""
        self.project, self._arguments = project, arguments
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
                return _only(External(f"builtins.{node.id}"))
            return _union(self._bound_value(module, binding, node.id) for binding in bindings)
        if read := attribute_read(node):
            members = [self.member(value, read[1]) for value in self.values(module, read[0])]
            defaults = node.args[2:] if isinstance(node, ast.Call) else []
            return _union([*members, *(self.values(module, default) for default in defaults)])
        if isinstance(node, ast.Call):
            return _union(self._result(module, node, callee) for callee in self.values(module, node.func))
        if isinstance(node, ast.IfExp):
            return self.values(module, node.body) | self.values(module, node.orelse)
        if isinstance(node, ast.BoolOp):
            return _union(self.values(module, option) for option in node.values)
        if isinstance(node, (ast.NamedExpr, ast.Await)):
            return self.values(module, node.value)
        if isinstance(node, ast.Lambda):
            return _only(Defined(Place(module, node)))
        if isinstance(node, ast.Subscript) and "sys.modules" in self.names(module, node.value):
            return self._imported_by_name(module, node.slice)
        return NOTHING if isinstance(node, ast.Constant) and node.value is None else UNKNOWN

    def _imported_by_name(self, module: Module, node: ast.expr) -> Values:
        name = text_of(node)
        return _only(self._module_named(module, name)) if name and not name.startswith(".") else UNKNOWN

    def _result(self, module: Module, call: ast.Call, callee: Value) -> Values:
        if isinstance(callee, External) and call.args:
            if callee.name == "importlib.import_module":
                return self._imported_by_name(module, call.args[0])
            if callee.name == "typing.cast":
                return self.values(module, call.args[-1])
        if callee == External("builtins.super"):
            owner = next((node for node in module.ancestors(call) if isinstance(node, ast.ClassDef)), None)
            bases = self.lineage(Place(module, owner))[1:] if owner else []
            return frozenset(map(Instance, bases)) or UNKNOWN
        if not isinstance(callee, Defined):
            return _only(Vague.OPEN) if callee is Vague.OPEN else UNKNOWN
        home, definition = callee.place
        if isinstance(definition, ast.ClassDef):
            return _only(Instance(callee.place))
        return self._returned(home, definition)

    def _returned(self, module: Module, function: ast.AST) -> Values:
        def compute() -> Values:
            returns = [node for node in ast.walk(function) if isinstance(node, ast.Return)]
            results = [node.value for node in returns if node.value and module.scope(node) is function]
            if isinstance(function, ast.Lambda):
                results = [function.body]
            return _handed_on(_union(self.values(module, result) for result in results)) or UNKNOWN

        return self._remembered((function, "return"), compute)

    # Names and imports

    def bindings(self, module: Module, use: ast.Name) -> list[ast.AST]:
        scope = module.variable_scope(use)
        own = module.bindings_in(scope, use.id)
        return module.reaching(own + self._stars(module, use.id) if scope is module.tree else own, use)

    def exports(self, module: Module, name: str) -> list[ast.AST]:
        return module.reaching(module.bindings_in(module.tree, name) + self._stars(module, name), None)

    def _stars(self, module: Module, name: str) -> list[ast.AST]:
        return [star for star in module.bindings.get("*", ()) if self._star_brings(module, star, name)]

    def _star_brings(self, module: Module, star: ast.AST, name: str) -> bool:
        origin = self.import_source(module, star)
        if isinstance(origin, External):
            return torch_names.is_known(f"{origin.name}.{name}")
        exporter = self.module_of(origin)
        if not exporter or (star, name) in self._open:
            return False
        if (listed := self._listed_in_all(exporter)) is not None and name not in listed:
            return False
        if name.startswith("_") and name not in exporter.strings:
            return False
        self._open.add((star, name))
        found = bool(self.exports(exporter, name))
        self._open.remove((star, name))
        return found

    def _listed_in_all(self, module: Module) -> set[str | None] | None:
        """Return the names in `__all__`, if it is one plain list."""
        bindings = module.bindings_in(module.tree, "__all__")
        value = assigned_to(module, bindings[0]) if len(bindings) == 1 and "__all__" not in module.loads else None
        if not isinstance(value, (ast.List, ast.Tuple)):
            return None
        names = set(map(text_of, value.elts))
        return None if None in names else names

    def module_of(self, value: Value) -> Module | None:
        path = self.project.file_at(value.location) if isinstance(value, Namespace) else None
        try:
            return self.project.load(path) if path else None
        except FileError:
            return None

    def _namespace(self, location: str | None, dotted: str) -> External | Namespace:
        path = location and self.project.file_at(location)
        if self.project.is_helper_name(dotted) or (path and self.project.is_helper(path)):
            return External(torch_names.PLUGIN)
        return Namespace(location) if location and self.project.exists(location) else External(dotted)

    def _module_named(self, module: Module, dotted: str) -> External | Namespace:
        return self._namespace(self.project.locate(os.path.dirname(module.path), dotted), dotted)

    def import_source(self, module: Module, alias: ast.AST) -> External | Namespace:
        """Return the module that a `from` import reads."""
        statement = module.parent[alias]
        assert isinstance(statement, ast.ImportFrom)
        dotted = statement.module or ""
        if not statement.level:
            return self._module_named(module, dotted)
        location = os.path.normpath(os.path.join(module.path, *[os.pardir] * statement.level, *dotted.split(".")))
        return self._namespace(location, f".{dotted}")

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
                return _only(self._module_named(module, binding.name if binding.asname else bound_name(binding)))
            return self.member(self.import_source(module, binding), name if binding.name == "*" else binding.name)
        if isinstance(binding, Definition):
            return _only(Defined(Place(module, binding)))
        if isinstance(binding, ast.arg):
            return self._remembered(binding, lambda: self._parameter(module, binding))
        if isinstance(parent, ast.AnnAssign) and not parent.value:
            return self._annotated(module, parent.annotation) or UNKNOWN
        value = assigned_to(module, binding)
        return self.values(module, value) if value else UNKNOWN

    def _parameter(self, module: Module, parameter: ast.arg) -> Values:
        function = module.scope(parameter)
        assert isinstance(function, Function)
        owner = class_of(module, function)
        is_first = [*function.args.posonlyargs, *function.args.args][:1] == [parameter]
        if owner and is_first and not decorated(function, "staticmethod"):
            return _only(Defined(owner) if decorated(function, "classmethod") else Instance(owner))
        if parameter.annotation and (declared := self._annotated(module, parameter.annotation)):
            return declared
        default = default_of(function.args, parameter)
        passed = self._arguments(Place(module, parameter)) if self._arguments else None
        supplied = [*(passed or []), *([Place(module, default)] if default else [])]
        values = _handed_on(_union(self.values(*place) for place in supplied))
        return values | {Vague.UNKNOWN if passed is None else Vague.OPEN}

    def _annotated(self, module: Module, annotation: ast.expr) -> Values:
        """Return instances of the tree's classes that an annotation names."""
        if isinstance(annotation, ast.BinOp):
            return self._annotated(module, annotation.left) | self._annotated(module, annotation.right)
        if isinstance(annotation, ast.Subscript) and last_name(annotation.value) == "Optional":
            return self._annotated(module, annotation.slice)
        if name := text_of(annotation):
            named = _union(self._bound_value(module, binding, name) for binding in self.exports(module, name))
        else:
            named = self.values(module, annotation)
        return frozenset(Instance(place) for place in _classes(named))

    # Attributes

    def member(self, value: Value, name: str) -> Values:
        if isinstance(value, External):
            dotted = f"{value.name}.{name}"
            return _only(External(torch_names.PLUGIN if self.project.is_helper_name(dotted) else dotted))
        if isinstance(value, Vague):
            return _only(value)
        if isinstance(value, Namespace):
            return self._remembered((value, name), lambda: self._module_member(value, name)) or self._submodule(
                value, name
            )
        return self._remembered((value, name), lambda: self._class_member(value, name))

    def _submodule(self, namespace: Namespace, name: str) -> Values:
        found = self._namespace(os.path.join(namespace.location, name), f".{name}")
        return NOTHING if found == External(f".{name}") else _only(found)

    def _module_member(self, namespace: Namespace, name: str) -> Values:
        module = self.module_of(namespace)
        if module and (bindings := self.exports(module, name)):
            return _union(self._bound_value(module, binding, name) for binding in bindings)
        return self._submodule(namespace, name) or _only(External(f".{os.path.basename(namespace.location)}.{name}"))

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
                assigned = assigned_to(module, target)
                found.append(self.values(module, assigned) | {Vague.OPEN} if assigned else UNKNOWN)
        return _handed_on(_union(found)) if found else UNKNOWN

    def _class_attribute(self, receiver: Defined | Instance, binding: Place) -> Values:
        module, node = binding
        if decorated(node, "property", "cached_property"):
            return self._returned(module, node) | {Vague.OPEN}
        if isinstance(node, Function):
            is_bound = isinstance(receiver, Instance) and not decorated(node, "staticmethod")
            return _only(Defined(binding, is_bound or decorated(node, "classmethod")))
        values = self._bound_value(module, node, bound_name(node))
        return values if isinstance(node, ast.ClassDef) else values | {Vague.OPEN}


def _classes(values: Values) -> list[Place]:
    places = [value.place for value in values if isinstance(value, Defined)]
    classes = [
        (module.path, node.lineno, Place(module, node)) for module, node in places if isinstance(node, ast.ClassDef)
    ]
    return [place for *_, place in sorted(classes, key=lambda entry: entry[:2])]
