"""Keeps the Python side of a Work alive while it passes through the dispatcher, which holds only its C++ side.

Without that side, a Work that is written in Python hangs its waiter, and a backend's Work loses the copies it keeps.
"""

from __future__ import annotations

import threading
import weakref
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from .. import plugin


class _Thread(threading.local):
    def __init__(self) -> None:
        self.last: tuple[Any, Any] | None = None  # a weak reference to a group, and the Work last handed out


_thread = _Thread()
_unused: set[_Lent] = set()  # of callers that may be written in C++, and may wait at any time


def forget_the_last() -> None:
    """Call this at each collective. The caller of the one before has its Work by now."""
    _thread.last = None


def boxed(work: Any, group: Any, is_for_python: bool) -> Any:
    """Return a Work in the form that a kernel returns it in."""
    if isinstance(work, plugin._MeanWork):
        work = _Lent(work, is_for_python)
    elif work not in plugin._copies_by_work:
        return work.boxed()
    _thread.last = (weakref.ref(group, _forget_with_its_group), work)
    return work.boxed()


def _forget_with_its_group(reference: Any) -> None:
    """A Work may keep the connections of a destroyed group open."""
    if _thread.last and _thread.last[0] is reference:
        forget_the_last()


class _Lent(plugin._MeanWork):
    """A Work that is kept alive until its caller first uses it."""

    def __init__(self, work: Any, is_for_python: bool) -> None:
        super().__init__()
        self._work = work
        self._is_for_python = is_for_python
        self._is_registered = plugin._takes_works_as_graph_inputs()  # torch then lists it, and may wait for it too
        if not is_for_python:
            _unused.add(self)

    def _used(self) -> Any:
        if not self._is_registered:
            _unused.discard(self)
        if self._is_for_python and _thread.last and _thread.last[1] is self:
            forget_the_last()
        return self._work

    def wait(self, timeout: Any = None) -> bool:
        self._work.wait(timeout)
        if self._is_registered:
            self._leave_the_registry(timeout)
        self._used()
        return True

    def _leave_the_registry(self, timeout: Any) -> None:
        if timeout == timedelta(0):  # torch itself is waiting, and has taken it off its list
            self._is_registered = False
        elif plugin._takes_works_as_graph_inputs():
            dist.Work.synchronize(self)  # as a backend's `wait` does
            self._is_registered = False

    def is_completed(self) -> bool:
        return bool(self._used().is_completed())

    def is_success(self) -> bool:
        return bool(self._used().is_success())

    def get_future(self) -> Any:
        return self._used().get_future()
