"""Keeps `audit`'s probe on the PYTHONPATH of whatever a watched process starts. It is copied along with the probe.

Only what a child receives is changed: the job still reads from `os.environ` what it wrote there.
"""

from __future__ import annotations

import functools
import os
import re
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_NAMES = ("PYTHONPATH", b"PYTHONPATH")
# A Python with -I, -E or -S among its own options, each of which keeps the probe from loading.
_SHUTS_OUT = re.compile(r"python[\d.]*t?(?: -\w*[WX] ?\S+| -[^\Wcm]+)*? (-[^\WcmWX]*[IES]\w*)(?: |$)")


def _path_with_probe(path: str | bytes | None) -> str:
    entries = os.fsdecode(path).split(os.pathsep) if path else []
    return os.pathsep.join([_FOLDER, *(entry for entry in entries if entry != _FOLDER)])


def _with_probe(environment: Mapping[Any, Any] | None) -> Mapping[Any, Any] | None:
    if environment is None:  # the child inherits this process's, which `putenv` below keeps right
        return None
    others = {name: value for name, value in environment.items() if name not in _NAMES}
    path = next((value for name, value in environment.items() if name in _NAMES), None)
    return {**others, "PYTHONPATH": _path_with_probe(path)}


def watch(report_blind: Callable[[str], None]) -> None:
    putenv = os.putenv
    unsetenv = os.unsetenv

    def put(name: Any, value: Any) -> None:
        putenv(name, _path_with_probe(value) if name in _NAMES else value)

    def unset(name: Any) -> None:
        if name in _NAMES:
            putenv(name, _FOLDER)
        else:
            unsetenv(name)

    def starting(start: Callable[..., Any], argv_at: int, environment_at: int) -> Callable[..., Any]:
        @functools.wraps(start)
        def started(*args: Any, **kwargs: Any) -> Any:
            argv = args[argv_at] if argv_at < len(args) else kwargs.get("args", kwargs.get("argv"))
            if isinstance(argv, (list, tuple)) and argv:
                words = [os.fsdecode(word) if isinstance(word, bytes) else str(word) for word in argv]
                if flag := _SHUTS_OUT.match(" ".join([os.path.basename(words[0]), *words[1:8]])):
                    report_blind(f"{words[0]} was started with {flag[1]}, which keeps the probe from loading")
            if environment_at < len(args):
                args = (*args[:environment_at], _with_probe(args[environment_at]), *args[environment_at + 1 :])
            elif "env" in kwargs:
                kwargs["env"] = _with_probe(kwargs["env"])
            return start(*args, **kwargs)

        return started

    os.putenv = put
    os.unsetenv = unset
    for name in ("execv", "execve", "posix_spawn", "posix_spawnp"):  # the other exec and spawn functions call these
        setattr(os, name, starting(getattr(os, name), 1, 2))
    subprocess.Popen.__init__ = starting(subprocess.Popen.__init__, 1, 11)  # type: ignore[method-assign]
