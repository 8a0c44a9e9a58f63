"""The calls of torch's in-place collectives that AVG reaches, and whether a helper can take each one's place."""

from __future__ import annotations

import ast
from typing import NamedTuple

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.rules.averages import journeys
from avgfix.analysis.rules.coalescing import shares_one_op
from avgfix.analysis.rules.rule import fix
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.sources import Form
from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.semantic.values import Defined, External, Namespace, Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read, spelling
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
    assignments: list[Place]  # where the callee is given torch's function, if it can be another function too

    @property
    def helper(self) -> str:
        """The plugin's function with the same arguments."""
        return "safe_reduce_scatter_tensor" if self.collective == "_reduce_scatter_base" else f"safe_{self.collective}"

    @property
    def swaps(self) -> tuple[Fix, ...]:
        places = self.assignments or [Place(self.module, self.argument.callee)]
        return tuple(fix(Action.SWAP, *place, self.helper) for place in places)


def sinks(scan: Scan) -> list[Sink]:
    found: dict[ast.Call, Sink] = {}
    for fact in (fact for journey in scan.shared(journeys) for fact in journey.sinks):
        argument, collective = fact.argument, names.collective(fact.detail or "")
        is_op = argument and collective and argument.may_be(collective.op_position, collective.op_keyword)
        if argument and collective and is_op and fact.value.kind is Form.OP:
            sink = _sink(scan, fact.module, argument, collective.name)
            if sink.is_written or argument.call not in found:
                found[argument.call] = sink
    return list(found.values())


def _sink(scan: Scan, module: Module, argument: Argument, name: str) -> Sink:
    callee = argument.callee
    candidates = {found.name for found in map(names.collective, scan.resolver.names(module, callee)) if found}
    is_one = len(candidates) == 1 or candidates <= names.FLAT_SCATTERS  # a test of torch's version may pick the name
    name = "reduce_scatter_tensor" if is_one and len(candidates) > 1 else name
    is_sure = _is_collective(scan, module, callee)
    assignments = [] if is_sure else _assignments(scan, module, callee)
    obstacle = None
    if not shares_one_op(scan, module, argument):
        message = (
            "AVG is used in a `_coalescing_manager` block, which sends its first op for all, and the ops may differ"
        )
        obstacle = Obstacle(message, "give each op a block of its own")
    elif not (is_one and (is_sure or assignments)):
        message = f"AVG is passed to `{spelling(callee)}`, which is not sure to be one and the same torch collective"
        obstacle = Obstacle(message, USE_HELPERS)
    elif isinstance(callee, ast.Name) and _is_monkeypatched(scan, module, name):
        message = f"this file replaces torch's `{name}`, so a helper here could end up calling itself"
        obstacle = Obstacle(message, "remove the monkeypatch")
    is_written = (
        is_sure and argument.is_placed and callee is argument.call.func and _is_avg(scan, module, argument.node)
    )
    return Sink(module, argument, name, is_written, obstacle, assignments)


def _is_collective(scan: Scan, module: Module, node: ast.expr) -> bool:
    return scan.resolver.is_surely(module, node, names.collective) and _is_static(scan, module, node)


def _assignments(scan: Scan, module: Module, callee: ast.expr) -> list[Place]:
    """List the values to swap for a variable that holds torch's collective at some times and another at others."""
    if not isinstance(callee, ast.Name) or any(not module.call_of(use) for use in module.loads[callee.id]):
        return []  # the variable may be compared with torch's function
    found = []
    for binding in scan.resolver.bindings(module, callee):
        value = module.assigned_to(binding)
        if value and _is_collective(scan, module, value):
            found.append(Place(module, value))
        elif not value or not all(isinstance(item, Defined) for item in scan.resolver.values(module, value)):
            return []
    return found


def _is_avg(scan: Scan, module: Module, node: ast.expr) -> bool:
    read = attribute_read(node)
    is_plain = read and read[1] == "AVG" and _is_static(scan, module, node)
    return bool(is_plain) and scan.resolver.is_surely(module, node, names.is_avg)


def _is_static(scan: Scan, module: Module, node: ast.expr) -> bool:
    """Tell whether an expression only reads a variable and modules' attributes, so that it can go without a trace."""
    while read := attribute_read(node):
        node = read[0]
        if not all(isinstance(value, External | Namespace) for value in scan.resolver.values(module, node)):
            return False
    return isinstance(node, ast.Name)


def _is_monkeypatched(scan: Scan, module: Module, name: str) -> bool:
    owners = (dotted for base, _ in module.attribute_stores(name) for dotted in scan.resolver.names(module, base))
    return any(names.collective(f"{owner}.{name}") for owner in owners)
