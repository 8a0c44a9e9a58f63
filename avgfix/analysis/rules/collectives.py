"""The calls of torch's in-place collectives that AVG reaches, and whether a helper can take each one's place."""

from __future__ import annotations

import ast
from typing import NamedTuple

from avgfix.analysis.rules.averages import journeys
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.sources import Form
from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.semantic.values import External, Namespace
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, attribute_read, spelling
from avgfix.analysis.torch_api import names

USE_HELPERS = "use one of the plugin's helpers, or SUM and a division by the group's size"


class Obstacle(NamedTuple):
    message: str
    advice: str


class Sink(NamedTuple):
    module: Module
    argument: Argument
    collective: str
    is_written: bool  # the op is spelled as AVG right there, and is nothing else
    obstacle: Obstacle | None

    @property
    def helper(self) -> str:
        """The plugin's function with the same arguments."""
        return "safe_reduce_scatter_tensor" if self.collective == "_reduce_scatter_base" else f"safe_{self.collective}"


def sinks(scan: Scan) -> list[Sink]:
    found: dict[ast.Call, Sink] = {}
    for journey in scan.shared(journeys):
        for _, module, _, value, callee, argument in journey.sinks:
            collective = names.collective(callee or "")
            is_op = argument and collective and argument.may_be(collective.op_position, collective.op_keyword)
            if argument and collective and is_op and value.kind is Form.OP:
                is_written = (
                    argument.is_placed
                    and argument.callee is argument.call.func
                    and _is_avg(scan, module, argument.node)
                )
                if is_written or argument.call not in found:
                    candidates = {name.rpartition(".")[2] for name in scan.resolver.names(module, argument.callee)}
                    name = "reduce_scatter_tensor" if len(candidates) > 1 else collective.name
                    found[argument.call] = Sink(
                        module, argument, name, is_written, _obstacle(scan, module, argument, name)
                    )
    return list(found.values())


def _is_avg(scan: Scan, module: Module, node: ast.expr) -> bool:
    read = attribute_read(node)
    is_plain = read and read[1] == "AVG" and is_static(scan, module, node)
    return bool(is_plain) and scan.resolver.is_surely(module, node, names.is_avg)


def is_static(scan: Scan, module: Module, node: ast.expr) -> bool:
    """Tell whether an expression only reads a variable and modules' attributes, so that it can go without a trace."""
    while read := attribute_read(node):
        node = read[0]
        if not all(isinstance(value, External | Namespace) for value in scan.resolver.values(module, node)):
            return False
    return isinstance(node, ast.Name)


def _obstacle(scan: Scan, module: Module, argument: Argument, name: str) -> Obstacle | None:
    callee = argument.callee
    if _is_coalesced(scan, module, argument.call):
        message = "AVG is used in a `_coalescing_manager` block, which defers the collective and shares one op"
        return Obstacle(message, "use SUM for the whole block, and divide after it")
    if not _is_one_collective(scan, module, callee):
        message = f"AVG is passed to `{spelling(callee)}`, which is not sure to be one and the same torch collective"
        return Obstacle(message, USE_HELPERS)
    if isinstance(callee, ast.Name) and _is_monkeypatched(scan, module, name):
        message = f"this file replaces torch's `{name}`, so a helper here could end up calling itself"
        return Obstacle(message, "remove the monkeypatch")
    return None


def _is_one_collective(scan: Scan, module: Module, callee: ast.expr) -> bool:
    """A test of torch's version may choose between the names of one collective."""
    candidates = {name.rpartition(".")[2] for name in scan.resolver.names(module, callee)}
    is_one = len(candidates) == 1 or candidates <= names.FLAT_SCATTERS
    return is_one and scan.resolver.is_surely(module, callee, names.collective) and is_static(scan, module, callee)


def _is_monkeypatched(scan: Scan, module: Module, name: str) -> bool:
    owners = (dotted for base, _ in module.attribute_stores(name) for dotted in scan.resolver.names(module, base))
    return any(names.collective(f"{owner}.{name}") for owner in owners)


def _is_coalesced(scan: Scan, module: Module, call: ast.Call) -> bool:
    managers: list[ast.expr] = []
    for node in module.ancestors(call):
        if isinstance(node, Function):
            break
        if isinstance(node, ast.With):
            managers += [item.context_expr for item in node.items]
    for manager in managers:  # grows, as variables are traced to what they were assigned
        if isinstance(manager, ast.Name):
            values = map(module.assigned_to, scan.resolver.bindings(module, manager))
            managers += [value for value in values if value and value not in managers]
    callees = (node.func for manager in managers for node in ast.walk(manager) if isinstance(node, ast.Call))
    return any(
        name.endswith("._coalescing_manager") for callee in callees for name in scan.resolver.names(module, callee)
    )
