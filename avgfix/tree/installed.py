"""Asks an interpreter, this one or another, what it would import."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from avgfix.errors import AvgfixError, os_cause
from avgfix.tree import finder
from avgfix.tree.finder import Package
from avgfix.tree.ledger import LEDGER

EVERYTHING = ""  # as a name to look up

# The working folder is not an installation.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv.pop(1), 'rb').read())"


class Installed(NamedTuple):
    """One interpreter's answer."""

    python: str
    packages: list[Package]
    missing: list[str]  # the names that lead to nothing
    has_torch: bool
    search_path: list[str]
    left_out: list[str]

    @property
    def paths(self) -> list[str]:
        return [package.path for package in self.packages]

    @property
    def notes(self) -> list[str]:
        """Say what was left out, and what the working folder would hide."""
        here = {package.name.replace(".", os.sep): package.path for package in self.packages}
        hiding = [
            f"./{name} is not the installed package, and `python -m` in this folder imports it instead. "
            "Check it by its path, or start the job elsewhere or with PYTHONSAFEPATH=1"
            for name, path in here.items()
            if os.path.isfile(os.path.join(name, "__init__.py")) and not os.path.samefile(name, path)
        ]
        return [*self.left_out, *(() if os.environ.get("PYTHONSAFEPATH") else hiding)]


def find_installed(names: Sequence[str], python: str | None = None, *, skips_copies: bool = False) -> Installed:
    """Ask the interpreter that was named, or else the first that has the names, preferring one with torch."""
    answers = []
    for answer in _answers(names, python, skips_copies):
        if answer.has_torch and not answer.missing:
            return answer
        answers.append(answer)
    if complete := [answer for answer in answers if not answer.missing]:
        return complete[0]
    tried = " or ".join(answer.python for answer in answers)
    hint = "" if python else ". Name the environment's interpreter with --python"
    raise AvgfixError(f"{min((answer.missing for answer in answers), key=len)[0]} is not installed for {tried}{hint}")


def _answers(names: Sequence[str], python: str | None, skips_copies: bool) -> Iterator[Installed]:
    """Yield those of avgfix's own interpreter, of the activated environment's, and of the one on PATH."""
    yield ask(python or sys.executable, names, skips_copies=skips_copies)
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    others = [prefix and os.path.join(prefix, "bin", "python"), shutil.which("python") or shutil.which("python3")]
    folders = {os.path.dirname(sys.executable)}
    for other in () if python else filter(None, others):
        if os.path.dirname(other) not in folders:
            folders.add(os.path.dirname(other))
            with suppress(AvgfixError):  # it was only a guess
                yield ask(other, names, skips_copies=skips_copies)


def ask(python: str, names: Sequence[str], *, skips_copies: bool = False, first: Sequence[str] = ()) -> Installed:
    """`first` are folders to put at the front of its path."""
    question = {"names": [*names, "torch"], "skip": LEDGER if skips_copies else "", "first": first}
    command = [python, "-B", "-c", _BOOT, finder.__file__, json.dumps(question)]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120, check=False)
    except OSError as error:
        raise AvgfixError(f"{python}: cannot run: {os_cause(error)}") from None
    except subprocess.TimeoutExpired:
        raise AvgfixError(f"{python}: no answer within 120 seconds") from None
    try:
        answer = json.loads(result.stdout.splitlines()[-1])
        found = answer["found"]
    except (ValueError, IndexError, TypeError, KeyError):
        said = (result.stderr.decode(errors="replace").strip().splitlines() or ["it gave no answer"])[-1]
        raise AvgfixError(f"{python}: this does not work as Python 3.8 or newer: {said}") from None
    packages = list(dict.fromkeys(Package(*package) for name in names for package in found[name]))
    missing = [name for name in names if name != EVERYTHING and not found[name]]
    return Installed(python, packages, missing, bool(found["torch"]), answer["search_path"], answer["left_out"])
