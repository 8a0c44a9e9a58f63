"""Where the value turns up again once it is assigned, looped over or returned."""

from __future__ import annotations

import ast

from avgfix.analysis.semantic import autograd, tables
from avgfix.analysis.semantic.facts import ITERATED, Carry, Events, Fact, Held, Use, given_up, lost
from avgfix.analysis.semantic.references import References, TooCommonError
from avgfix.analysis.semantic.reflection import reflection_on_object, reflection_on_scope
from avgfix.analysis.semantic.values import Defined, External, Instance, Namespace, Place, class_of, in_order
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, bound_name, decorated, last_name, spelling

_KEEPS_ITEMS = ("list", "tuple", "set", "sorted", "reversed", "zip", "enumerate")
_READS_NO_ITEM = ("append", "add", "extend", "insert", "update", "remove", "clear", "index", "count")


def assign(references: References, module: Module, target: ast.expr, held: Held) -> Events:
    match target:
        case ast.Name():
            yield from read_variable(references, module, target, held)
        case ast.Attribute(receiver, name):
            yield from set_attribute(references, module, receiver, name, held)
        case ast.Tuple(parts) | ast.List(parts) if not held.table:
            yield Fact(Use.OPENED, module, module.assigned_to(target) or target, held, attribute=ITERATED)
        case ast.Tuple(parts) | ast.List(parts) if not tables.is_mapping(held):
            is_fixed = not any(isinstance(part, ast.Starred) for part in parts)
            own = tables.key_of(held) if is_fixed else None
            for index, part in enumerate(parts):
                if own in (None, index):
                    yield from assign(references, module, part, tables.taken_out(held).doubted(own is None))
        case _:
            yield lost(module, target, held, "is put into a container")


def read_variable(references: References, module: Module, binding: ast.AST, held: Held) -> Events:
    name = bound_name(binding)
    scope = module.owner(binding)
    try:
        for reader, is_sure in references.readers(Place(module, binding)):
            yield Carry(*reader, held.doubted(not is_sure))
        for place in reflection_on_scope(references, module, scope, name):
            yield lost(*place, held.doubted(), "may be read by reflection")
    except TooCommonError:
        yield given_up(module, binding, held, f"is known as `{name}`, a name that very many files use")
    if isinstance(scope, ast.ClassDef):
        yield from set_field(references, Place(module, binding), Place(module, scope), name, held)
        if any(last_name(base).endswith(("Enum", "NamedTuple")) for base in scope.bases):
            yield lost(module, binding, held, f"can be taken from `{scope.name}` without its name")


def set_attribute(references: References, module: Module, receiver: ast.expr, name: str, held: Held) -> Events:
    yield Fact(Use.STORED, module, receiver, held, attribute=name)
    if (readers := autograd.context_readers(references, module, receiver, name)) is not None:
        yield from (Carry(*reader, held) for reader in readers)
        return
    try:
        owners = references.origins(module, receiver)
    except TooCommonError:
        cause = f"is stored as `{name}` in an object that may come from very many places"
        yield given_up(module, receiver, held, cause)
        return
    if any(isinstance(owner, External) for owner in owners):
        yield lost(module, receiver, held, f"is stored as `{name}` in another library's object")
        return
    for owner in in_order(owners):
        exporter = references.resolver.module_of(owner)
        if exporter and (bindings := exporter.bindings_in(exporter.tree, name)):
            for binding in bindings:
                yield from read_variable(references, exporter, binding, held)
        elif isinstance(owner, Namespace):
            yield lost(module, receiver, held, f"is stored as `{name}` in a module that has no such variable")
        else:
            known = owner.place if isinstance(owner, Instance | Defined) else None
            yield from set_field(references, Place(module, receiver), known, name, held)


def set_field(references: References, store: Place, owner: Place | None, name: str, held: Held) -> Events:
    """Follow an attribute of a class's instances. An owner of None stands for an unknown object."""
    try:
        for reader, is_sure in references.attribute_readers(store.module, owner, name):
            yield Carry(*reader, held.doubted(not is_sure))
        is_method = isinstance(store.node, Function) and not decorated(store.node, "property", "cached_property")
        for place in reflection_on_object(references, store.module, owner, name, is_method=is_method):
            yield lost(*place, held.doubted(), "may be read by reflection")
    except TooCommonError:
        yield given_up(*store, held, f"is stored as `{name}`, a name that very many files use")


def give_back(references: References, module: Module, node: ast.AST, held: Held) -> Events:
    """Follow a `return` to the calls of its function."""
    function = module.scope(node)
    name = bound_name(function)
    if (name.startswith("__") and name.endswith("__")) or (name == "forward" and class_of(module, function)):
        yield lost(module, node, held, "is returned to callers that cannot be found")
        return
    if decorator := references.resolver.opaque_decorator(Place(module, function)):
        yield lost(module, node, held.doubted(), f"is returned through the decorator `{spelling(decorator)}`")
    assert isinstance(function, Function)
    for event in read_variable(references, module, function, held):
        if isinstance(event, Fact) or decorated(function, "property", "cached_property"):
            yield event
        elif call := event.module.call_of(event.node):
            yield event._replace(node=call)
        else:
            yield lost(*event, f"is what `{name}` returns, and that function is handed on")


def open_attribute(references: References, module: Module, read: ast.Attribute, held: Held) -> Events:
    """Follow an attribute of the value, or a method of a table that holds it."""
    call = module.call_of(read)
    name = read.attr
    if not held.table:
        yield Fact(Use.OPENED, module, read, held, attribute=name)
    elif call and name in ("get", "pop"):
        key = call.args[0] if call.args and tables.is_mapping(held) else None
        yield from tables.look_up(module, call, key, held)
    elif call and name == "items":
        index_in_pair = 0 if tables.is_key(held) else 1
        yield from _loop(references, module, call, tables.taken_out(held), [index_in_pair])
    elif call and name in ("keys", "values"):
        if tables.is_key(held) == (name == "keys"):
            yield from _loop(references, module, call, tables.taken_out(held), [])
    elif name not in _READS_NO_ITEM:
        yield lost(module, call or read, held, f"is in a table whose `{name}` is used")


def loop_over(references: References, module: Module, node: ast.AST, held: Held) -> Events:
    if not held.table:
        yield Fact(Use.OPENED, module, node, held, attribute=ITERATED)
    elif tables.is_key(held) or not tables.is_mapping(held):
        yield from _loop(references, module, node, tables.taken_out(held), [])


def is_loop_builtin(dotted: str) -> bool:
    return dotted.startswith("builtins.") and dotted.removeprefix("builtins.") in _KEEPS_ITEMS


def _loop(references: References, module: Module, node: ast.AST, item: Held, indices: list[int]) -> Events:
    """Assign an item to a loop's target. `indices` lead to it in the tuples of `items`, `zip` and `enumerate`."""
    parent = module.parent[node]
    while isinstance(parent, ast.Call) and references.resolver.is_surely(module, parent.func, is_loop_builtin):
        if last_name(parent) == "zip" and node in parent.args:  # megatron-core zips its ops with its gradients
            if any(isinstance(argument, ast.Starred) for argument in parent.args):
                break  # the position is not known
            indices = [parent.args.index(node), *indices]
        if last_name(parent) == "enumerate" and node in parent.args:
            indices = [1, *indices]
        node = parent
        parent = module.parent[node]
    target = _part_of(parent.target, indices) if isinstance(parent, ast.For | ast.comprehension) else None
    if target:
        yield from assign(references, module, target, item)
    else:
        yield lost(module, node, item, "is taken from a table in an unusual way")


def _part_of(target: ast.expr, indices: list[int]) -> ast.expr | None:
    """Go into a target such as `index, (key, value)`."""
    for index in indices:
        parts = getattr(target, "elts", [])
        if index >= len(parts) or any(isinstance(part, ast.Starred) for part in parts):
            return None
        target = parts[index]
    return target
