"""Finds the processes of an audited job that have loaded torch but not the probe, however they were started."""

from __future__ import annotations

import glob
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


class Lookout:
    """Reads /proc, where a process that has the probe shows the file `mark` among its memory maps."""

    def __init__(self, job: int, mark: str) -> None:
        self.commands: set[str] = set()  # of those that lack it
        self._mark = os.fsencode(os.path.realpath(mark))
        self._members = {job}
        self._settled: set[tuple[int, bytes]] = set()  # with the command, since `exec` keeps the number

    def look(self) -> None:
        self._members = set(self._living_members())
        for member in self._members:
            with suppress(OSError):  # it has ended
                command = Path(f"/proc/{member}/cmdline").read_bytes()
                if (member, command) in self._settled:
                    continue
                maps = Path(f"/proc/{member}/maps").read_bytes()
                # A process that ends while it is read gives only the start of its maps. The stack comes near the end.
                if b"libtorch_python" in maps and b"[stack]" in maps:
                    self._settled.add((member, command))
                    if self._mark not in maps:
                        self.commands.add(" ".join(os.fsdecode(command.replace(b"\0", b" ")).split())[:200])

    def _living_members(self) -> Iterator[int]:
        """Yield the processes that were seen before, orphans included, and their descendants."""
        children = defaultdict(list)
        for path in glob.glob("/proc/[0-9]*/stat"):
            with suppress(OSError, IndexError):
                parent = int(Path(path).read_bytes().rpartition(b")")[2].split()[1])
                children[parent].append(int(path.split("/")[2]))
        pending = [member for members in children.values() for member in members if member in self._members]
        while pending:
            member = pending.pop()
            yield member
            pending += children.pop(member, [])
