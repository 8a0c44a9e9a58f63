"""Finds every use of FSDP2's `fully_shard` and `replicate` in a region."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING, NamedTuple

from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read, last_name
from avgfix.analysis.torch_api import names as torch_names

if TYPE_CHECKING:
    from avgfix.analysis.rules.scan import Scan

_INSPECTORS = {"callable", "isinstance", "hasattr", "getattr", "print", "repr", "str", "type", "id", "help", "dir"}


class ShardUses(NamedTuple):
    calls: list[tuple[Module, ast.Call]]
    handed_on: list[Place]


def find_uses(scan: Scan) -> ShardUses:
    references = scan.references
    pending = [
        place
        for trigger, word in ((Trigger.SHARD, "fully_shard"), (Trigger.REPLICATE, "replicate"))
        for module in scan.modules(trigger)
        # Each file that holds `fully_shard` is a starting point already, but `replicate` is too common a word.
        for place in references.spelled(word, module, exported=trigger is Trigger.REPLICATE)
    ]
    uses, seen = ShardUses([], []), set()
    while pending:
        module, node = place = pending.pop()
        resolver = references.thorough if attribute_read(node) else scan.resolver  # `fsdp` may be a parameter
        if place in seen or not any(map(torch_names.is_sharder, resolver.names(module, node))):
            continue
        seen.add(place)
        whole = _widest_alternative(module, node)
        if call := module.call_of(whole):
            uses.calls.append((module, call))
        elif aliases := _aliases(module, whole):
            pending += [reader for alias in aliases for reader in references.readers(Place(module, alias))]
        elif not _is_only_inspected(scan, module, whole):
            uses.handed_on.append(place)
    return uses


def _widest_alternative(module: Module, node: ast.AST) -> ast.AST:
    """Climb to `a if b else c` or `a or b`, whose value may be this node's."""
    while isinstance(parent := module.parent[node], (ast.IfExp, ast.BoolOp)):
        is_guard = isinstance(parent, ast.BoolOp) and isinstance(parent.op, ast.And) and node is not parent.values[-1]
        if is_guard or node is getattr(parent, "test", None):
            break
        node = parent
    return node


def _aliases(module: Module, value: ast.AST) -> list[ast.Name]:
    """Return the variables that a value is assigned to, if it goes nowhere else."""
    statement = module.statement(value)
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)) or isinstance(module.scope(statement), ast.ClassDef):
        return []
    aliases = []
    for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        names = [node for node in ast.walk(target) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
        matches = [name for name in names if module.assigned_to(name) is value]
        if not matches:
            return []
        aliases += matches
    return aliases


def _is_only_inspected(scan: Scan, module: Module, node: ast.AST) -> bool:
    parent = module.parent[node]
    if (read := attribute_read(parent)) and read[0] is node:
        return read[1] not in ("__call__", "__wrapped__")
    if isinstance(parent, ast.Call):
        names = scan.resolver.names(module, parent.func)
        return (last_name(parent) in _INSPECTORS and node in parent.args[:1]) or any(
            name.startswith(("inspect.", "functools.wraps", "unittest.mock.", f"{torch_names.PLUGIN}."))
            for name in names
        )
    is_tested = node is getattr(parent, "test", None) or isinstance(parent, (ast.Compare, ast.UnaryOp, ast.BoolOp))
    return is_tested or isinstance(parent, (ast.Expr, ast.FormattedValue, ast.comprehension))
