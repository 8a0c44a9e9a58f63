"""Says what a script is, and whether it is Python."""

from __future__ import annotations

import ast
import os
import re
import stat
from enum import Enum
from itertools import pairwise

from avgfix.tree.parsing import MAX_BYTES, parsed

ZIP_ENTRY = b"PK\x03\x04"  # each file in a zip starts so

_SUFFIX = re.compile(r".\.[^\W\d][^.]*$")  # a version, as in `run_qwen2.5-7b`, is none
# pip and uv write the second form where the path of Python is long, or has a space.
_NAMES_PYTHON = re.compile(rb"#![^\r\n]*python[^/\s]*(?!\S)|#!/bin/sh\n'''exec' [^\n]*python")
_A_SHELL = re.compile(rb"sh[-.\d]*$")  # with or without a version
_OWN_PATH = re.compile(rb"\$\{?0")
_MAX_START = 8192  # bytes, for a line or two that hold a path


class Script(Enum):
    PYTHON = "its first line says so, or it parses as Python and is run as one program"
    OTHER = "it is not scanned, and may run Python all the same: a newer one, a shell's here-documents, or a zip"


def script_at(path: str, *, is_named: bool = False) -> Script | None:
    """A script is an executable file with no suffix that starts with `#!`. Return None for any other file.

    A file that the user or an installer has named needs only the `#!`.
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
            data = b"#!" + file.read(MAX_BYTES)  # an installer can be a script with a whole archive at its end
    except OSError:
        return Script.PYTHON  # so that the scan reports it
    return Script.PYTHON if is_a_python_script(data) else Script.OTHER


def has_a_suffix(path: str) -> bool:
    return bool(_SUFFIX.search(path.rpartition(os.sep)[2]))


def is_a_python_script(data: bytes) -> bool:
    if ZIP_ENTRY in data:
        return False
    start = data[:_MAX_START]
    if _NAMES_PYTHON.match(start):
        return True
    if b"import" not in data:  # then it cannot reach torch or the tree, and is not worth a parse
        return False
    if not _names_a_shell(start.splitlines()[0]):
        return parsed(data) is not None
    # `python <<END` parses too. But each here-document is a program of its own, which an import must not miss.
    return _hands_itself_over(data)


def _names_a_shell(first_line: bytes) -> bool:
    """An option and its value are no program, as in `uv run --refresh --with trimesh`."""
    for before, word in pairwise([b"", *first_line.split()]):
        if _A_SHELL.search(word) and not word.startswith(b"-") and not before.startswith(b"--"):
            return True
    return False


def _hands_itself_over(data: bytes) -> bool:
    """The shell's part of such a script is a docstring to Python, and names the script itself."""
    tree = parsed(data) if _OWN_PATH.search(data) else None
    docstring = ast.get_docstring(tree) if tree else None
    return bool(docstring and _OWN_PATH.search(docstring.encode(errors="replace")))
