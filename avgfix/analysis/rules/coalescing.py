"""`_coalescing_manager` blocks, which defer their collectives and send the first one's op for all of them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import takewhile

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument, arguments_of
from avgfix.analysis.semantic.values import Defined
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, attribute_read, last_name, root_of
from avgfix.analysis.torch_api import names

_REDUCES = re.compile(r"all_reduce|reduce_scatter")


def shares_one_op(scan: Scan, module: Module, op: Argument) -> bool:
    """Tell whether all the collectives in each such block around a call spell their op alike. True if there is none."""
    around = takewhile(lambda node: not isinstance(node, Function), module.ancestors(op.call))
    for block in (node for node in around if isinstance(node, ast.With) and _coalesces(scan, module, node)):
        if (spelled := module.memo.get((block, "ops"))) is None:
            calls = (node for statement in block.body for node in ast.walk(statement) if isinstance(node, ast.Call))
            module.memo[block, "ops"] = spelled = {text for call in calls for text in _ops(scan, module, block, call)}
        if len(spelled) > 1 or None in spelled:
            return False
    return True


def _coalesces(scan: Scan, module: Module, block: ast.With) -> bool:
    managers = [item.context_expr for item in block.items]
    managers += [call for call in module.calls_of("enter_context") if block in module.ancestors(call)]
    for manager in managers:  # grows, as variables are traced to what they were assigned
        if isinstance(manager, ast.Name):
            values = map(module.assigned_to, scan.resolver.bindings(module, manager))
            managers += [value for value in values if value and value not in managers]
    callees = (node.func for manager in managers for node in ast.walk(manager) if isinstance(node, ast.Call))
    return any(
        name.endswith("._coalescing_manager") for callee in callees for name in scan.resolver.names(module, callee)
    )


def _ops(scan: Scan, module: Module, block: ast.With, call: ast.Call) -> Iterator[str | None]:
    """Yield the spelling of the op that a call adds to a block, or None if that cannot be told."""
    callees = [
        name.replace("avgfix.plugin.safe_", "torch.distributed.") for name in scan.resolver.names(module, call.func)
    ]
    if collective := next(filter(None, map(names.collective, callees)), None):
        given = [item for item in arguments_of(call) if collective.takes_as_op(item)]
        yield _spelled(scan, module, block, given[0]) if given else "SUM"
    elif any(names.is_helper(name) and name.endswith(".all_reduce_avg") for name in callees):
        yield "AVG"
    else:
        functions = (
            value.place.node for value in scan.resolver.values(module, call.func) if isinstance(value, Defined)
        )
        inner = (node for function in functions for node in ast.walk(function) if isinstance(node, ast.Call))
        if any(_REDUCES.search(last_name(node)) for node in (call, *inner)):
            yield None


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
