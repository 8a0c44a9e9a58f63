"""The guard: turns each AVG that reaches a backend into SUM and a division, whichever code sends it.

`avgfix vendor` copies this file, with `errors.py`, `plugin.py` and `runtime/`, into a vendor's own package.
So these files import each other relatively, and nothing else of avgfix.
"""

from __future__ import annotations

import functools
import sys

from . import plugin
from .errors import GuardError
from .plugin import dist  # type: ignore[attr-defined]  # None without torch
from .runtime.children import repeat_in_children

__all__ = ["install"]

_earlier_calls: set[tuple[frozenset[str], bool, bool]] = set()


def install(*backends: str, strict: bool = False, quiet: bool = False) -> None:
    """Turn each AVG for these backends, by default all but NVIDIA's NCCL, into SUM and a division.

    Each line that sends one is printed once, unless `quiet` is set. With `strict`, the AVG raises instead.
    Every rank must call this: a mix of guarded and unguarded ranks gets a wrong number and no error.
    Where the guard cannot work, this says so on standard error and raises AvgfixError.
    """
    try:
        names = frozenset(map(_checked_name, backends))
        _require_a_recent_torch()
        plugin._mode()  # raises if AVGFIX_MODE is mistyped
        from .runtime.meeting import first_copy  # it needs torch

        first_copy().cover(names, GuardError if strict else None, quiet)
    except Exception as error:
        # verl swallows what a plugin raises.
        print(f"avgfix: error: the guard is NOT installed: {error}", file=sys.stderr, flush=True)
        raise GuardError(f"avgfix's guard cannot be installed: {error}") from error
    if (names, strict, quiet) not in _earlier_calls:
        _earlier_calls.add((names, strict, quiet))
        repeat_in_children(functools.partial(install, *backends, strict=strict, quiet=quiet))


def _checked_name(backend: object) -> str:
    if not isinstance(backend, str) or not backend or any(mark in backend for mark in ":, "):
        raise ValueError(f'a backend is given by its name, such as "xccl", not as {backend!r}')
    return backend.lower()


def _require_a_recent_torch() -> None:
    # Before 2.8, a collective does not tell whether its caller waits for it.
    if not hasattr(getattr(dist, "AllreduceOptions", None), "asyncOp"):
        raise RuntimeError("it needs torch 2.8 or later, with torch.distributed")
