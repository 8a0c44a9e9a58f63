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


class Stamp(NamedTuple):
    revision: int
    fingerprint: str
    offset: int  # what stands before this is the user's header


def read_stamp(data: bytes) -> Stamp | None:
    match = _STAMP.search(data) if b"# avgfix plugin:" in data else None
    return Stamp(int(match[1]), match[2].decode(), match.start()) if match else None


def plugin_source() -> bytes:
    with open(os.path.join(os.path.dirname(avgfix.__file__), "plugin.py"), "rb") as file:
        return file.read().replace(b"\r\n", b"\n")


@cache
def helper_names() -> frozenset[str]:
    """Return the plugin's `__all__`, without importing torch. It is the one list of the helpers."""
    listed = plugin_source().partition(b"__all__ = [")[2].partition(b"]")[0]
    return frozenset(re.findall(r"\w+", listed.decode()))


def helper_origins(data: bytes) -> set[str]:
    """Return the modules that a file imports any helper from."""
    helpers = [name for name in sorted(helper_names()) if name.encode() in data]
    statement = rf"from[ \t]+([\w.]+)[ \t]+import[\s(\w,]*?\b(?:{'|'.join(helpers)})\b"
    return set(map(bytes.decode, re.findall(statement.encode(), data))) if helpers else set()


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
