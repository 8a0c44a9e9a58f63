"""Knows whether an intercepted collective stands inside a coalescing block, and so runs only when that ends."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

from .. import plugin
from .callers import stack
from .calls import Call


class _Started(threading.local):
    """The blocks between `_start_coalescing` and `_end_coalescing`.

    Such a block belongs to the thread, and not to the group: it defers the calls of every group of that backend.
    """

    def __init__(self) -> None:
        self.blocks: dict[str, plugin._Block] = {}  # by the backend's name
        self.backends: list[Any] = []  # those that were started. The block lasts until the last of a name has ended.


_started = _Started()


def block_around(call: Call) -> plugin._Block | None:
    if _started.blocks:
        backend = plugin._backend(call.group, call.device_type)
        if block := _started.blocks.get(backend.name()):
            return block
    if block := plugin._open_block(call.group):
        return block
    return plugin._Block() if _is_the_batch_of_a_block(call) else None


def _is_the_batch_of_a_block(call: Call) -> bool:
    """Tell whether `_coalescing_manager` is sending the calls that it has queued. By then it has closed its block."""
    if not call.collective.endswith("coalesced"):
        return False
    return any(frame.f_code.co_name == "_coalescing_manager" for frame in stack(sys._getframe()))


def noting_the_start(start_coalescing: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start_coalescing)
    def start(group: Any, *args: Any, **kwargs: Any) -> Any:
        result = start_coalescing(group, *args, **kwargs)
        backend = _backend_for(group, *args, *kwargs.values())
        if backend not in _started.backends:
            _started.backends.append(backend)
            _started.blocks.setdefault(backend.name(), plugin._Block())
        return result

    return start


def noting_the_end(end_coalescing: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(end_coalescing)
    def end(group: Any, *args: Any, **kwargs: Any) -> Any:
        block = _end(_backend_for(group, *args, *kwargs.values()))
        work = end_coalescing(group, *args, **kwargs)
        if block and work is not None:
            plugin._copies_by_work.setdefault(work, []).append(block.copies)
        return work

    return end


def _end(backend: Any) -> plugin._Block | None:
    """Note that a backend has left its block, and return that."""
    if backend not in _started.backends:
        return None
    _started.backends.remove(backend)
    name = backend.name()
    is_the_last = all(other.name() != name for other in _started.backends)
    return _started.blocks.pop(name) if is_the_last else _started.blocks[name]


def _backend_for(group: Any, device: Any = None) -> Any:
    """A group's methods take a device. Those of a backend take none."""
    return group if device is None else plugin._backend(group, device.type)
