"""The calls that a device's coalescing block defers, where a helper would not know it and would divide too early.

A helper sees only a `_coalescing_manager` on its own group. But such a block can also be opened with
`_start_coalescing`, and on a device it defers the calls of every group.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from avgfix.analysis.rules.op_values import possible_ops
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import arguments_of, parameters_for
from avgfix.analysis.semantic.values import Defined, Place, class_of, in_order
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, bound_name, calls_in, last_name
from avgfix.analysis.syntax.source import span_of
from avgfix.analysis.torch_api import names, triggers
from avgfix.analysis.torch_api.table import Collective
from avgfix.tree.stamp import PLUGIN

MESSAGE = "this average is deferred by a coalescing block that the helpers cannot see, so they would get it wrong"
ADVICE = "use SUM and divide after the block, or open the block with `_coalescing_manager` on this call's own group"

_DEFAULT_GROUP = "None"
_ALL_REDUCE_AVG = Collective("all_reduce_avg", op_position=0, helper="")  # its group comes right after its tensor


class Deferred(NamedTuple):
    """A call inside a device's block, or in a function that is called from one."""

    module: Module
    call: ast.Call
    groups: frozenset[str]  # the spellings, at this call, of the group on which a helper would see the block


def is_hidden(scan: Scan, call: ast.Call, collective: Collective) -> bool:
    group = _group_of(call, collective)
    return any(group not in deferred.groups for deferred in scan.shared(_deferred_calls).get(call, ()))


def hidden_helpers(scan: Scan) -> Iterator[Place]:
    """Yield such calls that have been rewritten already."""
    for module, call, _ in (blocks[0] for blocks in scan.shared(_deferred_calls).values()):
        collective = _averaging_helper(scan, module, call)
        if collective and is_hidden(scan, call, collective):
            yield Place(module, call)


def _averaging_helper(scan: Scan, module: Module, call: ast.Call) -> Collective | None:
    for callee in sorted(scan.resolver.names(module, call.func)):
        if callee == f"{PLUGIN}.all_reduce_avg":
            return _ALL_REDUCE_AVG
        collective = names.collective_behind(callee)
        if callee == f"{PLUGIN}.with_safe_avg()":
            wrapped = call.func.args if isinstance(call.func, ast.Call) else []
            collective = names.FUNCTIONAL.get(last_name(wrapped[0]) if wrapped else "", names.FUNCTIONAL["all_reduce"])
        if collective and _may_average(scan, module, call, collective):
            return collective
    return None


def _may_average(scan: Scan, module: Module, call: ast.Call, collective: Collective) -> bool:
    for argument in arguments_of(call):
        if names.may_be_the_op(argument, collective) and possible_ops(scan, module, argument) & {"avg", None}:
            return True
    return False


def _group_of(call: ast.Call, collective: Collective) -> str:
    has_a_scatter_dim = collective.op_keyword == "reduceOp" and "scatter" in collective.name
    return _spelled(_argument(call, collective.op_position + (2 if has_a_scatter_dim else 1), "group"))


def _argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    return next((item.node for item in arguments_of(call) if item.may_be(position, keyword)), None)


def _spelled(node: ast.expr | None) -> str:
    return _DEFAULT_GROUP if node is None or last_name(node) == "WORLD" else ast.unparse(node)


def _deferred_calls(scan: Scan) -> dict[ast.Call, list[Deferred]]:
    pending: list[Deferred] = []
    for module in scan.modules(triggers.COALESCING):
        for start in module.calls_of("_start_coalescing"):
            pending += _after_a_start(scan, module, start, seen=set())
        for manager in module.calls_of("_coalescing_manager"):
            pending += _in_a_manager(module, manager)
    found: dict[ast.Call, list[Deferred]] = {}
    while pending:
        deferred = pending.pop()
        if deferred not in found.setdefault(deferred.call, []):
            found[deferred.call].append(deferred)
            pending += _in_its_callees(scan, deferred)
    return found


def _in_a_manager(module: Module, manager: ast.Call) -> list[Deferred]:
    """Without a device, the manager only queues the calls of its own group."""
    if _spelled(_argument(manager, 1, "device")) == "None":
        return []
    groups = frozenset([_spelled(_argument(manager, 0, "group"))])
    return [Deferred(module, call, groups) for call in _calls_after(module, manager)]


def _after_a_start(scan: Scan, module: Module, start: ast.Call, seen: set[ast.AST]) -> list[Deferred]:
    calls = _calls_after(module, start)
    ends = [index for index, call in enumerate(calls) if last_name(call) == "_end_coalescing"]
    restarts = [index for index, call in enumerate(calls) if last_name(call) == "_start_coalescing"]
    own_ends = [end for end in ends if not restarts or end < restarts[0]] or ends
    found = [_bare(module, call) for call in (calls[: own_ends[-1]] if ends else calls)]
    function = module.scope(start)
    is_left_open = not ends or any(isinstance(node, ast.Yield) for node in ast.walk(function))
    if is_left_open and isinstance(function, ast.FunctionDef) and function not in seen:
        seen.add(function)
        for caller, call in _calls_of(scan, module, function):
            found += _after_an_opener(scan, caller, call, seen)
    return found


def _after_an_opener(scan: Scan, module: Module, call: ast.Call, seen: set[ast.AST]) -> list[Deferred]:
    """`call` returns with a block open. A `with` ends that, and otherwise it may last beyond this function too."""
    if isinstance(module.parent[call], ast.withitem):
        return [_bare(module, inner) for inner in _calls_after(module, call)]
    calls = _calls_after(module, call)
    for index, later in enumerate(calls):
        if any(last_name(inner) == "_end_coalescing" for _, inner, _ in _in_its_callees(scan, _bare(module, later))):
            return [_bare(module, inner) for inner in calls[:index]]
    return _after_a_start(scan, module, call, seen)


def _bare(module: Module, call: ast.Call) -> Deferred:
    return Deferred(module, call, frozenset())


def _calls_of(scan: Scan, module: Module, function: ast.FunctionDef) -> Iterator[tuple[Module, ast.Call]]:
    owner = class_of(module, function)
    name = bound_name(owner.node) if owner and function.name.startswith("__") else function.name
    for reader, node in scan.references.spelled(name, module, is_exported=True):
        if call := reader.call_of(node):
            yield reader, call


def _calls_after(module: Module, opener: ast.Call) -> list[ast.Call]:
    """List, in order, the calls in the body of the `with` that a call opens, or else in the rest of its function."""
    if isinstance(module.parent[opener], ast.withitem):
        calls = calls_in(*getattr(module.statement(opener), "body", ()))
    else:
        scope = module.scope(opener)
        later = (call for call in calls_in(scope) if span_of(call).start >= span_of(opener).end)
        # At the top of a file, what follows is mostly functions that have nothing to do with the block.
        calls = [call for call in later if scope is not module.tree or module.scope(call) is scope]
    return sorted(calls, key=lambda call: span_of(call).start)


def _in_its_callees(scan: Scan, deferred: Deferred) -> Iterator[Deferred]:
    for callee in in_order(scan.resolver.values(deferred.module, deferred.call.func)):
        if not (isinstance(callee, Defined) and isinstance(function := callee.place.node, Function)):
            continue
        groups = {group for group in deferred.groups if group == _DEFAULT_GROUP or group.startswith("self.")}
        for argument in arguments_of(deferred.call):
            if _spelled(argument.node) in deferred.groups:
                groups.update(item.arg for item in parameters_for(argument, function.args, is_bound=callee.is_bound))
        for call in calls_in(function):
            yield Deferred(callee.place.module, call, frozenset(groups))
