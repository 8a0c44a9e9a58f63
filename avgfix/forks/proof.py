"""Proves that a commit holds nothing but what avgfix generates, whichever release made it.

The proof is to generate the fixes again, on the commit's parent. An older release may have fixed fewer sites, spelled
its imports in another way, and copied another revision of the plugin. It changed nothing else.
"""

from __future__ import annotations

import ast
import difflib
import os
import re
from collections.abc import Mapping

from avgfix.forks.git import Git
from avgfix.tree.stamp import COPY, fingerprint, helper_names, prose_digest, read_stamp

# `prose_digest` of each plugin.py that has been released. A test holds this list to the history.
RELEASED_PROSE = frozenset(
    {
        "aab12dab3a2099af",
        "fa8d578a2d3fb897",
        "ceacb16de9544270",
        "072e68f74e9aaf14",
        "31a68eb52c4b49fb",
        "bdb702a2e70b3c60",
        "1cc4d05488039cc3",
        "3f331ffd426657d8",
        "1db2ea736cf01986",
        "82b8891e100556b2",
        "10d6f67484e02a2a",
    }
)
_COMMENT = re.compile(rb"#.*")

_Hunk = tuple[int, int, tuple[bytes, ...]]  # the old lines from and to, and the new ones


def handwritten_files(git: Git, commit: str, generated: Mapping[str, bytes]) -> list[str]:
    """List the files in which a commit has a change of somebody's own. `generated` is what avgfix makes today."""
    fields = git("diff-tree", "-r", "-z", "--no-renames", f"{commit}^", commit).split("\0")[:-1]
    found = []
    for summary, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_blob, new_blob, status = summary.removeprefix(":").split()
        is_plain = (status, new_mode) == ("A", "100644") or (status == "M" and old_mode == new_mode != "160000")
        if not (is_plain and path.endswith(".py")):
            found.append(path)
            continue
        before = git.output("cat-file", "blob", old_blob) if status == "M" else None
        if not _is_generated(path, before, git.output("cat-file", "blob", new_blob), generated.get(path)):
            found.append(path)
    return found


def _is_generated(path: str, before: bytes | None, after: bytes, today: bytes | None) -> bool:
    try:
        if os.path.basename(path) == f"{COPY}.py":
            return _is_a_released_plugin(after) and (before is None or _is_a_released_plugin(before))
        return before is not None and today is not None and _changes_no_more(before, after, today)
    except (SyntaxError, ValueError):
        return False


def _is_a_released_plugin(data: bytes) -> bool:
    """Its header is carried over to the next copy, so that may say anything."""
    stamp = read_stamp(data)
    if not stamp or fingerprint(ast.parse(data)) != stamp.fingerprint:
        return False
    return prose_digest(data[stamp.offset :]) in RELEASED_PROSE


def _changes_no_more(before: bytes, after: bytes, today: bytes) -> bool:
    old, old_imports = _apart(before)
    committed, committed_imports = _apart(after)
    generated, generated_imports = _apart(today)
    if not old_imports <= committed_imports <= generated_imports:
        return False
    return _hunks(old, committed) <= _hunks(old, generated)


def _apart(data: bytes) -> tuple[list[bytes], set[bytes]]:
    """Return a file's lines without blank ones and imports of helpers; and the names and comments of those imports."""
    lines = data.splitlines()
    imports: set[bytes] = set()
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
    return [line for index, line in enumerate(lines) if line.strip() and index not in dropped], imports


def _only_imports_helpers(node: ast.stmt) -> bool:
    if isinstance(node, ast.Try):
        inner = [*node.body, *(statement for handler in node.handlers for statement in handler.body)]
        return not (node.orelse or node.finalbody) and all(map(_only_imports_helpers, inner))
    if not isinstance(node, ast.ImportFrom):
        return False
    return all(alias.name in helper_names() for alias in node.names)


def _hunks(old: list[bytes], new: list[bytes]) -> set[_Hunk]:
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return {(start, end, tuple(new[first:last])) for tag, start, end, first, last in opcodes if tag != "equal"}
