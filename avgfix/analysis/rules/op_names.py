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
    return [place for module in scan.project.modules(paths) for place in _reads(scan, module)]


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


def _reads(scan: Scan, module: Module) -> Iterator[Place]:
    """Yield the reads of such functions and of their modules, also in the files that import them from this one."""
    for alias in module.aliases:
        statement = module.parent[alias]
        source = getattr(statement, "module", None) or "torch"
        if not names.takes_op_by_name(f"{source}.{alias.name}"):
            continue
        if alias.name == "*":
            for name in (*names.FUNCTIONAL, "Partial"):
                yield from scan.references.spelled(name, module)
        if alias.asname or isinstance(statement, ast.ImportFrom):
            yield from (place for place, _ in scan.references.readers(Place(module, alias)))
    for name in list(module.attributes):
        if names.takes_op_by_name(f"torch.{name}"):
            yield from scan.references.spelled(name, module)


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
