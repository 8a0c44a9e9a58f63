"""What a rule is made of."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import NamedTuple

from avgfix.analysis.findings import Fix, Level
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Span


class Hit(NamedTuple):
    module: Module
    where: ast.AST | Span
    message: str
    advice: str
    fix: Fix | None = None
    level: Level | None = None  # the rule's own, unless given


class Rule(NamedTuple):
    code: str
    title: str
    why: str
    example: str  # diff lines, for a file in a package named verl. The tests run both sides.
    find: Callable[[Scan], Iterable[Hit]]
    level: Level = "error"
    rewrites: bool = True  # whether `apply` makes the example's change, or a person does
    runs_last: bool = False  # after the other rules have seen every region
