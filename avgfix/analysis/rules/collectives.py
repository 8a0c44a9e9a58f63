"""The calls of torch's in-place collectives that AVG may reach, and whether a helper can take each one's place."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.project.triggers import attribute_store
from avgfix.analysis.rules import hidden_blocks
from avgfix.analysis.rules.averages import journeys
from avgfix.analysis.rules.coalescing import shares_one_op
from avgfix.analysis.rules.op_values import possible_ops
from avgfix.analysis.rules.rule import fix
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.torch_calls import arguments_for
from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.semantic.values import Defined, External, Namespace, Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read, spelling
from avgfix.analysis.torch_api import names, triggers
from avgfix.analysis.torch_api.table import Collective

USE_HELPERS = "use one of the plugin's helpers, or SUM and a division by the group's size"


class Obstacle(NamedTuple):
    """Why a call needs a person."""

    message: str
    advice: str


class Sink(NamedTuple):
    """A call of one of torch's collectives whose op can be AVG."""

    module: Module
    argument: Argument
    collective: Collective
    is_written: bool  # the op is spelled as AVG right there, and is nothing else
    obstacle: Obstacle | None
    assignments: list[Place]  # where the callee is given torch's function, if it can be another function too
    is_reached: bool = True  # if not, AVG was lost nearby and this op is not known

    @property
    def swaps(self) -> tuple[Fix, ...]:
        places = self.assignments or [Place(self.module, self.argument.callee)]
        return tuple(fix(Action.SWAP, *place, self.collective.helper) for place in places)


def sinks(scan: Scan) -> list[Sink]:
    found: dict[ast.Call, Sink] = {}
    for journey in scan.shared(journeys):
        for fact in journey.sinks:
            collective = names.collective(fact.callee)
            if fact.argument and collective and names.may_be_the_op(fact.argument, collective):
                sink = _sink(scan, fact.module, fact.argument, collective)
                if sink.is_written or fact.argument.call not in found:
                    found[fact.argument.call] = sink
    for sink in _with_unknown_ops(scan):
        found.setdefault(sink.argument.call, sink._replace(is_reached=False))
    return list(found.values())


def near_a_loss(scan: Scan) -> list[Place]:
    """List the reads of torch's collectives in each region where AVG is lost, and may turn up as any op."""
    project = scan.project
    regions = set()
    for journey in scan.shared(journeys):
        for fact in journey.losses:
            regions.add(project.layout.region(journey.source.module.path))
            regions.add(project.layout.region(fact.module.path))
    reads: list[Place] = []
    for region in sorted(regions):
        paths = set()
        for trigger in triggers.COLLECTIVES:
            paths.update(project.holding_in(region, triggers.DISTRIBUTED, trigger))
        reads += _reads_of_collectives(scan, project.modules(sorted(paths)))
    return reads


def _reads_of_collectives(scan: Scan, modules: Iterable[Module]) -> Iterator[Place]:
    for place in scan.references.spelled_in(modules, *names.COLLECTIVES):
        # Namesakes are dropped at once, because each place keeps its file's tree in memory.
        if any(map(names.collective, scan.resolver.names(*place))):
            yield place


def _with_unknown_ops(scan: Scan) -> Iterator[Sink]:
    for module, dotted, argument in arguments_for(scan, scan.shared(near_a_loss), names.collective):
        collective = names.collective(dotted)
        if not (collective and names.may_be_the_op(argument, collective)):
            continue
        ops = possible_ops(scan, module, argument)
        if None in ops or "avg" in ops:
            yield _sink(scan, module, argument, collective)


def _sink(scan: Scan, module: Module, argument: Argument, collective: Collective) -> Sink:
    callee = argument.callee
    candidates = set(filter(None, map(names.collective, scan.resolver.names(module, callee))))
    is_one = len({candidate.main_name for candidate in candidates}) <= 1
    if is_one and len(candidates) > 1:  # a test of torch's version picks among the names of one collective
        collective = names.COLLECTIVES[collective.main_name]
    is_sure = _is_collective(scan, module, callee)
    assignments = [] if is_sure else _assignments(scan, module, callee)
    obstacle = None
    if not shares_one_op(scan, module, argument):
        message = "AVG is in a `_coalescing_manager` block whose ops may differ, and torch sends the first op for all"
        obstacle = Obstacle(message, "give each op a block of its own")
    elif hidden_blocks.is_hidden(scan, argument.call, collective):
        obstacle = Obstacle(hidden_blocks.MESSAGE, hidden_blocks.ADVICE)
    elif not (is_one and (is_sure or assignments)):
        message = f"AVG is passed to `{spelling(callee)}`, which may not always be the same collective of torch's"
        obstacle = Obstacle(message, USE_HELPERS)
    elif _is_in_a_monkeypatch(scan, module, callee, collective.name):
        message = f"this code replaces torch's `{collective.name}`, so a helper here could end up calling itself"
        obstacle = Obstacle(message, "remove the monkeypatch")
    is_a_direct_call = is_sure and argument.is_placed and callee is argument.call.func
    is_written = is_a_direct_call and _is_avg(scan, module, argument.node)
    return Sink(module, argument, collective, is_written, obstacle, assignments)


def _is_collective(scan: Scan, module: Module, node: ast.expr) -> bool:
    return scan.resolver.is_surely(module, node, names.collective) and _is_static(scan, module, node)


def _assignments(scan: Scan, module: Module, callee: ast.expr) -> list[Place]:
    """List the values to swap for a variable that holds torch's collective at some times and another at others."""
    if not isinstance(callee, ast.Name) or any(not module.call_of(use) for use in module.loads[callee.id]):
        return []  # the variable may be compared with torch's function
    found = []
    for value in scan.resolver.assigned(module, callee).values():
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


def _is_in_a_monkeypatch(scan: Scan, module: Module, callee: ast.expr, name: str) -> bool:
    """Tell whether a call stands in what replaces torch's function, or may be of the original that was put aside."""
    if not isinstance(callee, ast.Name) and "c10d" not in spelling(callee):
        return False  # it calls the replacement already, as a helper would
    around = {Defined(Place(module, outer)) for outer in module.ancestors(callee)}
    for other in scan.project.modules(scan.project.holding(module.path, attribute_store(name)), may_hold_site=False):
        for base, value in other.attribute_stores(name):
            if any(names.collective(f"{owner}.{name}") for owner in scan.resolver.names(other, base)):
                is_put_aside = other is module and isinstance(callee, ast.Name)
                if is_put_aside or (value and not around.isdisjoint(scan.resolver.values(other, value))):
                    return True
    return False
