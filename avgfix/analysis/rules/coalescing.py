"""`_coalescing_manager` blocks, which defer their collectives and send the first one's op for all of them."""

from __future__ import annotations

import ast
import re

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument, arguments_of
from avgfix.analysis.semantic.values import Defined
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, attribute_read, calls_in, last_name, root_of
from avgfix.analysis.torch_api import names

_REDUCES = re.compile("|".join(names.TELLING_COLLECTIVES))


def shares_one_op(scan: Scan, module: Module, op: Argument) -> bool:
    """Tell whether all the collectives in each such block around a call spell their op alike. True if there is none."""
    for outer in module.ancestors(op.call):
        if isinstance(outer, Function):
            break
        if isinstance(outer, ast.With) and _coalesces(scan, module, outer):
            spelled = _ops_in(scan, module, outer)
            if len(spelled) > 1 or None in spelled:
                return False
    return True


def _ops_in(scan: Scan, module: Module, block: ast.With) -> set[str | None]:
    if (block, "ops") not in module.memo:
        module.memo[block, "ops"] = {op for call in calls_in(*block.body) for op in _ops(scan, module, block, call)}
    spelled: set[str | None] = module.memo[block, "ops"]
    return spelled


def _coalesces(scan: Scan, module: Module, block: ast.With) -> bool:
    managers = [item.context_expr for item in block.items]
    managers += [call for call in module.calls_of("enter_context") if block in module.ancestors(call)]
    for manager in managers:  # it grows, as variables are traced to what they were assigned
        if isinstance(manager, ast.Name):
            values = scan.resolver.assigned(module, manager).values()
            managers += [value for value in values if value and value not in managers]
    callees = (name for call in calls_in(*managers) for name in scan.resolver.names(module, call.func))
    return any(name.endswith("._coalescing_manager") for name in callees)


def _ops(scan: Scan, module: Module, block: ast.With, call: ast.Call) -> set[str | None]:
    """Return the spelling of the op that a call adds to a block, if it adds one. None means that it cannot be told."""
    callees = scan.resolver.names(module, call.func)
    for callee in callees:
        if collective := names.collective(callee) or names.collective_behind(callee):
            given = [argument for argument in arguments_of(call) if names.may_be_the_op(argument, collective)]
            return {_spelled(scan, module, block, given[0]) if given else "SUM"}
    if any(names.is_helper(callee) and callee.endswith(".all_reduce_avg") for callee in callees):
        return {"AVG"}
    calls = [call]
    for value in scan.resolver.values(module, call.func):
        if isinstance(value, Defined):
            calls += calls_in(value.place.node)
    if any(_REDUCES.search(last_name(node)) for node in calls):
        return {None}
    return set()


def _spelled(scan: Scan, module: Module, block: ast.With, op: Argument) -> str | None:
    if attribute_read(op.node) and scan.resolver.is_surely(module, op.node, names.is_avg):
        return "AVG"
    root = root_of(op.node)
    if not op.is_placed or not isinstance(root, ast.Name):
        return None
    # A loop over ops, or two assignments one after the other, gives one spelling several values.
    inside = [node for node in module.bindings.get(root.id, ()) if block in module.ancestors(node)]
    blocks = [module.block(module.statement(node))[0] for node in inside]
    is_steady = all(map(module.assigned_to, inside)) and len(set(blocks)) == len(blocks)
    reaching = sorted(getattr(node, "lineno", 0) for node in scan.resolver.bindings(module, root))
    return f"{ast.unparse(op.node)} as set at {reaching}" if is_steady else None
