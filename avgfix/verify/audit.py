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
from dataclasses import dataclass
from typing import NamedTuple

from avgfix.errors import AvgfixError, os_cause
from avgfix.tree.layout import is_within
from avgfix.verify import probe


class Call(NamedTuple):
    collective: str
    via: str  # the part of torch that made the call, if the line did not make it itself
    path: str
    line: int


@dataclass(frozen=True)
class Audit:
    job_status: int
    processes: int
    torch_processes: int
    blind_spots: tuple[str, ...]  # why a process that loaded torch could not be watched
    calls: Counter[Call]

    @property
    def exit_code(self) -> int:
        return 2 if self.job_status or self.blind_spots else int(bool(self.calls))


def audit(command: Sequence[str], *, job_output_to_stderr: bool = False) -> Audit:
    with tempfile.TemporaryDirectory(prefix="avgfix-audit-", ignore_cleanup_errors=True) as folder:
        shutil.copyfile(probe.__file__, os.path.join(folder, "sitecustomize.py"))
        with open(os.path.join(folder, probe.LOG), "x+") as log:
            path = os.pathsep.join(filter(None, (folder, os.environ.get("PYTHONPATH"))))
            status = _run(command, {**os.environ, "PYTHONPATH": path}, job_output_to_stderr)
            lines = Counter(line for line in log if line.endswith("\n"))
    events: Counter[tuple[str, ...]] = Counter({ast.literal_eval(line): count for line, count in lines.items()})
    calls: Counter[Call] = Counter()
    for (kind, *fields), count in events.items():
        if kind == "avg":
            collective, via, file, line = fields
            calls[
                Call(collective, via, os.path.relpath(file) if is_within(file, os.getcwd()) else file, int(line))
            ] += count
    blind_spots = tuple(sorted(event[1] for event in events if event[0] == "blind"))
    return Audit(status, events["process",], events["torch",], blind_spots, calls)


def _run(command: Sequence[str], environment: dict[str, str], to_stderr: bool) -> int:
    try:
        job = subprocess.Popen(command, env=environment, stdout=sys.stderr if to_stderr else None)
    except OSError as error:
        raise AvgfixError(f"{command[0]}: cannot run: {os_cause(error)}") from None

    def forward(number: int, frame: object) -> None:
        # A terminal sends Ctrl-C to the job by itself, and a second one would cut short its clean-up.
        if number != signal.SIGINT or not _is_in_foreground():
            job.send_signal(number)

    previous = {number: signal.signal(number, forward) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    try:
        return job.wait()
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
