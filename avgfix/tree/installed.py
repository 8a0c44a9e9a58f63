"""Asks an interpreter, this one or another, what is installed for it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from typing import Any, NamedTuple

from avgfix.errors import AvgfixError, os_cause

_FINDER = os.path.join(os.path.dirname(__file__), "finder.py")
# The working folder is not an installation.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv.pop(1), 'rb').read())"


class Installed(NamedTuple):
    paths: list[str]
    search_path: list[str]  # the environment's sys.path


class Distribution(NamedTuple):
    name: str
    version: str
    packages: dict[str, str]  # each one's path, by its import name


def find_installed(name: str, python: str | None = None) -> Installed:
    for candidate in _interpreters(python):
        if (found := Installed(*_ask(candidate, name))).paths:
            return found
    tried = " or ".join(_interpreters(python))
    hint = "" if python else ". Name the environment's interpreter with --python"
    raise AvgfixError(f"{name} is not installed for {tried}{hint}")


def find_environment(python: str | None = None) -> tuple[str, list[Distribution]]:
    """Return an interpreter and its distributions. avgfix's own is passed over if it has no torch."""
    for candidate in _interpreters(python):
        found = [Distribution(**entry) for entry in _ask(candidate)[0]]
        if any("torch" in distribution.packages for distribution in found):
            break
    return candidate, found


def _interpreters(python: str | None) -> list[str]:
    """List the one that was named, or else avgfix's own and then that of the activated environment."""
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX") or sys.prefix
    activated = os.path.join(prefix, "bin", "python")
    is_another = os.path.realpath(prefix) != os.path.realpath(sys.prefix) and os.path.exists(activated)
    return [python] if python else [sys.executable, *[activated] * is_another]


def _ask(python: str, *arguments: str) -> tuple[Any, list[str]]:
    command = [python, "-B", "-c", _BOOT, _FINDER, *arguments]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120, check=False)
    except OSError as error:
        raise AvgfixError(f"{python}: cannot run: {os_cause(error)}") from None
    except subprocess.TimeoutExpired:
        raise AvgfixError(f"{python}: no answer within 120 seconds") from None
    try:
        answer, search_path = json.loads(result.stdout.splitlines()[-1])
    except (ValueError, IndexError, TypeError):
        said = (result.stderr.decode(errors="replace").strip().splitlines() or ["it gave no answer"])[-1]
        raise AvgfixError(f"{python}: this does not work as Python 3.8 or newer: {said}") from None
    return answer, search_path
