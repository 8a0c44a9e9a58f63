"""Whether force-sum is already set on the module that a `fully_shard` call shards."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import NamedTuple

from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name, stores_in, text_of
from avgfix.analysis.torch_api.names import SHARDERS, is_helper
from avgfix.analysis.torch_api.table import FORCE_SUM

_CANNOT_TRAIN = re.compile(r"_*(avgfix_)*set_\w+|print|hasattr|isinstance|len|cast|debug|info|warning")
_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom, ast.Await)


class State(Enum):
    ON = "set"
    ABSENT = "not set on every path"
    OFF = "set later to something that may be false, which would undo a fix"
    DELEGATED = "left to a function that has the helper's name, but is not the configured helper"


class Setting(NamedTuple):
    state: State
    setter: ast.Call | None = None


def names_for_module(module: Module, call: ast.Call) -> list[ast.expr]:
    """List expressions for the sharded module that hold just after the call, if the call is a whole statement."""
    statement = module.parent[call]
    if isinstance(statement, ast.Call) and last_name(statement) == "cast" and statement.args[1:] == [call]:
        statement = module.parent[statement]
    if not isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign)):
        return []
    targets = getattr(statement, "targets", [statement.target] if isinstance(statement, ast.AnnAssign) else [])
    arguments = call.args[:1] or [keyword.value for keyword in call.keywords if keyword.arg == "module"]
    stores = {store: ast.unparse(store) for store in stores_in(statement)}
    return [
        node
        for node in filter(_is_repeatable, (*targets, *arguments))
        if _parts(node).isdisjoint(text for store, text in stores.items() if store is not node)
    ]


def _is_repeatable(node: ast.AST) -> bool:
    if isinstance(node, (ast.List, ast.Tuple)):
        return all(map(_is_repeatable, node.elts))
    if isinstance(node, ast.Subscript):
        return _is_repeatable(node.value) and _is_repeatable(node.slice)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.operand, ast.Constant)
    return _is_repeatable(node.value) if isinstance(node, ast.Attribute) else isinstance(node, (ast.Name, ast.Constant))


def _parts(expression: ast.AST) -> set[str]:
    return {ast.unparse(part) for part in ast.walk(expression) if isinstance(part, ast.expr)}


def passes_true(call: ast.Call) -> bool:
    values = [*call.args, *(keyword.value for keyword in call.keywords)]
    return bool(values) and isinstance(values[-1], ast.Constant) and values[-1].value is True


def settings(resolver: Resolver, module: Module, calls: Iterable[ast.Call]) -> dict[ast.Call, Setting]:
    """Judge sharding calls, with one pass backwards over each block that holds any."""
    found: dict[ast.Call, Setting] = {}
    by_statement, blocks = defaultdict(list), {}
    for call in calls:
        parent = module.parent[call]
        if isinstance(parent, ast.Call) and (state := _as_helper(resolver, module, parent)):
            found[call] = Setting(state, parent)
        elif isinstance(parent, ast.Attribute) and parent.attr == FORCE_SUM and (chained := module.call_of(parent)):
            found[call] = Setting(State.ON if passes_true(chained) else State.OFF, chained)
        else:
            by_statement[statement := module.statement(call)].append(call)
            while isinstance(outer := module.parent[statement], ast.With):
                statement = outer
            blocks[module.block(statement)[0]] = module.block(statement)
    for block in blocks.values():
        future = _Future(resolver, module)
        for statement in reversed(list(_without_with(block))):
            found.update((call, future.of(names_for_module(module, call))) for call in by_statement.get(statement, ()))
            future.put_before(statement)
    return {call: found.get(call, Setting(State.ABSENT)) for call in calls}


def _without_with(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        yield from _without_with(statement.body) if isinstance(statement, ast.With) else [statement]


class _Future:
    """What the rest of a block does to each module, by the spelling that it has at this point."""

    def __init__(self, resolver: Resolver, module: Module) -> None:
        self.resolver, self.module = resolver, module
        self._on: dict[str, Setting] = {}
        self._off: dict[str, Setting] = {}
        self._spellings_with: defaultdict[str, set[str]] = defaultdict(set)

    def of(self, names: list[ast.expr]) -> Setting:
        groups = [[name] for name in names] + [name.elts for name in names if isinstance(name, ast.List | ast.Tuple)]
        spelled = [list(map(ast.unparse, group)) for group in groups if group]
        offs = (self._off[text] for texts in spelled for text in texts if text in self._off)
        ons = (self._on[texts[0]] for texts in spelled if all(text in self._on for text in texts))
        return next(offs, None) or next(ons, Setting(State.ABSENT))

    def put_before(self, statement: ast.stmt) -> None:
        for store in stores_in(statement) if self._spellings_with else ():
            for spelling in self._spellings_with.pop(ast.unparse(store), ()):
                self._on.pop(spelling, None)
                self._off.pop(spelling, None)
        if self._on and self._may_train(statement):
            self._on.clear()
        sure = _unconditional_call(statement)
        for call in (node for node in ast.walk(statement) if isinstance(node, ast.Call)):
            if state := _as_helper(self.resolver, self.module, call):
                for target in (*call.args, *(keyword.value for keyword in call.keywords)) if call is sure else ():
                    self._note(self._on, target, Setting(state, call))
            elif isinstance(method := call.func, ast.Attribute) and method.attr == FORCE_SUM:
                if not passes_true(call):
                    self._note(self._off, method.value, Setting(State.OFF, call))
                elif call is sure:
                    self._note(self._on, method.value, Setting(State.ON, call))

    def _note(self, table: dict[str, Setting], target: ast.expr, setting: Setting) -> None:
        if _is_repeatable(target):
            table[spelling := ast.unparse(target)] = setting
            for part in _parts(target):
                self._spellings_with[part].add(spelling)

    def _may_train(self, statement: ast.stmt) -> bool:
        """Tell whether gradients could be reduced before the next statement runs."""
        pending: list[ast.AST] = [statement]
        while pending:
            node = pending.pop()
            name = last_name(node) if isinstance(node, ast.Call) else None
            if name not in SHARDERS:
                if isinstance(node, _JUMPS) or (name is not None and not _CANNOT_TRAIN.fullmatch(name)):
                    return True
                pending += ast.iter_child_nodes(node)
        return False


def _as_helper(resolver: Resolver, module: Module, call: ast.Call) -> State | None:
    if not last_name(call).endswith(FORCE_SUM) and not (
        isinstance(call.func, ast.Name) and FORCE_SUM in module.source.text
    ):
        return None
    if resolver.is_surely(module, call.func, lambda name: is_helper(name) and name.endswith(FORCE_SUM)):
        return State.ON
    return State.DELEGATED if is_imported_as(resolver, module, call.func, FORCE_SUM) else None


def is_imported_as(resolver: Resolver, module: Module, callee: ast.expr, helper: str) -> bool:
    bindings = resolver.bindings(module, callee) if isinstance(callee, ast.Name) else []
    return bool(bindings) and all(isinstance(node, ast.alias) and node.name == helper for node in bindings)


def _unconditional_call(statement: ast.stmt) -> ast.Call | None:
    """Return the call that a statement makes, also under a test that torch is new enough to have the method."""
    if isinstance(statement, ast.If) and isinstance(test := statement.test, ast.Call) and last_name(test) == "hasattr":
        return _unconditional_call(statement.body[0]) if text_of((test.args or [test])[-1]) == FORCE_SUM else None
    value = statement.value if isinstance(statement, (ast.Expr, ast.Return, ast.Assign)) else None
    return value if isinstance(value, ast.Call) else None
