"""The net under the rewrite: makes every AVG that reaches a backend right, whoever sends it."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from avgfix import plugin
from avgfix.errors import GuardError
from avgfix.plugin import dist  # type: ignore[attr-defined]  # None without torch
from avgfix.report.terminal import printable
from avgfix.runtime.children import repeat_in_children

if TYPE_CHECKING:
    from avgfix.runtime.interception import Call

__all__ = ["install"]

_ADVICE = {
    "FSDP2": "`avgfix apply` rewrites the `fully_shard` calls behind it; `avgfix check --environment` finds them",
    "DTensor": 'To rewrite it, take a sum and divide, in place of the mean or of Partial("avg")',
    "avgfix plugin": "To avoid it, set AVGFIX_MODE=emulate",
}
_REWRITE = "To rewrite it, run `avgfix apply` on that package"

_scopes: set[tuple[frozenset[str], bool]] = set()  # the backends of each call of `install`, and whether it was strict
_said: set[object] = set()


def install(*backends: str, strict: bool = False) -> None:
    """Turn each AVG for these backends, by default all but NCCL, into SUM and a division. With `strict`, raise instead.

    Every rank must call this. Where the guard cannot work, this says so on standard error and raises AvgfixError.
    """
    try:
        for name in backends:
            if not isinstance(name, str) or not name or any(mark in name for mark in ":, "):
                raise ValueError(f'a backend is given by its name, such as "xccl", not as {name!r}')
        if not (dist and dist.is_available() and hasattr(getattr(dist, "AllreduceOptions", None), "asyncOp")):
            raise RuntimeError("it needs torch 2.8 or later, with torch.distributed")
        plugin._mode()
        from avgfix.runtime import interception

        interception.start().guard = _claim
    except Exception as error:
        # verl swallows what a plugin raises.
        print(f"avgfix: error: the guard is NOT installed: {error}", file=sys.stderr, flush=True)
        raise GuardError(f"avgfix's guard cannot be installed: {error}") from error
    if (scope := (frozenset(map(str.lower, backends)), strict)) not in _scopes:
        _scopes.add(scope)
        repeat_in_children(functools.partial(install, *backends, strict=strict))


def _claim(call: Call) -> Callable[[], Any] | None:
    """Return what to run in the place of an AVG, or None to leave it to the backend."""
    from avgfix.runtime import callers, resend  # they need torch, which `install` has found by now

    if not call.tensors or not (strictness := _strictness(call.group, call.tensors[0].device.type)):
        return None
    via, path, line = callers.caller()
    where = f"{path}:{line}: AVG in {call.collective}{f' (via {via})' if via else ''}"
    advice = _ADVICE.get(via, _REWRITE)

    def instead() -> Any:
        if any(strictness):
            raise GuardError(f"avgfix: {where} was stopped by the strict guard. {advice}")
        _say_once((path, line), f"avgfix: {where} is sent as SUM and a division. {advice}")
        return resend.as_sum(call)

    return instead


def _strictness(group: Any, device_type: str) -> list[bool]:
    """List `strict` for each call of `install` that covers a backend."""
    mode, backend = plugin._mode(), plugin._backend(group, device_type).lower()
    is_emulated = not plugin._keeps_native(mode, group, device_type)
    for name in {name for names, _ in _scopes for name in names} - {backend, *dist.Backend.backend_list}:
        _say_once(name, f"avgfix: warning: the guard was given {name!r}, but torch knows no such backend")
    return [strict for names, strict in _scopes if (backend in names if names and mode == "auto" else is_emulated)]


def _say_once(subject: object, text: str) -> None:
    if subject not in _said:
        _said.add(subject)
        sys.stderr.write(f"{printable(text)}\n")  # in one write, so that the lines of ranks do not mix
