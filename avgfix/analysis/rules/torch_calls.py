"""From the places that name one of torch's functions to the calls of it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument, arguments_of
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name


def arguments_for(
    scan: Scan, reads: Iterable[Place], is_wanted: Callable[[str], object]
) -> Iterator[tuple[Module, str, Argument]]:
    """Yield each argument, with the function's dotted name. A variable or a `partial` may stand in between."""
    pending = list(reads)
    seen = set(pending)
    for module, node in pending:
        parent, further = module.parent[node], []
        wanted = sorted(filter(is_wanted, scan.resolver.names(module, node)))
        if isinstance(parent, ast.Call) and (node is parent.func or last_name(parent) == "partial"):
            arguments = arguments_of(parent, is_partial=node is not parent.func)
            yield from ((module, dotted, argument) for dotted in wanted for argument in arguments)
        elif wanted and isinstance(parent, ast.Attribute | ast.IfExp | ast.BoolOp):
            further = [Place(module, parent)]
        elif wanted and isinstance(parent, ast.Assign | ast.AnnAssign | ast.Tuple):
            variables = [name for name in ast.walk(module.statement(node)) if isinstance(name, ast.Name)]
            bindings = [Place(module, name) for name in variables if isinstance(name.ctx, ast.Store)]
            further = [place for binding in bindings for place, _ in scan.references.readers(binding)]
        pending += [place for place in further if place not in seen]
        seen.update(further)


def is_handed_on(scan: Scan, module: Module, node: ast.AST) -> bool:
    """Tell whether a function goes into the tree's own code or data, where its calls are not known."""
    parent = module.parent[node]
    if isinstance(parent, ast.Call | ast.keyword) and not module.call_of(node):
        call = module.call_around(node)
        return call is not None and not scan.resolver.names(module, call.func)
    if isinstance(parent, ast.Assign):
        return node is parent.value and not all(isinstance(target, ast.Name) for target in parent.targets)
    return isinstance(parent, ast.Dict | ast.List | ast.Return)
