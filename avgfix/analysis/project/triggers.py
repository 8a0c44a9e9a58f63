"""Byte searches that pick the few files worth parsing."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

# In prose any word can come next. In code only a keyword can.
NOT_PROSE = rb"(?! (?!(?:and|or|not|is|in|if|else|for|async|as|from|import)\b)[A-Za-z])"


class Trigger(NamedTuple):
    """What a file must hold to matter: a needle, which is quick to find, and then a pattern."""

    needle: bytes
    pattern: bytes

    def is_in(self, data: bytes) -> bool:
        return self.needle in data and re.search(self.pattern, data) is not None


def word(text: str, followed_by: bytes = b"", needle: bytes | None = None) -> Trigger:
    """Match a whole word. Triggers that name the same needle share one search for it."""
    literal = text.encode()
    if not text.isascii():  # it has other bytes in each encoding, so any file outside ASCII may hold it
        return Trigger(b"", rb"[\x80-\xff]")
    # The literal comes first, because that lets `re` skip ahead quickly.
    return Trigger(needle or literal, rb"%b(?<!\w%b)\b%b" % (literal, literal, followed_by))


def _shaped(name: str, pattern: bytes) -> Trigger:
    """Match a pattern in which NAME stands for a name."""
    return Trigger(name.encode(), pattern.replace(b"NAME", name.encode())) if name.isascii() else word(name)


def attribute(name: str) -> Trigger:
    """Match `.name`, or the name in quotes."""
    return _shaped(name, rb"""[."']\s*NAME\b""")


def attribute_store(name: str) -> Trigger:
    """Match `.name = ...`, or the name as an argument of `setattr`."""
    return _shaped(name, rb"""\.NAME\s*(?::[^\n()]*)?=[^=]|setattr\([^\n]*["']NAME["']""")


def member(name: str) -> Trigger:
    """Match what may define a method or an attribute."""
    return _shaped(name, rb"def\s+NAME\b|\n[ \t]+NAME\s*(?::[^\n()]*)?=\s|" + attribute_store("NAME").pattern)


def taken_from_elsewhere(name: str) -> Trigger:
    """Match an import or an attribute of this name, or a star import."""
    imported = rb"import\s*(?:\*|\([^)]*?\bNAME\b|(?:[^\n]|\\\r?\n)*?\bNAME\b)|"
    return _shaped(name, imported + attribute("NAME").pattern)


def matcher(triggers: Iterable[Trigger]) -> Callable[[bytes], list[Trigger]]:
    """Return a function that lists the triggers in a file."""
    by_needle: dict[bytes, list[tuple[Trigger, re.Pattern[bytes]]]] = {}
    for trigger in set(triggers):
        by_needle.setdefault(trigger.needle, []).append((trigger, re.compile(trigger.pattern)))

    def triggers_in(data: bytes) -> list[Trigger]:
        found = []
        for needle, group in by_needle.items():
            if needle in data:
                found += [trigger for trigger, pattern in group if pattern.search(data)]
        return found

    return triggers_in
