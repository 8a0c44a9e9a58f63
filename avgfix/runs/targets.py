"""The paths that a user gives, as folders that can be scanned, and the way back to the user's spelling."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from avgfix.errors import AvgfixError, FileError
from avgfix.tree.layout import is_within

if TYPE_CHECKING:
    from avgfix.tree.installed import Installed

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass
class Targets:
    """The paths as the user gave them, and where the wheels among them are unpacked."""

    given: list[str]
    installed: Installed | None = None  # the interpreter's answer that they come from
    wheels: dict[str, str] = field(default_factory=dict)  # the folder that each is unpacked in

    @property
    def paths(self) -> list[str]:
        return [self.wheels.get(path, path) for path in self.given]

    def display(self, path: str) -> str:
        """Spell a path as the user would type it from the working folder. One in a wheel goes on from the wheel's."""
        for wheel, folder in self.wheels.items():
            if is_within(path, folder):
                path = os.path.abspath(wheel) + path.removeprefix(folder)
        if not os.path.isabs(path):
            return path
        is_near = is_within(path, os.getcwd()) or not all(map(os.path.isabs, self.given))
        return os.path.relpath(path) if is_near else path

    def inside_wheels(self, pattern: str) -> str:
        """Make a pattern that names files in a wheel match them where they are unpacked."""
        for wheel, folder in self.wheels.items():
            pattern = pattern.replace(os.path.abspath(wheel), folder)
        return pattern


@contextmanager
def opened(paths: Paths) -> Iterator[Targets]:
    """Unpack any wheels for a while, and give the errors that arise meanwhile the user's spelling of a path."""
    listed = [paths] if isinstance(paths, (str, os.PathLike)) else paths
    targets = Targets([os.fspath(path) for path in listed], getattr(paths, "installed", None))
    if not targets.given or not all(targets.given):
        raise AvgfixError("give at least one path, and no empty one")
    try:
        with ExitStack() as stack:
            for wheel in {path for path in targets.given if path.endswith(".whl") and os.path.isfile(path)}:
                import tempfile

                from avgfix.tree.wheels import unpack_source

                scratch = os.path.realpath(stack.enter_context(tempfile.TemporaryDirectory(prefix="avgfix-")))
                targets.wheels[wheel] = os.path.join(scratch, "site-packages")  # where its files are meant to be
                unpack_source(wheel, targets.wheels[wheel])
            yield targets
    except FileError as error:
        raise FileError(targets.display(error.path), error.cause, error.line) from None
    except MemoryError:
        raise AvgfixError(
            f"ran out of memory in {', '.join(targets.given)}. Give it more, or a smaller target"
        ) from None
