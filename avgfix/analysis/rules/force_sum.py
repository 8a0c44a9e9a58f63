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
from avgfix.analysis.syntax.nodes import calls_in, last_name, stores_in, text_of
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
    """List the expressions that stand for the sharded module just after the call, if the call is a whole statement."""
    statement = module.parent[call]
    if isinstance(statement, ast.Call) and last_name(statement) == "cast" and statement.args[1:] == [call]:
        statement = module.parent[statement]
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign):
        targets = [statement.target]
    elif isinstance(statement, ast.Expr):
        targets = []
    else:
        return []
    arguments = call.args[:1] or [keyword.value for keyword in call.keywords if keyword.arg == "module"]
    found = []
    for node in filter(_is_repeatable, (*targets, *arguments)):
        overwritten = {ast.unparse(store) for store in stores_in(statement) if store is not node}
        if _parts(node).isdisjoint(overwritten):
            found.append(node)
    return found


def _is_repeatable(node: ast.AST) -> bool:
    if isinstance(node, (ast.List, ast.Tuple)):
        return all(map(_is_repeatable, node.elts))
    if isinstance(node, ast.Subscript):
        return _is_repeatable(node.value) and _is_repeatable(node.slice)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.operand, ast.Constant)
    if isinstance(node, ast.Attribute):
        return _is_repeatable(node.value)
    return isinstance(node, (ast.Name, ast.Constant))


def _parts(expression: ast.AST) -> set[str]:
    return {ast.unparse(part) for part in ast.walk(expression) if isinstance(part, ast.expr)}


def passes_true(call: ast.Call) -> bool:
    values = _argument_values(call)
    return bool(values) and isinstance(values[-1], ast.Constant) and values[-1].value is True


def _argument_values(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def settings(resolver: Resolver, module: Module, calls: Iterable[ast.Call]) -> dict[ast.Call, Setting]:
    """Judge sharding calls, with one pass backwards over each block that holds any."""
    found: dict[ast.Call, Setting] = {}
    by_statement = defaultdict(list)
    blocks = {}
    for call in calls:
        parent = module.parent[call]
        if isinstance(parent, ast.Call) and (state := _as_helper(resolver, module, parent)):
            found[call] = Setting(state, parent)
        elif isinstance(parent, ast.Attribute) and parent.attr == FORCE_SUM and (chained := module.call_of(parent)):
            found[call] = Setting(State.ON if passes_true(chained) else State.OFF, chained)
        else:
            statement = module.statement(call)
            by_statement[statement].append(call)
            while isinstance(outer := module.parent[statement], ast.With):
                statement = outer
            blocks[module.block(statement)[0]] = module.block(statement)
    for block in blocks.values():
        future = _Future(resolver, module)
        for statement in reversed(list(_without_with(block))):
            for call in by_statement.get(statement, ()):
                found[call] = future.of(names_for_module(module, call))
            future.put_before(statement)
    return {call: found.get(call, Setting(State.ABSENT)) for call in calls}


def _without_with(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in block:
        if isinstance(statement, ast.With):
            yield from _without_with(statement.body)
        else:
            yield statement


class _Future:
    """What the rest of a block does to each module, by the spelling that it has at this point."""

    def __init__(self, resolver: Resolver, module: Module) -> None:
        self.resolver = resolver
        self.module = module
        self._on: dict[str, Setting] = {}
        self._off: dict[str, Setting] = {}
        self._spellings_with: defaultdict[str, set[str]] = defaultdict(set)

    def of(self, names: list[ast.expr]) -> Setting:
        """Judge a module that has these names. A list counts if it is set as a whole, or if each member is."""
        groups = [[ast.unparse(name)] for name in names]
        for name in names:
            if isinstance(name, ast.List | ast.Tuple) and name.elts:
                groups.append([ast.unparse(member) for member in name.elts])
        for group in groups:
            for spelling in group:
                if spelling in self._off:
                    return self._off[spelling]
        for group in groups:
            if all(spelling in self._on for spelling in group):
                return self._on[group[0]]
        return Setting(State.ABSENT)

    def put_before(self, statement: ast.stmt) -> None:
        """Make a statement the first of the rest of the block."""
        if self._spellings_with:
            self._forget_what_is_assigned(statement)
        if self._on and self._may_train(statement):
            self._on.clear()
        sure_to_run = _unconditional_call(statement)
        for call in calls_in(statement):
            if state := _as_helper(self.resolver, self.module, call):
                if call is sure_to_run:
                    for target in _argument_values(call):
                        self._note(self._on, target, Setting(state, call))
            elif isinstance(call.func, ast.Attribute) and call.func.attr == FORCE_SUM:
                if not passes_true(call):
                    self._note(self._off, call.func.value, Setting(State.OFF, call))
                elif call is sure_to_run:
                    self._note(self._on, call.func.value, Setting(State.ON, call))

    def _forget_what_is_assigned(self, statement: ast.stmt) -> None:
        """Before an assignment, a spelling that holds its target means another module."""
        for store in stores_in(statement):
            for spelling in self._spellings_with.pop(ast.unparse(store), ()):
                self._on.pop(spelling, None)
                self._off.pop(spelling, None)

    def _note(self, table: dict[str, Setting], target: ast.expr, setting: Setting) -> None:
        if _is_repeatable(target):
            spelling = ast.unparse(target)
            table[spelling] = setting
            for part in _parts(target):
                self._spellings_with[part].add(spelling)

    def _may_train(self, statement: ast.stmt) -> bool:
        """Tell whether gradients could be reduced before the next statement runs."""
        pending: list[ast.AST] = [statement]
        while pending:
            node = pending.pop()
            if isinstance(node, _JUMPS):
                return True
            if isinstance(node, ast.Call):
                if last_name(node) in SHARDERS:
                    continue
                if not _CANNOT_TRAIN.fullmatch(last_name(node)):
                    return True
            pending += ast.iter_child_nodes(node)
        return False


def _as_helper(resolver: Resolver, module: Module, call: ast.Call) -> State | None:
    may_be_an_alias = isinstance(call.func, ast.Name) and FORCE_SUM in module.source.text
    if not (last_name(call).endswith(FORCE_SUM) or may_be_an_alias):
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
        if test.args and text_of(test.args[-1]) == FORCE_SUM:
            return _unconditional_call(statement.body[0])
        return None
    value = statement.value if isinstance(statement, (ast.Expr, ast.Return, ast.Assign)) else None
    return value if isinstance(value, ast.Call) else None
