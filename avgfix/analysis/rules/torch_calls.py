"""From the places that name one of torch's functions to the calls of it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument, arguments_of
from avgfix.analysis.semantic.flow import is_only_looked_at
from avgfix.analysis.semantic.references import TooCommonError
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read, last_name, stores_in
from avgfix.analysis.torch_api import names

Test = Callable[[str], object]  # of a dotted name


def arguments_for(scan: Scan, reads: Iterable[Place], is_wanted: Test) -> Iterator[tuple[Module, str, Argument]]:
    """Yield each argument, with the function's dotted name. A variable or a `partial` may stand in between."""
    for module, node in _uses(scan, reads, is_wanted):
        if call := module.call_of(node) or _partial_of(module, node):
            for dotted in sorted(filter(is_wanted, scan.resolver.names(module, node))):
                for argument in arguments_of(call, is_partial=node is not call.func):
                    yield module, dotted, argument


def handed_on(scan: Scan, reads: Iterable[Place], is_wanted: Test) -> Iterator[Place]:
    """Yield the places where such a function leaves with its op still open, for calls that are not known."""
    for module, node in _uses(scan, reads, is_wanted):
        is_opened = last_name(module.parent[node]) == "getattr"  # a module, and a name that is computed
        callees = scan.resolver.names(module, node)
        if not (is_opened or any(map(names.collective, callees)) or any(map(names.functional, callees))):
            continue
        partial = _partial_of(module, node)
        has_op = partial and any(keyword.arg in ("op", "reduceOp") for keyword in partial.keywords)
        is_wrapped = last_name(module.parent[node]).endswith("with_safe_avg")
        if not (module.call_of(node) or has_op or is_wrapped or is_only_looked_at(scan.references, module, node)):
            yield Place(module, node)


def _partial_of(module: Module, node: ast.AST) -> ast.Call | None:
    parent = module.parent[node]
    return parent if isinstance(parent, ast.Call) and last_name(parent) == "partial" else None


def _uses(scan: Scan, reads: Iterable[Place], is_wanted: Test) -> Iterator[Place]:
    """Go through attributes, conditionals and variables, to where a wanted function is put to use."""
    pending = list(dict.fromkeys(reads))
    seen = set(pending)
    for module, node in pending:  # it grows
        if not any(map(is_wanted, scan.resolver.names(module, node))):
            continue
        parent = module.parent[node]
        further: list[Place] = []
        if attribute_read(parent) or isinstance(parent, ast.IfExp | ast.BoolOp):
            further = [Place(module, parent)]
        elif variables := _variables_for(module, node):
            try:
                for name in variables:
                    further.extend(place for place, _ in scan.references.readers(Place(module, name)))
            except TooCommonError:  # so it counts as handed on
                yield Place(module, node)
        else:
            yield Place(module, node)
        pending += [place for place in further if place not in seen]
        seen.update(further)


def _variables_for(module: Module, value: ast.AST) -> list[ast.Name]:
    """List the variables that are assigned a value, unless it is also stored in another way."""
    statement = module.statement(value)
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or isinstance(module.scope(statement), ast.ClassDef):
        return []
    stores = [target for target in stores_in(statement) if module.assigned_to(target) is value]
    variables = [node for node in stores if isinstance(node, ast.Name)]
    return variables if variables == stores else []
