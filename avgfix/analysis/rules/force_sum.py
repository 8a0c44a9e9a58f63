"""Whether force-sum is already set on the module that a `fully_shard` call shards."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum

from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name, text_of
from avgfix.analysis.torch_api.names import FORCE_SUM, PLUGIN


class Setting(Enum):
    ON = "set"
    ABSENT = "not set on every path"
    DOUBTFUL = "set later to something that may be false, which would undo a fix"


def is_repeatable(node: ast.AST) -> bool:
    """Tell whether evaluating an expression again gives the same modules, and does nothing else."""
    if isinstance(node, (ast.List, ast.Tuple)):
        return all(map(is_repeatable, node.elts))
    if isinstance(node, ast.Subscript):
        return is_repeatable(node.value) and is_repeatable(node.slice)
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.operand, ast.Constant)
    return is_repeatable(node.value) if isinstance(node, ast.Attribute) else isinstance(node, (ast.Name, ast.Constant))


def names_for_module(module: Module, call: ast.Call) -> list[ast.expr]:
    """List expressions for the sharded module that hold just after the call, if the call is a whole statement."""
    statement = module.parent[call]
    if isinstance(statement, ast.Call) and last_name(statement) == "cast" and statement.args[1:] == [call]:
        statement = module.parent[statement]
    if not isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign)):
        return []
    targets = getattr(statement, "targets", [statement.target] if isinstance(statement, ast.AnnAssign) else [])
    arguments = call.args[:1] or [keyword.value for keyword in call.keywords if keyword.arg == "module"]
    candidates = [node for node in (*targets, *arguments) if is_repeatable(node)]
    return [node for node in candidates if not any(_changes(target, node) for target in targets if target is not node)]


def _changes(target: ast.AST, expression: ast.expr) -> bool:
    """Tell whether assigning to a target can change what an expression refers to."""
    parts = {ast.unparse(part) for part in ast.walk(expression) if isinstance(part, ast.expr)}
    stores = [node for node in ast.walk(target) if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))]
    return any(ast.unparse(store) in parts for store in stores)


def setting_after(resolver: Resolver, module: Module, call: ast.Call) -> Setting:
    parent = module.parent[call]
    if isinstance(parent, ast.Call) and _is_helper(resolver, module, parent):
        return Setting.ON
    if isinstance(parent, ast.Attribute) and parent.attr == FORCE_SUM and (chained := module.call_of(parent)):
        return Setting.ON if _passes_true(chained) else Setting.DOUBTFUL
    names = names_for_module(module, call)
    flagged: set[str] = set()
    is_on, is_certain = False, True
    for statement in _statements_after(module, module.statement(call)):
        spellings = {ast.unparse(name) for name in names}
        for node in ast.walk(statement):
            if isinstance(node, ast.Call) and _receiver(node) in spellings and not _passes_true(node):
                return Setting.DOUBTFUL
        setter = _unconditional_call(statement)
        if setter and is_certain:
            if _is_helper(resolver, module, setter):
                flagged |= set(map(ast.unparse, _argument_values(setter)))
            elif receiver := _receiver(setter):
                flagged.add(receiver)
            is_on |= any(_is_flagged(name, flagged) for name in names)
        is_certain &= not any(map(_can_leave, ast.walk(statement)))
        names = [name for name in names if not _changes(statement, name)]
        if not names:
            break
    return Setting.ON if is_on else Setting.ABSENT


def _statements_after(module: Module, statement: ast.stmt) -> Iterator[ast.stmt]:
    yield from module.following(statement)
    if isinstance(parent := module.parent[statement], ast.With):
        yield from _statements_after(module, parent)


def _is_helper(resolver: Resolver, module: Module, call: ast.Call) -> bool:
    return resolver.is_surely(module, call.func, f"{PLUGIN}.{FORCE_SUM}".__eq__)


def _receiver(call: ast.Call) -> str | None:
    """Spell the `m` of a call of torch's own `m.set_force_sum_reduction_for_comms`."""
    method = call.func
    return ast.unparse(method.value) if isinstance(method, ast.Attribute) and method.attr == FORCE_SUM else None


def _argument_values(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _passes_true(call: ast.Call) -> bool:
    values = _argument_values(call)
    return len(values) == 1 and isinstance(values[0], ast.Constant) and values[0].value is True


def _unconditional_call(statement: ast.stmt) -> ast.Call | None:
    """Return the call that a statement makes, also under a test that torch is new enough to have the method."""
    if isinstance(statement, ast.If) and isinstance(test := statement.test, ast.Call) and last_name(test) == "hasattr":
        return _unconditional_call(statement.body[0]) if text_of((test.args or [test])[-1]) == FORCE_SUM else None
    value = statement.value if isinstance(statement, (ast.Expr, ast.Return, ast.Assign)) else None
    return value if isinstance(value, ast.Call) else None


def _is_flagged(name: ast.expr, flagged: set[str]) -> bool:
    members = name.elts if isinstance(name, (ast.List, ast.Tuple)) else []
    return ast.unparse(name) in flagged or (bool(members) and all(ast.unparse(item) in flagged for item in members))


def _can_leave(node: ast.AST) -> bool:
    """Tell whether gradients could be reduced before the next statement runs."""
    is_jump = isinstance(node, (ast.Return, ast.Break, ast.Continue, ast.Yield, ast.YieldFrom))
    return is_jump or (isinstance(node, ast.Call) and last_name(node) == "backward")
