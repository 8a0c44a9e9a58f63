"""Carries a set-up into the processes that `multiprocessing` spawns, which start with a fresh interpreter."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable
from typing import Any


def repeat_in_children(set_up: Callable[[], None]) -> None:
    # A child gets this table, and unpickles it before its target.
    inherited = vars(multiprocessing.current_process())["_config"]
    inherited["avgfix"] = [*inherited.get("avgfix", ()), _RunWhenUnpickled(set_up)]


class _RunWhenUnpickled:
    def __init__(self, set_up: Callable[[], None]) -> None:
        self.set_up = set_up

    def __reduce__(self) -> Any:
        return _run, (self.set_up,)


def _run(set_up: Callable[[], None]) -> _RunWhenUnpickled:
    set_up()
    return _RunWhenUnpickled(set_up)
