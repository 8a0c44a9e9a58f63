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
_NAMES_A_SHELL = re.compile(rb"#![^\n]*\b(a|ba|c|da|fi|k|tc|z)?sh\s")
_OWN_PATH = re.compile(r"\$\{?0")
_MAX_READ = 5_000_000  # bytes. An installer can be a script with a whole archive at its end.


class Script(Enum):
    PYTHON = "its first line says so, or it parses as Python and is run as one program"
    UNKNOWN = "it may run Python that we cannot rewrite: a newer one, or a shell's here-documents"


def script_at(path: str, *, is_named: bool = False) -> Script | None:
    """A script is an executable file with no suffix that starts with `#!`.

    A file that the user or an installer has named needs only the `#!`.
    Return None for any other file, and for a shell's script that does not parse as Python.
    """
    if not is_named and has_a_suffix(path):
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
    return _language_of(data)


def has_a_suffix(path: str) -> bool:
    return bool(_SUFFIX.search(path.rpartition(os.sep)[2]))


def _language_of(data: bytes) -> Script | None:
    if _NAMES_PYTHON.match(data):
        return Script.PYTHON
    tree = _parsed(data)
    if not _NAMES_A_SHELL.match(data):
        return Script.PYTHON if tree else Script.UNKNOWN
    if not tree:
        return None
    # `python <<END` parses too. But each here-document is a program of its own, which an import must not miss.
    return Script.PYTHON if _hands_itself_over(tree) else Script.UNKNOWN


def _hands_itself_over(tree: ast.Module) -> bool:
    """The shell's part of such a script is a docstring to Python."""
    return bool(_OWN_PATH.search(ast.get_docstring(tree) or ""))


def _parsed(data: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(data)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
