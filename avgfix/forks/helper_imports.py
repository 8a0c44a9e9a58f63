"""A fixed file's imports of helpers, apart from the rest. Their spelling depends on the tree and on the release."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from avgfix.codemods.imports.order import module_name
from avgfix.tree.stamp import helper_names

_COMMENT = re.compile(rb"#.*")


class Parts(NamedTuple):
    """A file, with its imports of helpers taken apart from the rest."""

    lines: list[bytes]  # the rest, without blank lines
    imports: set[bytes]  # their names and comments
    origins: set[str]  # the modules that they import from


def apart(data: bytes) -> Parts:
    lines = data.splitlines()
    imports: set[bytes] = set()
    origins: set[str] = set()
    dropped: set[int] = set()
    for node in ast.walk(ast.parse(data)):
        if not isinstance(node, ast.stmt) or not _only_imports_helpers(node):
            continue
        own = range(node.lineno - 1, node.end_lineno or node.lineno)
        shares_a_line = lines[own[0]][: node.col_offset].strip() or b";" in _COMMENT.sub(b"", lines[own[-1]])
        if not shares_a_line:
            dropped.update(own)
            imports.update(alias.name.encode() for alias in ast.walk(node) if isinstance(alias, ast.alias))
            imports.update(comment for index in own for comment in _COMMENT.findall(lines[index]))
            origins.update(module_name(inner) for inner in ast.walk(node) if isinstance(inner, ast.ImportFrom))
    rest = [line for index, line in enumerate(lines) if line.strip() and index not in dropped]
    return Parts(rest, imports, origins)


def _only_imports_helpers(node: ast.stmt) -> bool:
    if isinstance(node, ast.Try):
        inner = [*node.body, *(statement for handler in node.handlers for statement in handler.body)]
        return not (node.orelse or node.finalbody) and all(map(_only_imports_helpers, inner))
    if not isinstance(node, ast.ImportFrom):
        return False
    return all(alias.name in helper_names() for alias in node.names)
