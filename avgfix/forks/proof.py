"""Proves that a commit holds nothing but what avgfix generates, whichever release made it.

The proof is to generate the fixes again, on the commit's parent. An older release may have fixed fewer sites, spelled
its imports in another way, and copied another revision of the plugin. It changed nothing else.
"""

from __future__ import annotations

import ast
import difflib
import os
from collections.abc import Mapping
from pathlib import Path

from avgfix.errors import AvgfixError, FileError
from avgfix.forks.git import LINK, SUBMODULE, Difference, Git
from avgfix.forks.helper_imports import apart, other_helper
from avgfix.tree.stamp import COPY, fingerprint, prose_digest, read_stamp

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
        "ae2eeb8e31a82876",
        "24ea60f589321ecd",
    }
)

_Hunk = tuple[int, int, tuple[bytes, ...]]  # the old lines from and to, and the new ones


class NotGeneratedError(AvgfixError):
    """A commit holds something that avgfix would not make again."""


def require_generated(git: Git, commit: str, generated: Mapping[str, bytes]) -> None:
    """Raise if avgfix would not make a commit's changes again.

    The parent must be checked out. `generated` is what avgfix makes of it today.
    """
    handwritten = []
    other_helpers = {}
    for item in git.differences(f"{commit}^", commit):
        could_be_generated = item.path in generated or os.path.basename(item.path) == f"{COPY}.py"
        if not (could_be_generated and (_is_a_plain_edit(item) or _replaces_a_link(git, item))):
            handwritten.append(item.path)
            continue
        before = _contents_before(git, item)
        after = git.output("cat-file", "blob", item.new_blob)
        today = generated.get(item.path)
        if not _is_generated(item.path, before, after, today):
            handwritten.append(item.path)
        elif before and today:
            path = os.path.join(git.folder, item.path)
            if helper := other_helper(path, apart(after).origins, expected=apart(today).origins):
                other_helpers[helper] = item.path
    if handwritten:
        raise NotGeneratedError(
            f"move your own changes to {', '.join(handwritten)} out of commit {commit[:12]}, "
            "or give it another subject. avgfix would not make them again"
        )
    for helper, path in other_helpers.items():
        raise NotGeneratedError(
            f"give `--helper {helper}`, since commit {commit[:12]} makes {path} import the helpers from there. "
            "If you wrote that import, move it out of the commit. To change the helper, drop the commit with git"
        )


def _is_a_plain_edit(item: Difference) -> bool:
    is_new = (item.status, item.new_mode) == ("A", "100644")
    is_edited = item.status == "M" and item.old_mode == item.new_mode and item.new_mode not in (SUBMODULE, LINK)
    return is_new or is_edited


def _replaces_a_link(git: Git, item: Difference) -> bool:
    """avgfix puts a file in the place of a link, with the mode of the file that the link led to."""
    path = os.path.join(git.folder, item.path)
    mode = "100755" if os.access(path, os.X_OK) else "100644"
    return (item.old_mode, item.new_mode) == (LINK, mode) and os.path.isfile(path)


def _contents_before(git: Git, item: Difference) -> bytes | None:
    if item.old_mode == LINK:
        return Path(git.folder, item.path).read_bytes()
    return git.output("cat-file", "blob", item.old_blob) if item.status == "M" else None


def _is_generated(path: str, before: bytes | None, after: bytes, today: bytes | None) -> bool:
    try:
        if os.path.basename(path) == f"{COPY}.py":
            return _is_a_released_plugin(after) and (before is None or _is_a_released_plugin(before))
        return before is not None and today is not None and _changes_no_more(before, after, today)
    except (FileError, SyntaxError, ValueError):
        return False


def _is_a_released_plugin(data: bytes) -> bool:
    """Its header is carried over to the next copy, so that may say anything."""
    stamp = read_stamp(data)
    if not stamp or fingerprint(ast.parse(data)) != stamp.fingerprint:
        return False
    return prose_digest(data[stamp.offset :]) in RELEASED_PROSE


def _changes_no_more(before: bytes, after: bytes, today: bytes) -> bool:
    old, committed, generated = map(apart, (before, after, today))
    if not old.imports <= committed.imports <= generated.imports:
        return False
    return _hunks(old.lines, committed.lines) <= _hunks(old.lines, generated.lines)


def _hunks(old: list[bytes], new: list[bytes]) -> set[_Hunk]:
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return {(start, end, tuple(new[first:last])) for tag, start, end, first, last in opcodes if tag != "equal"}
