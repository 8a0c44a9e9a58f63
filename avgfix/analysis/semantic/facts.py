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
        if is_doubtful:
            return self._replace(is_sure=False)
        return self


class Use(Enum):
    TESTED = "it is compared, printed, or tested for truth"
    IDENTIFIED = "it is compared with `is`"
    CALLED = "the node is a call of it"
    OPENED = "the node reads an attribute or an item of it"
    STORED = "it is assigned to an attribute"
    PASSED = "it is an argument of a function outside the tree"
    LOST = "it cannot be followed"


class Fact(NamedTuple):
    """One thing that happens to the followed value, at one node."""

    use: Use
    module: Module
    node: ast.AST
    held: Held
    attribute: str | None = None  # for OPENED and STORED: its name, or the item's key, if that is known
    callee: str = ""  # for PASSED: the function's dotted name, if that is known
    cause: str = ""  # for LOST: words that go on from "AVG", such as "is used as a key"
    argument: Argument | None = None  # for PASSED, and for a loss in a call
    is_past_a_bound: bool = False  # for LOST: it may go on in an ordinary way, which would cost too much to follow


class Carry(NamedTuple):
    """An expression can evaluate to the value."""

    module: Module
    node: ast.AST
    held: Held


Events = Iterator[Fact | Carry]


def lost(module: Module, node: ast.AST, held: Held, cause: str, argument: Argument | None = None) -> Fact:
    return Fact(Use.LOST, module, node, held, cause=cause, argument=argument)


def given_up(module: Module, node: ast.AST, held: Held, cause: str, argument: Argument | None = None) -> Fact:
    """The one way to stop at a bound. Every rule reports this, however unsure it is of the value."""
    return Fact(Use.LOST, module, node, held, cause=cause, argument=argument, is_past_a_bound=True)


def passed(module: Module, argument: Argument, held: Held, callee: str = "") -> Fact:
    return Fact(Use.PASSED, module, argument.call, held, callee=callee, argument=argument)
