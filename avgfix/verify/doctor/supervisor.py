"""Runs `doctor`'s cases in worker processes, and starts new ones after a case has aborted or hung them."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from avgfix.errors import AvgfixError
from avgfix.verify.doctor.boot import command_for
from avgfix.verify.doctor.diagnosis import SKIPPED, Case, Outcome, worst
from avgfix.verify.doctor.worker import START, result_keys

_START_SECONDS = 120

Workers = dict[str, "subprocess.Popen[bytes]"]  # by the path of each one's log


@dataclass
class Supervisor:
    """Under torchrun each rank has a supervisor, and they agree on every outcome through the store."""

    store: Any
    ranks: int
    environments: list[dict[str, str]]  # one for each worker that this supervisor starts
    job: dict[str, Any]
    scratch: str
    timeout: float

    def run(self, cases: list[Case]) -> dict[Case, Outcome]:
        outcomes: dict[Case, Outcome] = {}
        while remaining := [case for case in cases if case not in outcomes]:
            round_name = f"{self.job['name']}/{len(outcomes)}"
            with self._workers(round_name, remaining) as workers:
                start, _ = self._await(round_name, START, workers, max(self.timeout, _START_SECONDS))
                if start.status != "ok":
                    if not outcomes:
                        raise AvgfixError(f"the ranks could not start on this device and backend: {start.detail}")
                    return outcomes | dict.fromkeys(remaining, Outcome(SKIPPED, "the ranks could not start again"))
                for index, case in enumerate(remaining):
                    outcomes[case], survived = self._await(round_name, index, workers, self.timeout)
                    if not survived:
                        # Each further case of this collective would cost another start, and perhaps another wait.
                        for later in remaining[index + 1 :]:
                            if later.side == case.side and later.collective == case.collective:
                                outcomes[later] = Outcome(SKIPPED)
                        break
        return outcomes

    @contextmanager
    def _workers(self, round_name: str, cases: list[Case]) -> Iterator[Workers]:
        job = {**self.job, "round": round_name, "cases": cases, "supervisor": os.getpid()}
        workers: Workers = {}
        try:
            for index, environment in enumerate(self.environments):
                path = os.path.join(self.scratch, f"{index}.log")
                with open(path, "wb") as log:
                    workers[path] = subprocess.Popen(
                        command_for(sys.executable, "avgfix.verify.doctor.worker", job),
                        env={**os.environ, **environment},
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )
            yield workers
        finally:
            for worker in workers.values():
                with suppress(OSError):
                    os.killpg(worker.pid, signal.SIGKILL)
            for worker in workers.values():
                worker.wait()

    def _await(self, round_name: str, step: int | str, workers: Workers, seconds: float) -> tuple[Outcome, bool]:
        """Wait for a step. Return its outcome, and whether the workers are fit to go on."""
        keys = result_keys(round_name, step, self.ranks)
        decision = f"{round_name}/{step}/decision"
        deadline = time.monotonic() + seconds
        while not self.store.check([decision]):
            dead = [log for log, worker in workers.items() if worker.poll() is not None]
            posted = [Outcome(*json.loads(self.store.get(key))) for key in keys if self.store.check([key])]
            failures = [outcome for outcome in posted if outcome.status == "refused"]
            if len(posted) == len(keys):
                proposal = worst(posted), True
            elif dead:
                proposal = Outcome("aborted", _last_words(dead[0], workers[dead[0]].returncode)), False
            elif failures and (step == START or time.monotonic() > deadline):
                proposal = failures[0], False  # the other ranks are waiting for one that raised
            elif time.monotonic() > deadline:
                proposal = Outcome("hung", f"no answer within {seconds:g} s"), False
            else:
                time.sleep(0.02)
                continue
            self.store.compare_set(decision, "", json.dumps(proposal))  # the first supervisor to propose decides
        outcome, survived = json.loads(self.store.get(decision))
        return Outcome(*outcome), survived


def _last_words(log: str, status: int) -> str:
    with open(log, errors="replace") as file:
        lines = [line.strip() for line in file if line.strip()]
    cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"a rank died ({cause})" + (f": {lines[-1][:300]}" if lines else "")
