"""What the flow carries, and the facts that it yields for the rules to judge."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module

ITERATED = "__iter__"


class Held(NamedTuple):
    """How an expression holds the value that is followed."""

    is_sure: bool = True  # if not, it came by way of a name that something else may have too
    table: Place | None = None  # the expression is this literal table, and not the value itself
    entry: ast.AST | None = None  # where the value stands in that table

    def doubted(self, is_doubtful: bool = True) -> Held:
        return self._replace(is_sure=False) if is_doubtful else self


class Use(Enum):
    TESTED = "it is compared, printed, or tested for truth"
    IDENTIFIED = "it is compared with `is`"
    CALLED = "the node is a call of it"
    OPENED = "the node reads its attribute or item `detail`, which is None if that is not known"
    STORED = "it is assigned to the attribute `detail`"
    PASSED = "it is an argument of the library function `detail`, or with None of a method that the tree lacks"
    LOST = "it cannot be followed, for the reason in `detail`"


class Fact(NamedTuple):
    use: Use
    module: Module
    node: ast.AST
    held: Held
    detail: str | None = None
    argument: Argument | None = None


class Carry(NamedTuple):
    """An expression can evaluate to the value."""

    module: Module
    node: ast.AST
    held: Held


Events = Iterator[Fact | Carry]


def lost(module: Module, node: ast.AST, held: Held, cause: str, argument: Argument | None = None) -> Fact:
    """`cause` goes on from the value's name: "AVG" + " is given to an operator"."""
    return Fact(Use.LOST, module, node, held, cause, argument)
