"""Knows whether an intercepted collective stands inside a coalescing block, and so runs only when that ends."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import plugin
from .callers import stack
from .calls import Call

_started: dict[Any, plugin._Block] = {}  # by backend, from `_start_coalescing` to `_end_coalescing`


def block_around(call: Call) -> plugin._Block | None:
    if _started:
        block = _started.get(plugin._backend(call.group, call.device_type))
        if block:
            return block
    return plugin._open_block(call.group)


def is_the_batch_of_a_block(call: Call) -> bool:
    """Tell whether `_coalescing_manager` is sending the calls that it has queued. By then it has closed its block."""
    if not call.collective.endswith("coalesced"):
        return False
    return any(frame.f_code.co_name == "_coalescing_manager" for frame in stack(sys._getframe()))


def noting_the_start(start_coalescing: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(start_coalescing)
    def start(group: Any, *args: Any, **kwargs: Any) -> Any:
        result = start_coalescing(group, *args, **kwargs)
        _started[_backend_for(group, *args, *kwargs.values())] = plugin._Block()
        return result

    return start


def noting_the_end(end_coalescing: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(end_coalescing)
    def end(group: Any, *args: Any, **kwargs: Any) -> Any:
        block = _started.pop(_backend_for(group, *args, *kwargs.values()), None)
        work = end_coalescing(group, *args, **kwargs)
        if block:
            plugin._keep_until_done(block.copies, work, None)
        return work

    return end


def _backend_for(group: Any, device: Any = None) -> Any:
    """A group's methods take a device. Those of a backend take none."""
    return group if device is None else plugin._backend(group, device.type)
