"""What an expression can stand for: a name from another library, or a module, function or object of the tree."""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Definition


class Place(NamedTuple):
    module: Module
    node: ast.AST


@dataclass(frozen=True)
class External:
    """Something outside the tree, by dotted name. `builtins.dict()` is an object that `builtins.dict` makes."""

    name: str


@dataclass(frozen=True)
class Namespace:
    """A module or package of the tree."""

    location: str


@dataclass(frozen=True)
class Defined:
    """A function or class of the tree. A bound function has been given its first argument."""

    place: Place
    is_bound: bool = False


@dataclass(frozen=True)
class Instance:
    """An instance of a class of the tree, or of a subclass."""

    place: Place


@dataclass(frozen=True)
class Unknown:
    """Could be anything."""


Value = External | Namespace | Defined | Instance | Unknown
Values = frozenset[Value]
UNKNOWN: Values = frozenset({Unknown()})
NOTHING: Values = frozenset()


def union(groups: Iterable[Values]) -> Values:
    return NOTHING.union(*groups)


def only(value: Value) -> Values:
    return frozenset({value})


def external_names(values: Values) -> set[str]:
    return {value.name for value in values if isinstance(value, External)}


def is_standard(dotted: str) -> bool:
    return dotted.partition(".")[0] in sys.stdlib_module_names


def in_order(values: Values) -> list[Value]:
    """Sort values, so that a run does not depend on hashes."""

    def key(value: Value) -> tuple[str, int]:
        if isinstance(value, Defined | Instance):
            return value.place.module.path, getattr(value.place.node, "lineno", 0)
        return repr(value), 0

    return sorted(values, key=key)


def classes_in(values: Values) -> list[Place]:
    places = (value.place for value in in_order(values) if isinstance(value, Defined))
    return [place for place in places if isinstance(place.node, ast.ClassDef)]


def class_of(module: Module, member: ast.AST) -> Place | None:
    """Return the class of a method."""
    scope = module.scope(member)
    return Place(module, scope) if isinstance(scope, ast.ClassDef) and isinstance(member, Definition) else None
