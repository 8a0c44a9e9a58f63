"""Decides what becomes of each intercepted AVG, for every copy of the guard in the process and for `audit`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch.distributed as dist

from .. import plugin
from ..errors import GuardError, printable
from . import callers, interception, resend
from .calls import Call

_ADVICE = {
    "FSDP2": "`avgfix apply` rewrites the `fully_shard` calls behind it; `avgfix check --environment` finds them",
    "DTensor": 'To rewrite it, take a sum and divide, in place of the mean or of Partial("avg")',
    "avgfix plugin": "To avoid it, set AVGFIX_MODE=emulate",
}
_REWRITE = "To rewrite it, run `avgfix apply` on that package"
_LOST_FACTOR = (
    "avgfix: use SUM here, or for FSDP2 run `avgfix apply`. "
    "The gloo of torch 2.8 returns the plain sum for a reduce-scatter with PREMUL_SUM"
)

# It gets: whether the guard caught the AVG, the collective, and the `via`, path and line of the caller.
Listener = Callable[[bool, str, str, str, int], None]


class _Request(NamedTuple):
    """One call of `guard.install`."""

    backends: frozenset[str]
    error: type[Exception] | None
    is_quiet: bool

    def covers(self, backend: str, mode: str) -> bool:
        if mode != "auto":
            return mode == "emulate"
        if self.backends:
            # A torchcomms mesh does not say which library is behind it, and SUM is right for all.
            return backend in self.backends or backend == "torchcomm"
        return not plugin._keeps_native(mode, backend)


_requests: list[_Request] = []
_listeners: list[Listener] = []
_unchecked_names: list[str] = []  # a backend may be registered after `install`, so typos are sought at the next AVG
_announced_lines: set[tuple[str, int]] = set()
_thread = threading.local()


def cover(backends: Iterable[str], error: type[Exception] | None, quiet: bool) -> None:
    """Guard these backends, or with none the default ones. If there is an `error`, raise it in the place of an AVG."""
    interception.start(_meet)
    request = _Request(frozenset(backends), error, quiet)
    if request not in _requests:
        _requests.append(request)
        if not quiet:
            _unchecked_names.extend(sorted(request.backends))


def watch(listener: Listener) -> None:
    """Tell a listener of each AVG, and change none."""
    interception.start(_meet)
    _listeners.append(listener)


def _meet(call: Call) -> Any:
    requests = _requests_for(call)
    if call.is_premul_sum:
        if requests and _would_lose_its_factor(call):
            raise GuardError(_LOST_FACTOR)
        return call.run(call.arguments)
    if not requests:
        return _let_through(call)
    if _listeners:
        _tell_listeners(call, is_guarded=True)
    for request in requests:
        if request.error:
            raise request.error(_message(call, "was stopped by the strict guard"))
    for request in requests:
        if not request.is_quiet:
            _announce(call)
    return resend.as_sum(call)


def _would_lose_its_factor(call: Call) -> bool:
    """Later releases of gloo raise by themselves."""
    return call.backend_name == "gloo" and "scatter" in call.collective and plugin._torch_release() < (2, 9)


def _requests_for(call: Call) -> list[_Request]:
    if not _requests or not call.results:
        return []
    mode = plugin._mode()
    backend = call.backend_name
    while _unchecked_names:
        name = _unchecked_names.pop()
        if name != backend and name not in dist.Backend.backend_list:
            _say(f"avgfix: warning: the guard was given {name!r}, but torch knows no such backend")
    return [request for request in _requests if request.covers(backend, mode)]


def _let_through(call: Call) -> Any:
    if getattr(_thread, "is_letting_through", False):  # one AVG can pass several layers, and counts once
        return call.run(call.arguments)
    _tell_listeners(call, is_guarded=False)
    _thread.is_letting_through = True
    try:
        return call.run(call.arguments)
    finally:
        _thread.is_letting_through = False


def _tell_listeners(call: Call, is_guarded: bool) -> None:
    for listener in _listeners:
        listener(is_guarded, call.collective, *callers.caller())


def _announce(call: Call) -> None:
    """Print each line of the job that sends AVG, once."""
    frame = callers.frame_of_the_job()
    line = (frame.f_code.co_filename, frame.f_lineno)
    if line not in _announced_lines:
        _announced_lines.add(line)
        _say(_message(call, "is sent as SUM and a division"))


def _message(call: Call, fate: str) -> str:
    via, path, line = callers.caller()
    route = f" (via {via})" if via else ""
    return f"avgfix: {path}:{line}: AVG in {call.collective}{route} {fate}. {_ADVICE.get(via, _REWRITE)}"


def _say(text: str) -> None:
    sys.stderr.write(f"{printable(text)}\n")  # in one write, so that the lines of ranks do not mix
