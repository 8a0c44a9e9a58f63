"""Works backwards from the op of a call to the ops that it can be, as far as its own file shows."""

from __future__ import annotations

import ast

from avgfix.analysis.project.triggers import attribute_store
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read, default_of
from avgfix.analysis.torch_api import names


def possible_ops(scan: Scan, module: Module, argument: Argument) -> set[str | None]:
    """Return their names in lower case, with None among them if there may be others."""
    found: set[str | None] = set()
    if not argument.is_placed:
        found.add(None)
    pending: list[ast.AST] = [argument.node]
    for node in pending:  # it grows
        further: list[ast.expr | None] = []
        match node:
            case ast.Constant(value):
                found.add(str(value).lower())
            case ast.IfExp(_, one, other):
                further = [one, other]
            case ast.BoolOp(_, options):
                further = [*options]
            case ast.Call(ast.Attribute(text, "lower" | "upper")) | ast.Attribute(text, "name"):
                further = [text]
            case _ if (read := attribute_read(node)) and scan.resolver.is_surely(module, read[0], names.is_op_enum):
                found.add(read[1].lower())
            case ast.Name():
                further = _assigned(scan, module, node)
            case _:
                further = [None]
        if None in further:
            found.add(None)
        pending += [value for value in further if value and value not in pending]
    return found


def _assigned(scan: Scan, module: Module, variable: ast.Name) -> list[ast.expr | None]:
    """List what a variable can hold, with None for a value that the file does not show."""
    values: list[ast.expr | None] = []
    for binding, value in scan.resolver.assigned(module, variable).items():
        parent = module.parent[binding]
        if isinstance(parent, ast.arguments):
            values += [default_of(parent, binding), None]
        else:
            values.append(value)
        if module.owner(binding) is module.tree and _may_be_set_from_outside(scan, module, variable.id):
            values.append(None)
    return values or [None]


def _may_be_set_from_outside(scan: Scan, module: Module, name: str) -> bool:
    reflects = "globals" in module.loads or "modules" in module.attributes
    return reflects or bool(scan.project.holding(module.path, attribute_store(name)))
