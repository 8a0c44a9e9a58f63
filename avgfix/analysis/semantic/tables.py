"""Literal tables that hold the value: tuples, lists, sets and dicts, also one written inside another."""

from __future__ import annotations

import ast

from avgfix.analysis.semantic.facts import Carry, Events, Fact, Held, Use, lost
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import constant_of, text_of


def put(module: Module, table: ast.AST, node: ast.AST, held: Held) -> Fact | Carry:
    """Carry the table in which a node stands."""
    is_unpacked = isinstance(table, ast.Dict) and node in table.values and not table.keys[table.values.index(node)]
    if is_unpacked or (held.table and held.table.node is not node):
        return lost(module, table, held, "is put into a table of tables")
    return Carry(module, table, Held(held.is_sure, Place(module, table), held.entry or node))


def is_mapping(held: Held) -> bool:
    return held.table is not None and isinstance(held.table.node, ast.Dict | ast.Call)  # the call is `dict(...)`


def is_key(held: Held) -> bool:
    return held.table is not None and _item(held) in getattr(held.table.node, "keys", ())


def key_of(held: Held) -> object:
    """Return the constant key, or the index in a tuple, of the value's item. A list's items can move."""
    assert held.table
    module, table = held.table
    item = _item(held)
    if isinstance(table, ast.Tuple) and not any(isinstance(element, ast.Starred) for element in table.elts):
        return table.elts.index(item)
    if isinstance(table, ast.Dict) and item in table.values:
        return constant_of(table.keys[table.values.index(item)])
    return getattr(module.parent[item], "arg", None)


def taken_out(held: Held) -> Held:
    """Return what the table's item holds: the value, or an inner table."""
    assert held.table
    item = _item(held)
    return Held(held.is_sure) if item is held.entry else held._replace(table=Place(held.table.module, item))


def look_up(module: Module, node: ast.AST, key: ast.AST | None, held: Held) -> Events:
    """Follow `node`, which reads `key` from an expression that holds the value."""
    if not held.table:
        yield Fact(Use.OPENED, module, node, held, attribute=text_of(key) if key else None)
    elif isinstance(key, ast.Slice):
        yield lost(module, node, held, "is in a table that is sliced")
    elif is_key(held):
        yield Fact(Use.TESTED, module, node, held)
    else:
        wanted = constant_of(key)
        own = key_of(held)
        if wanted is None or own is None or wanted == own:
            yield Carry(module, node, taken_out(held))


def _item(held: Held) -> ast.expr:
    """Return the table's own item that is, or holds, the value."""
    assert held.table and held.entry
    module, table = held.table
    path = [held.entry, *module.ancestors(held.entry)]
    return [node for node in path[: path.index(table)] if isinstance(node, ast.expr)][-1]
