"""Says what a script is, and whether it is Python."""

from __future__ import annotations

import ast
import os
import re
import stat
import warnings
from enum import Enum

_SUFFIX = re.compile(r".\.[^\W\d][^.]*$")  # a version, as in `run_qwen2.5-7b`, is none
# pip and uv write the second form where the path of Python is long, or has a space.
_NAMES_PYTHON = re.compile(rb"#![^\n]*python|#!/bin/sh\n'''exec' [^\n]*python")
_NAMES_A_SHELL = re.compile(rb"#![^\n]*sh\b")
_MAX_READ = 5_000_000  # bytes. An installer can be a script with a whole archive at its end.


class Script(Enum):
    PYTHON = "its first line says so, or it parses as Python"
    UNKNOWN = "it does not parse, but it may be Python that is newer than ours"


def script_at(path: str, *, is_named: bool = False) -> Script | None:
    """A script is an executable file with no suffix that starts with `#!`. Return None for any other, or a shell's.

    A file that the user or an installer has named needs only the `#!`.
    """
    if not is_named and _SUFFIX.search(path.rpartition(os.sep)[2]):
        return None
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return None
    is_executable = mode & 0o111  # for anybody, so that the verdict does not depend on the user
    if not (stat.S_ISREG(mode) and (is_executable or is_named)):
        return None
    try:
        with open(path, "rb") as file:
            if file.read(2) != b"#!":
                return None
            data = b"#!" + file.read(_MAX_READ)
    except OSError:
        return Script.PYTHON  # so that the scan reports it
    if _NAMES_PYTHON.match(data) or _parses(data):
        return Script.PYTHON
    return None if _NAMES_A_SHELL.match(data) else Script.UNKNOWN


def _parses(data: bytes) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
