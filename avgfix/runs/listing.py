"""Names files in a message, of which there may be thousands."""

from __future__ import annotations

from collections.abc import Iterable

_MAX_NAMED = 50


def named(paths: Iterable[str]) -> str:
    names = sorted(paths)
    others = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + others
