"""Finds each call that runs while a device's coalescing block is open, across the functions of the tree."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import arguments_of, parameters_for
from avgfix.analysis.semantic.references import TooCommonError
from avgfix.analysis.semantic.values import Defined, Place, class_of, in_order
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Comprehension, Function, base_of, calls_in, decorated, last_name
from avgfix.analysis.syntax.source import span_of
from avgfix.analysis.torch_api import triggers

_START = "_start_coalescing"
_END = "_end_coalescing"
_DEFAULT_GROUP = "None"


class InBlock(NamedTuple):
    """A call that opens a block, or runs inside one."""

    module: Module
    call: ast.Call
    groups: frozenset[str]  # the spellings, at this call, of the group on which a helper would see the block


class Blocks(NamedTuple):
    inside: list[InBlock]  # the calls that are written in one
    unfollowed: list[Place]  # the calls that leave one open for callers that are too many to find


def deferred_calls(scan: Scan) -> dict[ast.Call, list[InBlock]]:
    pending = list(scan.shared(blocks).inside)
    found: dict[ast.Call, list[InBlock]] = {}
    while pending:
        deferred = pending.pop()
        if deferred not in found.setdefault(deferred.call, []):
            found[deferred.call].append(deferred)
            pending += _in_its_callees(scan, deferred)
    return found


def spelled_argument(call: ast.Call, position: int, keyword: str) -> str:
    return _spelled(next((item.node for item in arguments_of(call) if item.may_be(position, keyword)), None))


def _spelled(node: ast.expr | None) -> str:
    return _DEFAULT_GROUP if node is None or last_name(node) == "WORLD" else ast.unparse(node)


def blocks(scan: Scan) -> Blocks:
    """A function that returns or yields with a block open is an opener itself, so its calls are followed too."""
    found = Blocks([], [])
    openers = list(_openers_of_torch(scan))
    followed = set()
    while openers:
        opener = openers.pop()
        function = _function_around(opener.module, opener.call)
        inside, is_left_open = _extent(scan, opener, function)
        found.inside.extend(inside)
        if is_left_open and isinstance(function, ast.FunctionDef) and (function, opener.groups) not in followed:
            followed.add((function, opener.groups))
            try:
                openers += _at_its_callers(scan, opener, function)
            except TooCommonError:
                found.unfollowed.append(Place(opener.module, opener.call))
    return found


def _openers_of_torch(scan: Scan) -> Iterator[InBlock]:
    for module in scan.modules(triggers.COALESCING):
        for start in module.calls_of(_START):
            yield InBlock(module, start, frozenset())
        for manager in module.calls_of("_coalescing_manager"):
            if spelled_argument(manager, 1, "device") != "None":  # without one, it only queues its own group's calls
                yield InBlock(module, manager, frozenset([spelled_argument(manager, 0, "group")]))


# ---- How far a block reaches in the function that opens it ----


def _extent(scan: Scan, opener: InBlock, function: ast.AST) -> tuple[list[InBlock], bool]:
    """Return the calls in the block, and whether the function's caller can run while it is open."""
    if statements := _withs_that_enter(opener.module, opener.call):
        return _after(opener, calls_in(*statements)), _yields(*statements)
    calls = calls_in(function)
    if function is opener.module.tree:  # what follows there is mostly functions that have nothing to do with the block
        calls = [call for call in calls if _function_around(opener.module, call) is function]
    inside = _up_to_the_end(scan, opener, _after(opener, calls))
    if inside is None:
        return _after(opener, calls), True
    return inside, _yields(function)


def _withs_that_enter(module: Module, node: ast.expr) -> list[ast.stmt]:
    """List the `with` statements that enter a context manager. There are none if it may go anywhere else."""
    statement = module.statement(node)
    if any(isinstance(outer, ast.withitem) for outer in module.ancestors(node)):
        return [statement]
    match statement:
        case ast.Assign([ast.Name(name) as target]) if isinstance(node, ast.Call):
            entered = [_withs_that_enter(module, read) for read in module.loads_in(module.owner(target), name)]
            return [item for items in entered for item in items] if all(entered) else []
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(stack), "enter_context"))):
            return [outer for outer in module.ancestors(node) if isinstance(outer, ast.With) and _binds(outer, stack)]
    return []


def _binds(statement: ast.With, name: str) -> bool:
    return any(item.optional_vars and last_name(item.optional_vars) == name for item in statement.items)


def _up_to_the_end(scan: Scan, opener: InBlock, later: list[InBlock]) -> list[InBlock] | None:
    """Cut the later calls off where the block has ended in every branch. Return None if none of them ends it."""
    inside = None
    for index, item in enumerate(later):
        if inside is not None and last_name(item.call) in (_START, last_name(opener.call)):
            break  # another block begins
        inner = [item] if last_name(item.call) == _END else _in_order(_in_its_callees(scan, item))
        called = [last_name(call) for _, call, _ in inner]
        if _END in called and _START not in called:
            inside = later[:index] + inner[: called.index(_END)]
    return inside


def _after(opener: InBlock, calls: list[ast.Call]) -> list[InBlock]:
    opened_at = span_of(opener.call).end
    return _in_order(opener._replace(call=call) for call in calls if span_of(call).start >= opened_at)


def _in_order(items: Iterable[InBlock]) -> list[InBlock]:
    return sorted(items, key=lambda item: span_of(item.call).start)


def _yields(*roots: ast.AST) -> bool:
    return any(isinstance(node, ast.Yield | ast.YieldFrom) for root in roots for node in ast.walk(root))


def _function_around(module: Module, node: ast.AST) -> ast.AST:
    scope = module.scope(node)
    return _function_around(module, scope) if isinstance(scope, Comprehension) else scope


# ---- From one function to another ----


def _at_its_callers(scan: Scan, opener: InBlock, function: ast.FunctionDef) -> Iterator[InBlock]:
    is_bound = class_of(opener.module, function) is not None and not decorated(function, "staticmethod")
    for module, read in _reads_of(scan, opener.module, function):
        if call := module.call_of(read):
            groups = _spelled_alike_everywhere(opener.groups)
            for argument in arguments_of(call):
                parameters = parameters_for(argument, function.args, is_bound=is_bound)
                if any(parameter.arg in opener.groups for parameter in parameters):
                    groups.add(_spelled(argument.node))
            yield InBlock(module, call, frozenset(groups))


def _reads_of(scan: Scan, module: Module, function: ast.FunctionDef) -> Iterator[Place]:
    """Yield what may stand for a function. A class stands for its special methods, such as `__enter__`."""
    owner = class_of(module, function)
    if not owner or function.name.endswith("__"):
        yield from (place for place, _ in scan.references.readers(owner or Place(module, function)))
        return
    for reader, read in scan.references.exported(function.name, module):
        if not isinstance(read, ast.Name) and scan.references.verdicts(reader, base_of(read), owner):
            yield Place(reader, read)


def _in_its_callees(scan: Scan, outer: InBlock) -> Iterator[InBlock]:
    for callee in in_order(scan.resolver.values(outer.module, outer.call.func)):
        if not (isinstance(callee, Defined) and isinstance(function := callee.place.node, Function)):
            continue
        groups = _spelled_alike_everywhere(outer.groups)
        for argument in arguments_of(outer.call):
            if _spelled(argument.node) in outer.groups:
                groups.update(item.arg for item in parameters_for(argument, function.args, is_bound=callee.is_bound))
        for call in calls_in(function):
            yield InBlock(callee.place.module, call, frozenset(groups))


def _spelled_alike_everywhere(groups: frozenset[str]) -> set[str]:
    return {group for group in groups if group == _DEFAULT_GROUP or group.startswith("self.")}
