"""A byte search that picks the few files worth parsing."""

from __future__ import annotations

import re
from enum import Enum

# Prose goes on with any word; code can only go on with a keyword.
_NOT_PROSE = rb"(?! (?!(?:and|or|not|is|in|if|else|for|async|as)\b)[A-Za-z])"
_NOT_ONE_OTHER_NAME = rb"(?! import (?!\w*reduce)\w+[\r\n])"


def _word(word: bytes, after: bytes = b"") -> tuple[bytes, re.Pattern[bytes]]:
    # The literal comes first, because that lets `re` skip ahead quickly.
    return word, re.compile(rb"%b(?<!\w%b)\b%b" % (word, word, after))


class Trigger(Enum):
    """Each is a needle, and a pattern that is tried only on files that hold the needle."""

    AVG = _word(b"AVG")
    AVG_TEXT = (b"vg", re.compile(rb"""vg(?<=["'][aA]vg)["']"""))
    OP_ENUM = _word(b"ReduceOp", rb"(?!\.(?:SUM|MAX|MIN|PRODUCT|BAND|BOR|BXOR|PREMUL_SUM)\b)")
    OLD_OP_ENUM = (b"reduce_op", re.compile(rb"getattr\(\s*[\w.]*\breduce_op\s*,"))
    SHARD = _word(b"fully_shard", _NOT_PROSE + rb"(?!(?<=/fully_shard)[,./])")
    REPLICATE = (b"replicate_with_fsdp", re.compile(rb"replicate_with_fsdp"))
    PARTIAL = (b"Partial", re.compile(rb"Partial\b" + _NOT_PROSE))
    FUNCTIONAL = (
        b"_functional",
        re.compile(rb"_functional(?:_collectives%b|(?<=c10d_functional))" % _NOT_ONE_OTHER_NAME),
    )
    SYMMETRIC = (b"symm", re.compile(rb"symm(?:etric)?_mem"))
    HELPER_CALL = (b"vg", re.compile(rb"all_reduce_avg\b"))
    PLUGIN_COPY = (b"vg", re.compile(rb"_avgfix\b|# avgfix plugin:"))
    SUPPRESSION = (b"vg", re.compile(rb"avgfix[ \t]*:[ \t]*ignore"))


OP_NAME_READERS = {Trigger.PARTIAL, Trigger.FUNCTIONAL, Trigger.SYMMETRIC}

_BY_NEEDLE = {
    needle: [(trigger, trigger.value[1]) for trigger in Trigger if trigger.value[0] == needle]
    for needle, _ in (trigger.value for trigger in Trigger)
}


def triggers_in(data: bytes) -> list[Trigger]:
    return [
        trigger
        for needle, patterns in _BY_NEEDLE.items()
        if needle in data
        for trigger, pattern in patterns
        if pattern.search(data)
    ]
