"""Finds the line of the job that a collective comes from."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from functools import cache
from itertools import takewhile
from types import FrameType
from typing import NamedTuple

import torch

from .. import plugin

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_TORCH = torch.__path__[0] + os.sep
_RUNTIME = os.path.dirname(__file__) + os.sep
_PLUGIN_FILES = ("/_avgfix.py", "avgfix/plugin.py", plugin.__file__)
_OWN_FRAMES = 3  # at least this many stand between a collective and the search, and looking at a frame is slow

# A part of a path on the stack, and what to call that way to the backend. The first that matches counts.
_ROUTES = {
    "distributed/fsdp/": "FSDP2",
    "distributed/tensor/": "DTensor",
    "_functional_collectives": "functional collective",
    **dict.fromkeys(_PLUGIN_FILES, "avgfix plugin"),
}


class Caller(NamedTuple):
    via: str  # the part of torch that made the call, if the line did not make it itself
    path: str
    line: int


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def frame_of_the_job() -> FrameType:
    """Return the nearest frame outside torch, the standard library and avgfix, or else the outermost one."""
    frame = _past_the_machinery(sys._getframe(_OWN_FRAMES))
    if frame.f_back is None and _is_machinery(frame):
        # Autograd's own thread has no line of the job's, so go on with the thread that is waiting in `backward`.
        for top in sys._current_frames().values():
            if any(map(_runs_backward, stack(top))):
                return _past_the_machinery(top)
    return frame


def caller() -> Caller:
    job = frame_of_the_job()
    passed = takewhile(_is_machinery, stack(sys._getframe()))
    via = _route(tuple(frame.f_code.co_filename for frame in passed))
    path = job.f_code.co_filename
    if not path.startswith("<"):  # such as <string>
        path = os.path.abspath(path)
    return Caller(via, path, job.f_lineno)


def _past_the_machinery(frame: FrameType) -> FrameType:
    # `_is_machinery` is spelled out, since this runs for several frames at each AVG.
    while _is_machinery_file(frame.f_code.co_filename, frame.f_globals.get("__name__")) and (outer := frame.f_back):
        frame = outer
    return frame


def _runs_backward(frame: FrameType) -> bool:
    return frame.f_code.co_name == "backward" and frame.f_globals.get("__name__") == "torch.autograd"


@cache
def _route(paths: tuple[str, ...]) -> str:
    for part, name in _ROUTES.items():
        if any(part in path for path in paths):
            return name
    return ""


def _is_machinery(frame: FrameType) -> bool:
    return _is_machinery_file(frame.f_code.co_filename, frame.f_globals.get("__name__"))


@cache
def _is_machinery_file(path: str, module: str | None) -> bool:
    is_standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path.removeprefix(_STANDARD_LIBRARY)
    is_ours = path.startswith(_RUNTIME) or path.endswith(_PLUGIN_FILES)
    is_generated = path.startswith(("<frozen", "<eval_with_key")) or "torchinductor" in path
    is_torch = path.startswith(_TORCH) or str(module).partition(".")[0] in ("torch", "typing_extensions")
    return is_standard or is_ours or is_generated or is_torch
