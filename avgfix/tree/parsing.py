"""Parses a file's bytes, for those questions to which "it does not parse" is an answer and no error."""

from __future__ import annotations

import ast
import warnings

MAX_BYTES = 5_000_000


def parsed(data: bytes) -> ast.Module | None:
    if len(data) > MAX_BYTES:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(b"\n".join([*data.splitlines(), b""]))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
