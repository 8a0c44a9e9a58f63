"""The averages that a device's coalescing block defers, where a helper would not know it and would divide too early.

A helper sees only a `_coalescing_manager` on its own group. But such a block can also be opened with
`_start_coalescing`, and on a device it defers the calls of every group.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from avgfix.analysis.rules.deferred_calls import deferred_calls, spelled_argument
from avgfix.analysis.rules.op_values import possible_ops
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import arguments_of
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name
from avgfix.analysis.torch_api import names
from avgfix.analysis.torch_api.table import Collective
from avgfix.tree.stamp import PLUGIN

MESSAGE = "this average is deferred by a coalescing block that the helpers cannot see, so they would get it wrong"
ADVICE = "use SUM and divide after the block, or open the block with `_coalescing_manager` on this call's own group"

_ALL_REDUCE_AVG = Collective("all_reduce_avg", op_position=0, helper="")  # its group comes right after its tensor


def is_hidden(scan: Scan, call: ast.Call, collective: Collective) -> bool:
    group = _group_of(call, collective)
    return any(group not in deferred.groups for deferred in scan.shared(deferred_calls).get(call, ()))


def hidden_helpers(scan: Scan) -> Iterator[Place]:
    """Yield such calls that have been rewritten already."""
    for module, call, _ in (blocks[0] for blocks in scan.shared(deferred_calls).values()):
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
    return spelled_argument(call, collective.op_position + (2 if has_a_scatter_dim else 1), "group")
