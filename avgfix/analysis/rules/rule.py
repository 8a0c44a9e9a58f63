"""What a rule is made of."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import NamedTuple

from avgfix.analysis.findings import Action, Fix, Level
from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Span, span_of


class Hit(NamedTuple):
    """A finding, before it has been checked against suppressions."""

    module: Module
    where: ast.AST | Span
    message: str
    advice: str
    fixes: tuple[Fix, ...] = ()  # none if it needs a person
    level: Level | None = None  # the rule's own, unless given


class Rule(NamedTuple):
    """One kind of finding: how to find it, and what the manual and `explain` say of it."""

    code: str
    title: str
    why: str
    example: str  # diff lines, for a file in a package named verl. The tests run both sides.
    find: Callable[[Scan], Iterable[Hit]]
    triggers: tuple[Trigger, ...]  # all that `find` asks the scan for
    level: Level = "error"
    rewrites: bool = True  # whether `apply` makes the example's change, or a person does
    runs_last: bool = False  # after the other rules have seen every region


def line_at(module: Module, offset: int) -> Span:
    """Return the whole line around an offset in a file's bytes."""
    line = len(module.source.data[: offset + 1].splitlines())
    return Span(line, 0, line, len(module.source.lines[line - 1].rstrip().encode()))


def fix(action: Action, module: Module, node: ast.AST, helper: str) -> Fix:
    return Fix(action, module.path, span_of(node), helper)


def drop_op(module: Module, op: Argument, helper: str, *, fallback: str) -> Fix:
    return Fix(Action.DROP_OP, module.path, span_of(op.call), helper, span_of(op.node), fallback)
