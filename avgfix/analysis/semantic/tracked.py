"""A value that is being followed: what it is, how sure that is, and the containers that it is packed in."""

from __future__ import annotations

from enum import Enum, IntEnum
from typing import NamedTuple


class Certainty(IntEnum):
    FAINT = 1  # only a name or a string suggests that this is the value at all
    DOUBTFUL = 2  # the value is in play, and may or may not have come this way
    SURE = 3


class Slot(Enum):
    ITEM = "an element of a sequence"
    KEY = "a key of a mapping"
    VALUE = "a value of a mapping"
    RESULT = "what a function returns"


class Layer(NamedTuple):
    slot: Slot
    key: object = None  # the key, or the index in a tuple, if it is known. A list's elements can move.


class Tracked(NamedTuple):
    kind: object  # the rules' label for the value
    certainty: Certainty
    layers: tuple[Layer, ...] = ()  # outermost first

    @property
    def outer(self) -> Slot | None:
        return self.layers[0].slot if self.layers else None

    def packed(self, slot: Slot, key: object = None) -> Tracked:
        return self._replace(layers=(Layer(slot, key), *self.layers))

    def unpacked(self) -> Tracked:
        return self._replace(layers=self.layers[1:])

    def at(self, key: object) -> Tracked | None:
        """Return what indexing a container yields. A key of None stands for any key."""
        own = self.layers[0].key
        is_found = self.outer is not Slot.KEY and (key is None or own is None or key == own)
        return self.unpacked() if is_found else None

    def reordered(self) -> Tracked:
        return self.unpacked().packed(Slot.ITEM) if self.outer is Slot.ITEM else self

    def at_most(self, certainty: Certainty) -> Tracked:
        return self._replace(certainty=min(self.certainty, certainty))

    def doubted(self) -> Tracked:
        return self.at_most(Certainty.DOUBTFUL)
