"""`avgfix audit`: runs a job with the probe in each of its Python processes, and adds up what they logged."""

from __future__ import annotations

import ast
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import avgfix
from avgfix.errors import AvgfixError, os_cause
from avgfix.tree.guard_stamp import guard_files
from avgfix.tree.layout import is_within
from avgfix.verify.audit import probe, probe_children
from avgfix.verify.audit.unwatched import Lookout

_SECONDS_BETWEEN_LOOKS = 0.2  # importing torch takes several times as long


class Call(NamedTuple):
    collective: str
    via: str  # the part of torch that made the call, if the line did not make it itself
    path: str
    line: int


@dataclass(frozen=True)
class Audit:
    job_status: int
    stopped: bool  # by the user, with Ctrl-C
    processes: int
    torch_processes: int
    group_processes: int
    blind_spots: tuple[str, ...]  # why a process could not be watched
    calls: Counter[Call]  # those that reached a process group
    guarded: Counter[Call]  # those that the guard caught on the way
    ranks: int  # how many processes must have made a group, if the user has said so
    seen_ranks: Counter[int]  # for each size of group, how many of its ranks were watched

    @property
    def shortfall(self) -> str | None:
        """Say why the audit has not seen the whole job, and what to do."""
        if self.group_processes < self.ranks:
            return f"--ranks is {self.ranks}, but only {self.group_processes} of the watched processes made a group"
        if not self.group_processes:
            return "no rank was watched. Put `avgfix audit --` before the command that starts the ranks themselves"
        incomplete = [size for size, seen in self.seen_ranks.items() if seen < size]
        if self.ranks or not incomplete:
            return None
        size = max(incomplete)
        return (
            f"only {self.seen_ranks[size]} of a group's {size} ranks were watched. "
            "Audit the others too and, if they run on other machines, say how many run on this one with --ranks N"
        )

    @property
    def exit_code(self) -> int:
        has_failed = self.job_status and not self.stopped
        if has_failed or self.blind_spots or self.shortfall:
            return 2
        return 1 if self.calls else 0


def audit(command: Sequence[str], *, ranks: int = 0, job_output_to_stderr: bool = False) -> Audit:
    with tempfile.TemporaryDirectory(prefix="avgfix-audit-", ignore_cleanup_errors=True) as folder:
        mark = shutil.copyfile(probe.__file__, os.path.join(folder, "sitecustomize.py"))
        shutil.copyfile(probe_children.__file__, os.path.join(folder, f"{probe.CHILDREN}.py"))
        _copy_the_guard(os.path.join(folder, probe.GUARD))
        with open(os.path.join(folder, probe.LOG), "x+") as log:
            job = _start(command, folder, job_output_to_stderr)
            lookout = Lookout(job.pid, mark)
            signals = _wait(job, lookout)
            lines = Counter(line for line in log if line.endswith("\n"))
    # An event is a tuple of its kind and its fields, as the probe wrote it.
    events: Counter[tuple[str, ...]] = Counter({ast.literal_eval(line): count for line, count in lines.items()})
    calls: dict[str, Counter[Call]] = {"avg": Counter(), "guarded": Counter()}
    for (kind, *fields), count in events.items():
        if kind in calls:
            collective, via, file, line = fields
            path = os.path.relpath(file) if is_within(file, os.getcwd()) else file
            calls[kind][Call(collective, via, path, int(line))] += count
    blind_spots = [event[1] for event in events if event[0] == "blind"]
    blind_spots += [
        f"`{command}` loaded torch without the probe. Whatever starts it must keep PYTHONPATH, and may add to it"
        for command in lookout.commands
    ]
    return Audit(
        job_status=job.returncode,
        stopped=signal.SIGINT in signals,
        processes=events[("process",)],
        torch_processes=events[("torch",)],
        group_processes=events[("group",)],
        blind_spots=tuple(sorted(blind_spots)),
        calls=calls["avg"],
        guarded=calls["guarded"],
        ranks=ranks,
        seen_ranks=Counter(int(event[2]) for event in events if event[0] == "rank"),
    )


def _copy_the_guard(package: str) -> None:
    os.makedirs(os.path.join(package, "runtime"))
    for name in ("__init__.py", *guard_files()):
        shutil.copyfile(os.path.join(avgfix.__path__[0], name), os.path.join(package, name))


def _start(command: Sequence[str], folder: str, to_stderr: bool) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
    try:
        return subprocess.Popen(
            command, env={**os.environ, "PYTHONPATH": path}, stdout=sys.stderr if to_stderr else None
        )
    except OSError as error:
        raise AvgfixError(f"{command[0]}: cannot run: {os_cause(error)}") from None


def _wait(job: subprocess.Popen[bytes], lookout: Lookout) -> set[int]:
    """Wait for the job's end, and return the signals that the user sent meanwhile."""
    received: set[int] = set()

    def forward(number: int, frame: object) -> None:
        received.add(number)
        # A terminal sends Ctrl-C to the job by itself, and a second one would cut short its clean-up.
        if number != signal.SIGINT or not _is_in_foreground():
            job.send_signal(number)

    previous = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        while job.returncode is None:
            lookout.look()
            with suppress(subprocess.TimeoutExpired):
                job.wait(_SECONDS_BETWEEN_LOOKS)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return received


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
