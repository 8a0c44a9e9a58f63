"""Changes as a git-style patch, which is the same on every run."""

from __future__ import annotations

import base64
import difflib
import hashlib
import io
import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import replace

from avgfix.errors import AvgfixError
from avgfix.tree.change import Change
from avgfix.tree.layout import git_root, upwards

_ESCAPES = {ord("\t"): b"\\t", ord("\n"): b"\\n", ord('"'): b'\\"', ord("\\"): b"\\\\"}
AUTHOR = "avgfix <avgfix@avgfix.invalid>"
SUBJECT = "Avoid ReduceOp.AVG on backends that lack it"
COMMIT_BODY = """\
Some backends abort on ReduceOp.AVG or return a wrong number. Average
with SUM and a division there, and set force-sum after each fully_shard.

Made by avgfix.
"""
_MAIL = f"""\
From 0000000000000000000000000000000000000000 Mon Sep 17 00:00:00 2001
From: {AUTHOR}
Subject: [PATCH] {SUBJECT}
MIME-Version: 1.0
Content-Type: text/plain; charset=UTF-8
Content-Transfer-Encoding: {{encoding}}

"""


def as_patch(changes: Sequence[Change], root: str) -> bytes:
    return b"".join(_file_patch(change, os.fsencode(os.path.relpath(change.path, root))) for change in changes)


def as_mbox(changes: Sequence[Change], root: str) -> bytes:
    repositories = sorted({os.path.relpath(git_root(change.path) or root) for change in changes})
    if len(repositories) > 1:
        listed = " and ".join(repositories)
        way_out = "Make a mail for each by itself, and leave the others out with --exclude or `exclude`"
        raise AvgfixError(f"the sites are in several git repositories, {listed}. {way_out}")
    body = f"{COMMIT_BODY}---\n".encode() + as_patch(_as_committed(changes, root), root)
    if b"\r" in body:  # `git am` strips carriage returns from a plain mail
        return _MAIL.format(encoding="base64").encode() + base64.encodebytes(body)
    return _MAIL.format(encoding="8bit").encode() + body


def _as_committed(changes: Sequence[Change], root: str) -> list[Change]:
    """Undo git's conversion of line ends at checkout, since `git am` patches the index."""
    command = ["git", "--literal-pathspecs", "ls-files", "--eol", "-z", "--", *(change.path for change in changes)]
    try:
        rows = subprocess.run(command, cwd=root, capture_output=True, check=True).stdout.split(b"\0")
    except (OSError, subprocess.CalledProcessError):
        rows = []  # no git, or no repository
    converted = {os.path.join(root, os.fsdecode(row.partition(b"\t")[2])) for row in rows if row.startswith(b"i/lf")}
    return [_with_lf(change) if change.path in converted else change for change in changes]


def _with_lf(change: Change) -> Change:
    if not change.before:
        return change
    return replace(change, before=change.before.replace(b"\r\n", b"\n"), after=change.after.replace(b"\r\n", b"\n"))


def advice(root: str, *, mbox: bool) -> list[str]:
    """Name the command that applies a patch, where the obvious one would fail or do nothing."""
    folder = shlex.quote(os.path.relpath(root))
    if git_root(root) == root:
        command = f"git -C {folder} {'am' if mbox else 'apply'}"
        is_other = git_root(os.getcwd()) not in (None, root)
        return [f"the sites are in a repository of their own, so give this to `{command}`"] if is_other else []
    if any(os.path.exists(os.path.join(outer, ".git")) for outer in upwards(root)):
        return [f"`git apply` would pass over these files in silence. Give this to `patch -p1 -d {folder}`"]
    return []


def _quoted(name: bytes) -> bytes:
    """Quote a path as git does. GNU patch also needs that for a name with a space."""
    escaped = b"".join(map(_escaped, name))
    return name if escaped == name and b" " not in name else b'"%b"' % escaped


def _escaped(byte: int) -> bytes:
    if byte in _ESCAPES:
        return _ESCAPES[byte]
    return bytes([byte]) if 32 <= byte < 127 else b"\\%03o" % byte


def _blob(data: bytes | None) -> bytes:
    """Name contents as git does, which lets `git apply --3way` merge."""
    if data is None:
        return b"0" * 12
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()[:12].encode()


def _file_patch(change: Change, name: bytes) -> bytes:
    old = _quoted(b"a/" + name)
    new = _quoted(b"b/" + name)
    lines = [b"diff --git %b %b\n" % (old, new)]
    if change.before is None:
        lines.append(b"new file mode 100644\n")
        old = b"/dev/null"
    lines.append(b"index %b..%b\n" % (_blob(change.before), _blob(change.after)))
    # Git ends lines at LF only, whatever the file's own convention.
    before = io.BytesIO(change.before or b"").readlines()
    after = io.BytesIO(change.after).readlines()
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, old, new):
        lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)
