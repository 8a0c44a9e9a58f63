"""What an expression carries: AVG in some form, perhaps packed inside containers."""

from __future__ import annotations

import ast
from enum import Enum, IntEnum
from typing import NamedTuple

from avgfix.analysis.syntax.module import Module


class Form(Enum):
    OP = "the op itself"
    TEXT = "the op's name, as functional collectives take it"
    ENUM = "the ReduceOp class, from which AVG can be picked"


class Strength(IntEnum):
    """How much is reported when the trail is lost. A torch collective is reported at any strength."""

    FAINT = 1  # a string, or an attribute named AVG of something unknown: nothing
    LIKELY = 2  # read from an attribute that may be a namesake: only calls that look like reductions
    SURE = 3


class Slot(Enum):
    ITEM = "an element of a sequence"
    KEY = "a key of a mapping"
    VALUE = "a value of a mapping"
    RESULT = "what a function returns"


class Layer(NamedTuple):
    slot: Slot
    key: object = None  # the index or key, where it is a constant


def constant_key(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


class Cargo(NamedTuple):
    form: Form
    strength: Strength
    layers: tuple[Layer, ...] = ()  # outermost first

    @property
    def outer(self) -> Slot | None:
        return self.layers[0].slot if self.layers else None

    def packed(self, slot: Slot, key: object = None) -> Cargo:
        return self._replace(layers=(Layer(slot, key), *self.layers))

    def unpacked(self) -> Cargo:
        return self._replace(layers=self.layers[1:])

    def at(self, key: object) -> Cargo | None:
        """Return what indexing yields. A key of None stands for any key."""
        if self.outer not in (Slot.ITEM, Slot.VALUE):
            return None
        own = self.layers[0].key
        return self.unpacked() if key is None or own is None or key == own else None

    def iterated(self) -> Cargo | None:
        return self.unpacked() if self.outer in (Slot.ITEM, Slot.KEY) else None

    def reordered(self) -> Cargo:
        return self.unpacked().packed(Slot.ITEM) if self.outer is Slot.ITEM else self

    def weakened(self, strength: Strength) -> Cargo:
        return self._replace(strength=min(self.strength, strength))


class Argument(NamedTuple):
    """Cargo at a position or under a keyword. With neither, it comes from a `*` or a `**`, and could be anywhere."""

    module: Module
    call: ast.Call
    callee: ast.expr
    cargo: Cargo
    node: ast.expr
    position: int | None = None
    keyword: str | None = None
    by_keyword: bool = False
