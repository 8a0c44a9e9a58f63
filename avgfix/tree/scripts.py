"""Python scripts that have no suffix."""

from __future__ import annotations

import heapq
import os
import re
import stat
from collections import defaultdict
from collections.abc import Iterator

# pip and uv write the second form where the path of Python is long, or has a space.
_NAMES_PYTHON = re.compile(rb"#![^\n]*python|#!/bin/sh\n'''exec' [^\n]*python")
_SAMPLE = 100  # files of a series
_NUMBERS_ALIKE = str.maketrans("123456789abcdef", "0" * 15)


def names_python(path: str) -> bool:
    """Go by a file's first line. One that cannot be read may, so that the scan reports it."""
    try:
        with open(path, "rb", buffering=0) as file:
            return bool(_NAMES_PYTHON.match(file.read(1024)))
    except OSError:
        return True


def is_script(path: str) -> bool:
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    is_executable = bool(mode & 0o111)  # for anybody, so that the verdict does not depend on the user
    return stat.S_ISREG(mode) and is_executable and names_python(path)


def scripts_among(folder: str, names: list[str]) -> Iterator[str]:
    """Yield the paths of the scripts among some files of a folder.

    Asking for a file's mode takes longer than listing it. So a long series of files whose names differ only in their
    numbers, decimal or hexadecimal, is taken for data if it starts with no script.
    """
    series = defaultdict(list)
    shapes = "/".join(names).translate(_NUMBERS_ALIKE).split("/")
    for name, shape in zip(names, shapes, strict=False):
        series[shape].append(name)
    for members in series.values():
        found = _scripts(folder, heapq.nsmallest(_SAMPLE, members))
        yield from _scripts(folder, members) if found and len(members) > _SAMPLE else found


def _scripts(folder: str, names: list[str]) -> list[str]:
    return list(filter(is_script, (os.path.join(folder, name) for name in names)))
