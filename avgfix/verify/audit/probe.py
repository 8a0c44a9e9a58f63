"""Runs inside every Python process of an audited job, as its `sitecustomize`, and logs each AVG.

It is copied to a temporary folder, with what it imports, and logs beside itself. The job need not have avgfix.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.machinery
import importlib.util
import mmap
import os
import sys
from typing import Any

LOG = "events.log"
CHILDREN = "_avgfix_children"  # the name of probe_children.py beside the copy
GUARD = "_avgfix_audit"  # and that of the package which holds the files of the guard
_PLACE = ("rank", "size")
_FOLDER = os.path.dirname(os.path.abspath(__file__))

_watched_torch: list[object] = []
_marks: list[mmap.mmap] = []  # this file, mapped into memory to show from outside that the process is watched
_group_makers: set[int] = set()
_places: set[tuple[int, ...]] = set()  # each a process, its rank in a group, and that group's size


def _log(*event: object) -> None:
    with contextlib.suppress(OSError):  # a process may outlive the audit
        descriptor = os.open(os.path.join(_FOLDER, LOG), os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, ascii(event).encode() + b"\n")  # one write, so it is whole even after a kill
        finally:
            os.close(descriptor)


def _log_an_avg(is_guarded: bool, collective: str, via: str, path: str, line: int) -> None:
    _log("guarded" if is_guarded else "avg", collective, via, path, line)


def _log_the_groups(base: Any) -> None:
    original = base.__init__

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if os.getpid() not in _group_makers:
            _group_makers.add(os.getpid())
            _log("group")
        # The numbers are taken from the arguments, since a subclass cannot answer before its own __init__ has run.
        numbers = [item for item in (*args, *map(kwargs.get, _PLACE)) if isinstance(item, int)]
        if len(numbers) == len(_PLACE) and (place := (os.getpid(), *numbers)) not in _places:
            _places.add(place)
            _log("rank", *numbers)

    base.__init__ = initialise


def _watch(torch: Any) -> None:
    try:
        if torch.distributed.is_available():
            importlib.import_module(f"{GUARD}.runtime.meeting").first_copy().watch(_log_an_avg)
            _log_the_groups(torch.distributed.ProcessGroup)
    except Exception as error:  # the job must run on, and the report must not look clean
        _log("blind", f"torch {torch.__version__}: {error}")
    else:
        _watched_torch.append(torch)
        _log("torch")


class _AfterTorch:
    """An import finder that finds nothing, but acts once torch has been imported."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                if module.__name__ == "torch" and hasattr(module, "distributed"):
                    _watch(module)

            spec.loader.exec_module = execute_and_watch  # type: ignore[method-assign]
        return spec


def _forked() -> None:
    _log("process")
    if _watched_torch:
        _log("torch")


def _start() -> None:
    _log("process")
    with open(__file__, "rb") as file:
        _marks.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    importlib.import_module(CHILDREN).watch(functools.partial(_log, "blind"))
    importlib.import_module(GUARD)  # while its folder is on the path
    os.register_at_fork(after_in_child=_forked)
    if "torch" in sys.modules:  # a .pth file has imported it
        _watch(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterTorch())
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)  # the one that this file hides
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _start()
