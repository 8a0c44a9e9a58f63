"""Works backwards from an expression to the values that it can have, without searching the tree.

The answer is never short: wherever a value could come from a place that was not read, it includes Unknown.
"""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Callable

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
    Unknown,
    Value,
    Values,
    class_of,
    classes_in,
    external_names,
    only,
    union,
)
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Definition, Function, attribute_read, bound_name, decorated, last_name, text_of
from avgfix.tree.layout import is_foreign
from avgfix.tree.stamp import PLUGIN, helper_names, names_the_plugin

_MAX_DEPTH = 60
# Any other library function may hand back an object of the tree's.
_MAKES_ITS_OWN = ("builtins.dict", "builtins.list", "logging.getLogger")


class Resolver(Names):
    """Says what an expression can stand for. The constant None counts as no value, since it cannot be called."""

    def __init__(self, project: Project, library_has: Callable[[str], bool]) -> None:
        super().__init__(project, library_has)
        self._open: set[object] = set()
        self._provisional: dict[object, Values] | None = None

    def values(self, module: Module, node: ast.AST) -> Values:
        return self._remembered(module, node, lambda: self._evaluate(module, node))

    def names(self, module: Module, node: ast.AST) -> set[str]:
        return external_names(self.values(module, node))

    def is_surely(self, module: Module, node: ast.AST, test: Callable[[str], object]) -> bool:
        values = self.values(module, node)
        return bool(values) and all(isinstance(value, External) and test(value.name) for value in values)

    def imports_the_helper(self, module: Module, binding: ast.AST, helper: str) -> bool:
        if not isinstance(binding, ast.alias) or not isinstance(module.parent[binding], ast.ImportFrom):
            return False
        if binding.name not in (helper, "*"):
            return False
        return self.member(self.import_source(module, binding), helper) == {External(f"{PLUGIN}.{helper}")}

    def definitions(self, module: Module, node: ast.AST) -> set[Place]:
        """Return the bindings that a name or a module's attribute reads, with the imports on the way."""
        if isinstance(node, ast.Name):
            return self.chase(module, self.bindings(module, node), node.id).links
        read = attribute_read(node)
        if not read:
            return set()
        base, name = read
        found = set()
        for value in self.values(module, base):
            if exporter := self.module_of(value):
                found |= self.chase(exporter, self.exports(exporter, name), name).links
        return found

    def _remembered(self, module: Module, key: object, compute: Callable[[], Values]) -> Values:
        """Answer each question once. An answer found inside a cycle may lack values, so it lasts for one query only."""
        for answers in (module.memo, self._provisional or {}):
            if key in answers:
                known: Values = answers[key]
                return known
        if key in self._open or len(self._open) > _MAX_DEPTH:
            self._provisional = self._provisional or {}
            return NOTHING if key in self._open else UNKNOWN
        self._open.add(key)
        values = compute()
        self._open.remove(key)
        if not self._open:
            self._provisional = None
        if self._provisional is None:
            module.memo[key] = values
        else:
            self._provisional[key] = values
        return values

    def _evaluate(self, module: Module, node: ast.AST) -> Values:
        if read := attribute_read(node):
            members = [self.member(value, read[1]) for value in self.values(module, read[0])]
            defaults = node.args[2:] if isinstance(node, ast.Call) else []
            return union([*members, *(self.values(module, default) for default in defaults)])
        match node:
            case ast.Name(name):
                bindings = self.bindings(module, node)
                return self._bound_values(module, bindings, name) if bindings else self._unbound(module, name)
            case ast.Call(function):
                return union(self._result(module, node, callee) for callee in self.values(module, function))
            case ast.IfExp(_, one, other):
                return self.values(module, one) | self.values(module, other)
            case ast.BoolOp(_, options):
                return union(self.values(module, option) for option in options)
            case ast.NamedExpr(_, value) | ast.Await(value):
                return self.values(module, value)
            case ast.Lambda():
                return only(Defined(Place(module, node)))
            case ast.Subscript(base, key) if "sys.modules" in self.names(module, base):
                return self._imported_by_name(module, key)
            case ast.JoinedStr():
                return only(External("builtins.str()"))
            case ast.Constant(None):
                return NOTHING
            case ast.Constant(constant):
                return only(External(f"builtins.{type(constant).__name__}()"))
            case ast.Dict() | ast.DictComp():
                return only(External("builtins.dict()"))
            case ast.List() | ast.ListComp():
                return only(External("builtins.list()"))
        return UNKNOWN

    def _unbound(self, module: Module, name: str) -> Values:
        if hasattr(builtins, name):
            return only(External(f"builtins.{name}"))
        if helper := self.lost_helper(module, name):  # so that its site is not fixed a second time
            return only(External(f"{PLUGIN}.{helper}"))
        sources = (self.import_source(module, star) for star in module.bindings.get("*", ()))
        return union(self.member(source, name) for source in sources if isinstance(source, External)) or UNKNOWN

    def _bound_values(self, module: Module, bindings: list[ast.AST], name: str) -> Values:
        ends = self.chase(module, bindings, name).ends
        return union(self._bound_value(*place, end_name) for place, end_name in ends) if ends else UNKNOWN

    def _bound_value(self, module: Module, binding: ast.AST, name: str) -> Values:
        if self.defines_a_helper(module, binding, name):
            return only(External(f"{PLUGIN}.{name}"))
        parent = module.parent[binding]
        if isinstance(binding, ast.alias):
            if isinstance(parent, ast.Import):
                return only(self.module_named(module, binding.name if binding.asname else name))
            source = self.import_source(module, binding)
            return self._submodule(source, name) if isinstance(source, Namespace) else self.member(source, name)
        if isinstance(binding, Definition):
            return only(Defined(Place(module, binding)))
        if isinstance(binding, ast.arg):
            return _parameter(module, binding)
        value = module.assigned_to(binding)
        return self.values(module, value) if value else UNKNOWN

    # Calls

    def _imported_by_name(self, module: Module, node: ast.expr) -> Values:
        name = text_of(node)
        return only(self.module_named(module, name)) if name and not name.startswith(".") else UNKNOWN

    def _result(self, module: Module, call: ast.Call, callee: Value) -> Values:
        match callee, call.args:
            case External("importlib.import_module"), [name, *_]:
                return self._imported_by_name(module, name)
            case External("builtins.__import__"), [ast.Constant(str(dotted)), *rest]:
                has_fromlist = len(rest) > 2 or any(keyword.arg == "fromlist" for keyword in call.keywords)
                return only(self.module_named(module, dotted if has_fromlist else dotted.partition(".")[0]))
            case External("typing.cast"), [_, value]:
                return self.values(module, value)
            case External("builtins.super"), _:
                owner = next((node for node in module.ancestors(call) if isinstance(node, ast.ClassDef)), None)
                return self._super(Place(module, owner)) if owner else UNKNOWN
            case External(name), _ if name in _MAKES_ITS_OWN or name.startswith(f"{PLUGIN}.with_"):
                return only(External(f"{name}()"))
            case Defined(place), _ if isinstance(place.node, ast.ClassDef):
                instance = only(Instance(place))
                return instance | UNKNOWN if self.class_bindings(place, "__new__") else instance
            case Defined(place), _ if not self.opaque_decorator(place):
                return self._returned(*place)
        return UNKNOWN

    def _super(self, owner: Place) -> Values:
        return frozenset(map(Instance, self._bases(owner))) or UNKNOWN

    def _returned(self, module: Module, function: ast.AST) -> Values:
        def compute() -> Values:
            exits = [node for node in ast.walk(function) if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom)]
            exits = [node for node in exits if module.scope(node) is function]
            if not all(isinstance(node, ast.Return) for node in exits):
                return UNKNOWN
            results = [function.body] if isinstance(function, ast.Lambda) else [node.value for node in exits]
            return union(self.values(module, result) for result in results if result) or UNKNOWN

        return self._remembered(module, (function, "return"), compute)

    def opaque_decorator(self, function: Place) -> ast.expr | None:
        """Return a decorator that may do more with a function's arguments and result than to pass them on."""
        for decorator in getattr(function.node, "decorator_list", ()):
            callee = decorator.func if isinstance(decorator, ast.Call) else decorator
            is_plain = self.is_surely(function.module, callee, self._is_transparent)
            if not is_plain and last_name(callee) not in ("setter", "deleter"):
                return callee
        return None

    def _is_transparent(self, decorator: str) -> bool:
        top = decorator.partition(".")[0]
        return (is_foreign(top) or top == "typing_extensions") and "singledispatch" not in decorator

    # Members

    def member(self, value: Value, name: str) -> Values:
        if isinstance(value, External):
            is_a_helper = value.name == self.project.helper and name in helper_names()
            dotted = f"{PLUGIN if is_a_helper else value.name}.{name}"
            return only(External(PLUGIN if names_the_plugin(dotted) else dotted))
        if isinstance(value, Namespace):
            module = self.module_of(value)
            bindings = self.exports(module, name) if module else []
            return self._bound_values(module, bindings, name) if module and bindings else self._submodule(value, name)
        if isinstance(value, Unknown) or not isinstance(value.place.node, ast.ClassDef):
            return UNKNOWN
        return self._remembered(value.place.module, (value, name), lambda: self._class_member(value, name))

    def _submodule(self, namespace: Namespace, name: str) -> Values:
        """Return what a package has under a name that none of its statements binds."""
        if name in helper_names() and self.project.is_own_helper(self.project.file_at(namespace.location) or ""):
            return only(External(f"{PLUGIN}.{name}"))  # it comes from `__getattr__`, or from a library's star
        found = self.namespace(os.path.join(namespace.location, name), f".{name}")
        return UNKNOWN if found == External(f".{name}") else only(found)

    def _bases(self, owner: Place) -> list[Place]:
        found = []
        for base in getattr(owner.node, "bases", ()):
            generic = base.value if isinstance(base, ast.Subscript) else base
            found += classes_in(self.values(owner.module, generic))
        return found

    def lineage(self, owner: Place) -> list[Place]:
        """List a class and those of its ancestors that are in the tree, nearest first."""
        return self._upwards(owner, goes_past=lambda place: True)

    def class_bindings(self, owner: Place, name: str) -> list[Place]:
        """List what a class's body binds to a name or, failing that, what each of its bases has."""
        classes = self._upwards(owner, goes_past=lambda place: not place.module.bindings_in(place.node, name))
        return [Place(module, binding) for module, node in classes for binding in module.bindings_in(node, name)]

    def _upwards(self, owner: Place, goes_past: Callable[[Place], bool]) -> list[Place]:
        """Visit each ancestor once."""
        found = [owner]
        seen = {owner}
        for place in found:  # it grows
            for base in self._bases(place) if goes_past(place) else ():
                if base not in seen:
                    seen.add(base)
                    found.append(base)
        return found

    def _class_member(self, value: Defined | Instance, name: str) -> Values:
        bindings = self.class_bindings(value.place, name)
        values = union(self.class_attribute(value, binding) for binding in bindings)
        is_method = bindings and all(isinstance(node, Definition) for _, node in bindings)
        return values if is_method else values | UNKNOWN

    def class_attribute(self, receiver: Defined | Instance, binding: Place) -> Values:
        module, node = binding
        if decorated(node, "property", "cached_property"):
            return self._returned(module, node)
        values = self._bound_values(module, [node], bound_name(node))
        takes_self = isinstance(receiver, Instance) and not decorated(node, "staticmethod")
        is_bound = takes_self or decorated(node, "classmethod")
        return frozenset(_as_method(value, is_bound) for value in values)


def _as_method(value: Value, is_bound: bool) -> Value:
    if isinstance(value, Defined) and isinstance(value.place.node, Function):
        return Defined(value.place, is_bound)
    return value


def _parameter(module: Module, parameter: ast.arg) -> Values:
    """Only `self` and `cls` are known. An annotation proves nothing, since any object with those methods will do."""
    function = module.scope(parameter)
    assert isinstance(function, Function)
    owner = class_of(module, function)
    is_first = [*function.args.posonlyargs, *function.args.args][:1] == [parameter]
    if not (owner and is_first) or decorated(function, "staticmethod"):
        return UNKNOWN
    return only(Defined(owner) if decorated(function, "classmethod") else Instance(owner))
