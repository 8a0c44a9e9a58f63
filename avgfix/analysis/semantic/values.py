"""What an expression can stand for: a name from another library, or a module, function or class of the tree."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Definition


class Place(NamedTuple):
    module: Module
    node: ast.AST


@dataclass(frozen=True)
class External:
    """Something outside the tree, by dotted name."""

    name: str


@dataclass(frozen=True)
class Namespace:
    """A module or package of the tree."""

    location: str


@dataclass(frozen=True)
class Defined:
    """A function or class of the tree. A bound function has been given its first argument."""

    place: Place
    bound: bool = False


@dataclass(frozen=True)
class Instance:
    """An instance of a class of the tree."""

    place: Place


class Vague(Enum):
    UNKNOWN = "could be anything"
    OPEN = "the other values are all that the tree supplies, but its users could supply more"


Value = External | Namespace | Defined | Instance | Vague
Values = frozenset[Value]
UNKNOWN: Values = frozenset({Vague.UNKNOWN})
NOTHING: Values = frozenset()


def union(groups: Iterable[Values]) -> Values:
    return NOTHING.union(*groups)


def only(value: Value) -> Values:
    return frozenset({value})


def external_names(values: Values) -> set[str]:
    return {value.name for value in values if isinstance(value, External)}


def class_of(module: Module, function: ast.AST) -> Place | None:
    """Return the class of a method."""
    scope = module.scope(function)
    return Place(module, scope) if isinstance(scope, ast.ClassDef) and isinstance(function, Definition) else None
