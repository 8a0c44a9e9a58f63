"""The files of the guard, and the stamp on each file of a vendor's copy.

Vendors store the stamp: later releases must go on reading every format, and computing these digests.
"""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

import avgfix
from avgfix.tree.stamp import fingerprint, prose_digest

FOLDER = "avgfix"
FORMAT = 1
REVISION = 6  # it rises with any change to the guard's code, the plugin's included

_STAMP = re.compile(
    rb"(?:^|(?<=[\r\n])|(?<=^\xef\xbb\xbf))"
    rb"# avgfix guard: format (\d+), revision (\d+)(?:, release ([0-9a-f]{16}), file ([0-9a-f]{16}))?"
)


class GuardStamp(NamedTuple):
    format: int
    revision: int
    release: str  # the digest of all the copy's files
    file: str  # the digest of this one
    offset: int  # what stands before this is the vendor's header

    def line(self) -> bytes:
        text = f"format {self.format}, revision {self.revision}, release {self.release}, file {self.file}"
        return f"# avgfix guard: {text}\n".encode()


def read_guard_stamp(data: bytes) -> GuardStamp | None:
    match = _STAMP.search(data) if b"# avgfix guard:" in data else None
    if not match:
        return None
    release, file = (text.decode() for text in match.groups(b"")[2:])
    return GuardStamp(int(match[1]), int(match[2]), release, file, match.start())


def guard_files() -> list[str]:
    """List the modules that the guard consists of, by their paths from avgfix's package."""
    runtime = sorted(name for name in os.listdir(os.path.join(avgfix.__path__[0], "runtime")) if name.endswith(".py"))
    return ["errors.py", "guard.py", "plugin.py", *(f"runtime/{name}" for name in runtime)]


def file_digest(code: bytes) -> str:
    """Hash code, comments and docstrings, whatever their layout. A vendor's formatter may have run."""
    return fingerprint(ast.parse(code))[:8] + prose_digest(code)[:8]


def release_digest(files: Mapping[str, str]) -> str:
    """Hash the files' names and digests. A copy that lacks a file, or has one of another release, has another."""
    import hashlib

    return hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:16]


def is_unedited(data: bytes, stamp: GuardStamp) -> bool:
    try:
        return file_digest(data[stamp.offset :]) == stamp.file
    except (SyntaxError, ValueError, RecursionError):
        return False


def python_files_in(copy: str) -> list[str]:
    """List the places in a copy that a file of the guard can have, by their paths from its folder."""
    found = []
    for inner in ("", "runtime/"):
        folder = os.path.join(copy, inner)
        names = os.listdir(folder) if os.path.isdir(folder) else []
        found += sorted(inner + name for name in names if name.endswith(".py"))
    return found
