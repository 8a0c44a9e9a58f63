"""The calls of functional collectives whose op can be "avg"."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple

from avgfix.analysis.rules.averages import journeys
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument, arguments_of
from avgfix.analysis.semantic.tracked import Certainty
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name
from avgfix.analysis.torch_api import names, triggers

_KNOWN = re.compile(r"torch\.|builtins\.str\(\)$")
_LOOK_UPS = ("get", "getenv", "getattr", "setdefault", "pop", "add_argument", "option", "field", "Field", "select")


class FunctionalCall(NamedTuple):
    module: Module
    argument: Argument
    name: str
    is_rewritable: bool  # the callee is nothing but a functional collective


def functional_calls(scan: Scan) -> list[FunctionalCall]:
    found = {call.argument.call: call for call in (*_reached(scan), *_configurable(scan))}
    return list(found.values())


def _call(scan: Scan, module: Module, argument: Argument, name: str) -> FunctionalCall:
    return FunctionalCall(module, argument, name, scan.resolver.is_surely(module, argument.callee, names.functional))


def _reached(scan: Scan) -> Iterator[FunctionalCall]:
    for journey in scan.shared(journeys):
        for _, module, _, _, callee, argument in journey.sinks:
            collective = names.functional(callee or "")
            is_op = collective and argument and argument.may_be(collective.op_position, collective.op_keyword)
            if collective and argument and is_op:
                yield _call(scan, module, argument, collective.name)


def _configurable(scan: Scan) -> Iterator[FunctionalCall]:
    """Work from the other end: no flow can follow a default through a parser or a file, or go on without limit."""
    paths = scan.paths(triggers.FUNCTIONAL)
    is_lost = any(journey.is_cut_short for journey in scan.shared(journeys))
    for module in scan.project.modules(paths if paths and (is_lost or _has_avg_as_a_default(scan, paths[0])) else ()):
        for name, collective in names.FUNCTIONAL.items():
            for reader, callee in scan.references.spelled(
                name, module, is_exported=False, certainty=Certainty.DOUBTFUL
            ):
                call = reader.call_of(callee)
                if not call or not any(map(names.functional, scan.resolver.names(reader, callee))):
                    continue
                for argument in arguments_of(call):
                    is_op = argument.may_be(collective.op_position, collective.op_keyword)
                    if is_op and _is_unknown(scan, reader, argument):
                        yield _call(scan, reader, argument, name)


def _is_unknown(scan: Scan, module: Module, argument: Argument) -> bool:
    node = argument.node
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in ("lower", "upper"):
        node = node.func.value
    # A literal "avg" is followed forwards, so any constant is known.
    return not argument.is_placed or not scan.steps.thorough.is_surely(module, node, _KNOWN.match)


def _has_avg_as_a_default(scan: Scan, near: str) -> bool:
    modules = scan.project.modules(scan.project.holding(near, triggers.AVG_NAME), may_hold_site=False)
    strings = (
        Place(module, node)
        for module in modules
        for text in ("avg", "AVG", "Avg")
        for node in module.strings.get(text, ())
    )
    return any(_is_a_default(*place) for place in strings)


def _is_a_default(module: Module, string: ast.AST) -> bool:
    parent, call = module.parent[string], module.call_around(string)
    if isinstance(parent, ast.Dict):
        return string in parent.values
    if isinstance(parent, ast.Assign | ast.AnnAssign):
        is_an_entry = isinstance(parent, ast.Assign) and isinstance(parent.targets[0], ast.Subscript)
        return is_an_entry or isinstance(module.scope(parent), ast.ClassDef)
    is_looked_up = call is not None and last_name(call) in _LOOK_UPS and string not in call.args[:1]
    return is_looked_up or isinstance(parent, ast.arguments | ast.BoolOp | ast.keyword)
