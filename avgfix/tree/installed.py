"""Asks an interpreter, this one or another, what it would import."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from avgfix.errors import AvgfixError, os_cause
from avgfix.tree import finder
from avgfix.tree.finder import Package
from avgfix.tree.layout import LEDGER
from avgfix.tree.scripts import script_at

EVERYTHING = ""  # as a name to look up

# The working folder is not an installation.
_BOOT = "import sys; sys.path[:] = filter(None, sys.path); exec(open(sys.argv.pop(1), 'rb').read())"


class Installed(NamedTuple):
    """One interpreter's answer."""

    python: str
    packages: list[Package]
    siblings: list[Package]  # the other packages, and the scripts, of their distributions
    missing: list[str]  # the names that lead to nothing
    has_torch: bool
    has_safe_path: bool  # it keeps the working folder off its path
    search_path: list[str]
    notes: list[str]  # on what was left out
    plugin: str | None  # the file of its `avgfix.plugin`
    behind_copies: dict[str, str]  # by name, the packages that patched copies hide
    left_behind: Sequence[Package] = ()  # those with findings that were asked for, and that a copy cannot hold
    is_everything: bool = False

    @property
    def paths(self) -> InstalledPaths:
        return InstalledPaths((package.path for package in self.packages), self)

    def named_siblings(self, names: Sequence[str]) -> list[Package]:
        """List the siblings that the user has asked for, by giving the name of their distribution."""
        asked = set(map(finder.normalised, names))
        return [package for package in self.siblings if finder.normalised(package.distribution) in asked]

    def hiders(self) -> list[str]:
        """List what `python -m` in the working folder would import in the place of the packages."""
        if self.has_safe_path:
            return []
        found = []
        for package in self.packages:
            hider = None if package.is_script else _in_the_working_folder(package)
            if hider and not os.path.samefile(hider, package.path) and package.name not in ("torch", "avgfix"):
                found.append(hider)
        return list(dict.fromkeys(found))


def _in_the_working_folder(package: Package) -> str | None:
    folder = package.name.replace(".", os.sep)
    if os.path.isfile(os.path.join(folder, "__init__.py")):
        return folder
    if os.path.isfile(f"{folder}.py"):
        return f"{folder}.py"
    # A bare folder counts only if the install is one too. Python then takes modules from both, and these first.
    is_bare = os.path.isdir(package.path) and not os.path.exists(os.path.join(package.path, "__init__.py"))
    return folder if is_bare and os.path.isdir(folder) else None


class InstalledPaths(list[str]):
    """The paths of installed packages. They carry their interpreter's answer, which the verdict depends on too."""

    def __init__(self, paths: Iterable[str], installed: Installed | None) -> None:
        super().__init__(paths)
        self.installed = installed


def find_installed(names: Sequence[str], python: str | None = None, *, skips_copies: bool = False) -> Installed:
    """Ask the interpreter that was named, or else the first that has the names, preferring one with torch."""
    answers = []
    for answer in _answers(names, python, skips_copies):
        if answer.has_torch and not answer.missing:
            return answer
        answers.append(answer)
    nearest = min(answers, key=lambda answer: len(answer.missing))
    if not nearest.missing:
        return nearest
    tried = " or ".join(answer.python for answer in answers)
    hint = "" if python else ". Name the environment's interpreter with --python"
    raise AvgfixError(f"{nearest.missing[0]} is not installed for {tried}{hint}")


def python_with_torch() -> str:
    """Choose an interpreter as `find_installed` does. If none has torch, it is avgfix's own."""
    answers = _answers([], python=None, skips_copies=False)
    return next((answer.python for answer in answers if answer.has_torch), sys.executable)


def _answers(names: Sequence[str], python: str | None, skips_copies: bool) -> Iterator[Installed]:
    """Yield those of avgfix's own interpreter, of the activated environment's, and of the one on PATH."""
    yield ask(python or sys.executable, names, skips_copies=skips_copies)
    if python:
        return
    prefix = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    others = [prefix and os.path.join(prefix, "bin", "python"), shutil.which("python") or shutil.which("python3")]
    folders = {os.path.dirname(sys.executable)}
    for other in filter(None, others):
        if os.path.dirname(other) not in folders:
            folders.add(os.path.dirname(other))
            with suppress(AvgfixError):  # it was only a guess
                yield ask(other, names, skips_copies=skips_copies)


def ask(python: str, names: Sequence[str], *, skips_copies: bool = False, first: Sequence[str] = ()) -> Installed:
    """`first` are folders to put at the front of its path."""
    question = {"names": list(names), "mark": LEDGER, "skips_copies": skips_copies, "first": first}
    command = [python, "-B", "-c", _BOOT, finder.__file__, json.dumps(question)]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120, check=False)
    except OSError as error:
        raise AvgfixError(f"{python}: cannot run: {os_cause(error)}") from None
    except subprocess.TimeoutExpired:
        raise AvgfixError(f"{python}: no answer within 120 seconds") from None
    after_the_mark = result.stdout.partition(finder.ANSWER_MARK.encode())[2]
    try:
        answer = json.loads(after_the_mark.partition(b"\n")[0])
    except ValueError:
        said = (result.stderr.decode(errors="replace").strip().splitlines() or ["it gave no answer"])[-1]
        raise AvgfixError(f"{python}: this does not work as Python 3.9 or newer: {said}") from None
    found = {name: _packages(rows) for name, rows in answer["found"].items()}
    return Installed(
        python=python,
        packages=list(dict.fromkeys(package for name in names for package in found[name])),
        siblings=_packages(answer["siblings"]),
        missing=[name for name in names if name != EVERYTHING and not found[name]],
        has_torch=answer["has_torch"],
        has_safe_path=answer["has_safe_path"],
        search_path=answer["search_path"],
        notes=answer["left_out"],
        plugin=os.path.join(answer["avgfix"][0], "plugin.py") if answer["avgfix"] else None,
        behind_copies=answer["behind_copies"],
        is_everything=EVERYTHING in names,
    )


def _packages(rows: Iterable[Sequence[Any]]) -> list[Package]:
    packages = dict.fromkeys(Package(*row) for row in rows)
    return [package for package in packages if not package.is_script or _may_be_python(package.path)]


def _may_be_python(path: str) -> bool:
    return os.path.isfile(path) if path.endswith(".py") else bool(script_at(path, is_named=True))
