"""The plugin's names, and the stamp that marks a copy of it: its revision, and a fingerprint of its code."""

from __future__ import annotations

import ast
import os
import re
from functools import cache
from typing import NamedTuple

import avgfix

PLUGIN = "avgfix.plugin"
COPY = "_avgfix"

# Stored in users' trees: later releases must go on reading this form, and computing this fingerprint.
_STAMP = re.compile(rb"(?:^|(?<=[\r\n])|(?<=^\xef\xbb\xbf))# avgfix plugin: revision (\d+), code ([0-9a-f]{16})")

_ANY_STAMP = re.compile(r"# avgfix (?:plugin|guard): ")


class Stamp(NamedTuple):
    revision: int
    fingerprint: str
    offset: int  # what stands before this is the user's header


def is_a_copy(module: str) -> bool:
    return module.rpartition(".")[2] == COPY


def names_the_plugin(module: str) -> bool:
    return module == PLUGIN or is_a_copy(module)


def read_stamp(data: bytes) -> Stamp | None:
    match = _STAMP.search(data) if b"# avgfix plugin:" in data else None
    return Stamp(int(match[1]), match[2].decode(), match.start()) if match else None


def plugin_source() -> bytes:
    with open(os.path.join(os.path.dirname(avgfix.__file__), "plugin.py"), "rb") as file:
        return file.read().replace(b"\r\n", b"\n")


@cache
def helper_names() -> frozenset[str]:
    """Return the plugin's `__all__`, without importing torch. It is the one list of the helpers."""
    for statement in ast.parse(plugin_source()).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__":
            return frozenset(ast.literal_eval(statement.value))
    raise AssertionError("plugin.py has lost its __all__")


def current_revision() -> int:
    stamp = read_stamp(plugin_source())
    assert stamp, "plugin.py has lost its stamp"
    return stamp.revision


def known_faults(revision: int) -> str | None:
    """Say when a revision gives wrong numbers, if it is known to."""
    if revision <= 3:
        return "for tied weights, on AMD's RCCL, when ranks call in different ways, and more"
    if revision == 4:
        return "on AMD's RCCL, when ranks call in different ways, under a hook on FSDP2's gradients, and more"
    return None


def fingerprint(tree: ast.Module) -> str:
    """Hash a module's code, alike on every Python and whatever its layout, comments, docstrings and import order."""
    import hashlib

    imports = set()
    words = []
    pending: list[object] = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, (ast.Import, ast.ImportFrom)):
            imports |= {f"{getattr(item, 'module', '')} {alias.name} {alias.asname}" for alias in item.names}
        elif isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant) and type(item.value.value) is str:
            continue
        elif isinstance(item, ast.Constant):
            words.append(ascii(item.value))
        elif isinstance(item, ast.AST):
            words.append(type(item).__name__)
            for name, value in sorted(ast.iter_fields(item)):
                if value is not None and value != []:  # newer Pythons add fields, empty in older code
                    pending += [value, name]
        elif isinstance(item, list):
            pending += ["]", *item]
        else:
            words.append(str(item))
    return hashlib.sha256("\n".join([*sorted(imports), *words]).encode()).hexdigest()[:16]


def prose_digest(code: bytes) -> str:
    """Hash the words of the comments and docstrings, which `fingerprint` leaves out. Stamps do not count."""
    import hashlib
    import io
    import tokenize

    tokens = tokenize.tokenize(io.BytesIO(b"\n".join(code.splitlines())).readline)
    texts = [token.string for token in tokens if token.type == tokenize.COMMENT and not _ANY_STAMP.match(token.string)]
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str):
            texts.append(node.value.value)
    return hashlib.sha256(" ".join(" ".join(texts).split()).encode()).hexdigest()[:16]


def as_comments(header: str | None) -> bytes:
    comment = ""
    for line in (header or "").strip("\r\n").splitlines():
        marked = line if line.startswith("#") else f"# {line}"
        comment += marked.rstrip() + "\n"
    return comment.encode()


def renewed_header(old: bytes, header: str | None) -> bytes:
    """Keep what stands above a stamp, unless it lacks the header that is asked for."""
    return old if as_comments(header) in old.replace(b"\r\n", b"\n") else as_comments(header)
