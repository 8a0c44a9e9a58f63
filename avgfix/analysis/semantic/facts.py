"""What one step of the flow yields: further places that hold the value, and facts for the rules to judge."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.semantic.tracked import Slot, Tracked
from avgfix.analysis.syntax.module import Module

ITERATED = "__iter__"


class Use(Enum):
    TESTED = "it is compared, or tested for truth"
    IDENTIFIED = "it is compared with `is`"
    PRINTED = "the node is text that was made from it"
    CALLED = "the node is a call of it"
    OPENED = "the node reads its attribute or item `detail`, which is None if that is not known"
    STORED = "it is assigned to the attribute `detail`"
    PASSED = "it is an argument of the library function `detail`, or with None of a callee that is not known"
    ESCAPED = "it cannot be followed, for the reason in `detail`"


class Fact(NamedTuple):
    use: Use
    module: Module
    node: ast.AST
    value: Tracked
    detail: str | None = None
    argument: Argument | None = None


class Carry(NamedTuple):
    """An expression can evaluate to the value."""

    module: Module
    node: ast.AST
    value: Tracked | None


class Bind(NamedTuple):
    """A variable, a parameter or the name of a function can hold the value."""

    module: Module
    node: ast.AST
    value: Tracked


Events = Iterator[Fact | Carry | Bind]


def escape(module: Module, node: ast.AST, value: Tracked, cause: str) -> Fact:
    """`cause` goes on from the value's name: "AVG" + " is packed too deeply"."""
    return Fact(Use.ESCAPED, module, node, value, cause)


def elements(module: Module, node: ast.AST, value: Tracked) -> Iterator[Fact | Tracked]:
    """Yield what iterating over an expression gives, or a fact if the value is not in a container."""
    if value.outer in (Slot.ITEM, Slot.KEY):
        yield value.unpacked()
    elif not value.layers:
        yield Fact(Use.OPENED, module, node, value, ITERATED)
    elif value.outer is Slot.RESULT:
        yield escape(module, node, value, "is returned by something that is iterated over")
