"""A fixed file's imports of helpers, apart from the rest. Their spelling depends on the tree and on the release."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from avgfix.analysis.syntax.source import Source, parse
from avgfix.codemods.imports.order import module_name
from avgfix.errors import FileError
from avgfix.tree.stamp import COPY, PLUGIN, helper_names

_COMMENT = re.compile(rb"#.*")


class Parts(NamedTuple):
    """A file, with its imports of helpers taken apart from the rest."""

    lines: list[bytes]  # the rest, without blank lines
    names: set[bytes]
    comments: set[bytes]
    origins: set[str]  # the modules that they import from

    @property
    def imports(self) -> set[bytes]:
        """All that the imports say, however they are spelled."""
        return self.names | self.comments


def apart(data: bytes) -> Parts:
    lines = data.splitlines()
    names: set[bytes] = set()
    comments: set[bytes] = set()
    origins: set[str] = set()
    dropped: set[int] = set()
    for node, own in _imports_of_helpers(data):
        dropped.update(own)
        names.update(alias.name.encode() for alias in ast.walk(node) if isinstance(alias, ast.alias))
        comments.update(comment for index in own for comment in _COMMENT.findall(lines[index]))
        origins.update(module_name(inner) for inner in ast.walk(node) if isinstance(inner, ast.ImportFrom))
    rest = [line for index, line in enumerate(lines) if line.strip() and index not in dropped]
    return Parts(rest, names, comments, origins)


def without_helper_imports(data: bytes) -> bytes:
    """Take them out, each with the blank line that sets it apart, if it stands by itself."""
    lines = data.splitlines(keepends=True)
    blank = {index for index, line in enumerate(lines) if not line.strip()}
    dropped: set[int] = set()
    for _, own in _imports_of_helpers(data):
        dropped.update(own)
        if {own.start - 1, own.stop} <= blank:
            dropped.add(own.stop)
    return b"".join(line for index, line in enumerate(lines) if index not in dropped)


def helpers_mentioned(data: bytes) -> int:
    return sum(data.count(name.encode()) for name in helper_names())


def can_be_parsed(data: bytes) -> bool:
    try:
        _parsed(data)
    except FileError:
        return False
    return True


def is_the_plugin(origin: str) -> bool:
    return origin == PLUGIN or origin.rpartition(".")[2] == COPY


def other_helper(path: str, origins: set[str], expected: set[str]) -> str | None:
    """Return a module among a file's origins that only another `--helper` or a person would have chosen."""
    copies = set(filter(is_the_plugin, origins)) - {PLUGIN}
    others = origins - copies - expected
    # Releases differ in which scripts get the installed plugin. None gave a module of a package nothing else.
    if copies or not os.path.exists(os.path.join(os.path.dirname(path), "__init__.py")):
        others.discard(PLUGIN)
    return min(others, default=None)


def _imports_of_helpers(data: bytes) -> Iterator[tuple[ast.stmt, range]]:
    """Yield each statement that has its lines to itself, with their indexes."""
    lines = data.splitlines()
    for node in ast.walk(_parsed(data)):
        if not isinstance(node, ast.stmt) or not _only_imports_helpers(node):
            continue
        own = range(node.lineno - 1, node.end_lineno or node.lineno)
        shares_a_line = lines[own[0]][: node.col_offset].strip() or b";" in _COMMENT.sub(b"", lines[own[-1]])
        if not shares_a_line:
            yield node, own


def _parsed(data: bytes) -> ast.Module:
    return parse(Source("", data).text, "")


def _only_imports_helpers(node: ast.stmt) -> bool:
    if isinstance(node, ast.Try):
        inner = [*node.body, *(statement for handler in node.handlers for statement in handler.body)]
        return not (node.orelse or node.finalbody) and all(map(_only_imports_helpers, inner))
    if not isinstance(node, ast.ImportFrom):
        return False
    return all(alias.name in helper_names() for alias in node.names)
