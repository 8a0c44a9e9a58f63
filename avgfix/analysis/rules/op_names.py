"""The calls that take their op by name, and may get "avg". They are judged from the call: no string is followed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from avgfix.analysis.rules import hidden_blocks
from avgfix.analysis.rules.averages import journeys
from avgfix.analysis.rules.op_values import possible_ops
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.rules.torch_calls import arguments_for
from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import bound_name
from avgfix.analysis.torch_api import names, triggers

TRIGGERS = triggers.TAKES_OP_NAMES


class NamedOp(NamedTuple):
    module: Module
    argument: Argument
    callee: str  # its dotted name
    is_written: bool  # "avg" is in sight of the call
    is_rewritable: bool  # the callee is nothing but a functional collective, and it is not hidden
    is_hidden: bool  # it stands in a block that the helpers cannot see


def near_an_avg(scan: Scan) -> list[Place]:
    """List the reads of such functions, if the package has the string "avg" or the name AVG anywhere."""
    paths = scan.paths(*TRIGGERS)
    if not paths or not _has_avg_anywhere(scan, paths[0]):
        return []
    reads: list[Place] = []
    imports: list[Place] = []
    for module in scan.project.modules(paths):
        reads += scan.references.spelled_in([module], *_names_that_no_import_binds(module))
        imports += [Place(module, alias) for alias in _imports(module) if _binds_it(module, alias)]
    return [*reads, *_readers_of(scan, imports)]


def named_ops(scan: Scan) -> list[NamedOp]:
    found = {}
    for module, callee, argument in arguments_for(scan, scan.shared(near_an_avg), names.takes_op_by_name):
        ops = possible_ops(scan, module, argument)
        signature = names.functional(callee) or names.other_op_reader(callee)
        # Where it is not known which argument is the op, only a visible "avg" counts.
        may_be_avg = "avg" in ops or (signature is not None and None in ops)
        if may_be_avg and (signature is None or names.may_be_the_op(argument, signature)):
            is_hidden = signature is not None and hidden_blocks.is_hidden(scan, argument.call, signature)
            is_rewritable = not is_hidden and scan.resolver.is_surely(module, argument.callee, names.functional)
            found[argument.call] = NamedOp(module, argument, callee, "avg" in ops, is_rewritable, is_hidden)
    return list(found.values())


def _imports(module: Module) -> Iterator[ast.alias]:
    """Yield the imports of such functions, and of their modules."""
    for alias in module.aliases:
        source = getattr(module.parent[alias], "module", None) or "torch"
        if names.takes_op_by_name(f"{source}.{alias.name}"):
            yield alias


def _binds_it(module: Module, alias: ast.alias) -> bool:
    return alias.name != "*" and bool(alias.asname or isinstance(module.parent[alias], ast.ImportFrom))


def _names_that_no_import_binds(module: Module) -> list[str]:
    """List those that may come by a star import, or as an attribute."""
    attributes = [name for name in module.attributes if names.takes_op_by_name(f"torch.{name}")]
    has_a_star = any(alias.name == "*" for alias in _imports(module))
    return [*names.FUNCTIONAL, "Partial", *attributes] if has_a_star else attributes


def _readers_of(scan: Scan, imports: list[Place]) -> Iterator[Place]:
    """Seek them all at once, since hundreds of files may import one name. A file may take it from another of these."""
    exported = {place for place in imports if place.module.owner(place.node) is place.module.tree}
    for place in imports:
        if place not in exported:
            yield from (reader for reader, _ in scan.references.readers(place))
    starts = [(bound_name(place.node), place.module) for place in imports if place in exported]
    for read in scan.references.exported_by_any(starts):
        if not exported.isdisjoint(scan.resolver.definitions(*read)):
            yield read


def _has_avg_anywhere(scan: Scan, near: str) -> bool:
    """Tell whether the code around a file has the string "avg" or the name AVG, or picks ops from torch's class."""
    if any(journey.is_known for journey in scan.shared(journeys)):
        return True
    paths = [*scan.project.holding(near, triggers.AVG), *scan.project.holding(near, triggers.AVG_TEXT)]
    paths.sort(key=lambda path: len(scan.project.searchable(path)))  # one is enough, so try the quick ones first
    for other in scan.project.modules(paths, may_hold_site=False):
        spelled = (other.strings, other.attributes, other.loads, other.bindings)
        if any("AVG" in index for index in spelled) or "avg" in other.strings or "Avg" in other.strings:
            return True
    return False
