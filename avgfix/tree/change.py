"""A planned change to one file."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Change:
    path: str  # absolute
    before: bytes | None = field(repr=False)  # None for a new file
    after: bytes = field(repr=False)
    home: str  # the package, or a loose script's folder, that keeps the undo record
