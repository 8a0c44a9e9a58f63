"""Finds the line of the job that a collective comes from."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from types import FrameType
from typing import NamedTuple

import torch

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_TORCH = torch.__path__[0] + os.sep
_OURS = ("avgfix.guard", "avgfix.runtime", "_avgfix_runtime", "sitecustomize")
_ROUTES = {
    "distributed/fsdp/": "FSDP2",
    "distributed/tensor/": "DTensor",
    "_functional_collectives": "functional collective",
    "_avgfix.py": "avgfix plugin",
    "avgfix/plugin.py": "avgfix plugin",
}


class Caller(NamedTuple):
    via: str  # the part of torch that made the call, if the line did not make it itself
    path: str
    line: int


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def caller() -> Caller:
    """Return the nearest line outside torch, the standard library and avgfix."""
    paths = []
    for frame in _frames_behind_the_call():
        if not _is_machinery(frame.f_code.co_filename, str(frame.f_globals.get("__name__"))):
            break
        paths.append(frame.f_code.co_filename)
    path = frame.f_code.co_filename
    return Caller(_route(tuple(paths)), path if path.startswith("<") else os.path.abspath(path), frame.f_lineno)


def _frames_behind_the_call() -> Iterator[FrameType]:
    yield from stack(sys._getframe(1))
    # Autograd's own thread has no line of the job's, so go on with the thread that is waiting in `backward`.
    for top in sys._current_frames().values():
        if any(map(_runs_backward, stack(top))):
            yield from stack(top)


def _runs_backward(frame: FrameType) -> bool:
    return frame.f_code.co_name == "backward" and frame.f_globals.get("__name__") == "torch.autograd"


@cache
def _route(paths: tuple[str, ...]) -> str:
    return next((name for part, name in _ROUTES.items() if any(part in path for path in paths)), "")


@cache
def _is_machinery(path: str, module: str) -> bool:
    package = module.partition(".")[0]
    is_standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path[len(_STANDARD_LIBRARY) :]
    is_ours = module.startswith(_OURS) or path.endswith(("_avgfix.py", "avgfix/plugin.py"))
    is_generated = path.startswith(("<frozen", "<eval_with_key")) or "torchinductor" in path
    is_torch = package in ("torch", "typing_extensions") or path.startswith(_TORCH)
    return is_standard or is_ours or is_generated or is_torch
