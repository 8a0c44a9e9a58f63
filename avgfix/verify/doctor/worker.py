"""One rank of `doctor`. It is a process of its own because a native AVG may abort it or hang it."""

from __future__ import annotations

import ctypes
import gc
import importlib
import json
import os
import signal
import sys
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from types import ModuleType
from typing import Any

from avgfix.verify.doctor.diagnosis import Case, Outcome

PATIENCE = timedelta(hours=1)  # the supervisor's limits are the ones that count
START = "start"


def open_store(file: str | None) -> Any:
    """Join the supervisors' store: a file if `doctor` started the ranks, or else torchrun's."""
    import torch

    c10d = torch._C._distributed_c10d
    store: Any
    if file:
        store = c10d.FileStore(file, -1)
    else:
        store = c10d.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), timeout=PATIENCE)
    store.set_timeout(PATIENCE)
    return store


def import_helpers(name: str) -> ModuleType:
    sys.path.append(os.getcwd())  # a vendor may be working in the checkout that holds them
    return importlib.import_module(name)


def result_keys(round_name: str, step: int | str, ranks: int) -> list[str]:
    return [f"{round_name}/{step}/{rank}" for rank in range(ranks)]


def _die_with_supervisor(supervisor: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)  # PR_SET_PDEATHSIG works even if a hung call holds the GIL
    if os.getppid() != supervisor:
        os._exit(1)


def main(job: dict[str, Any]) -> None:
    _die_with_supervisor(job["supervisor"])
    gc.set_threshold(100_000)  # the default spends a quarter of torch's import on collecting
    import torch
    import torch.distributed as dist

    from avgfix.verify import simulated
    from avgfix.verify.doctor import known_answers

    rank = int(os.environ["RANK"])
    ranks = int(os.environ["WORLD_SIZE"])
    store = open_store(job["file"])
    module = import_helpers(job["helper"])
    device = torch.device("cpu" if job["device"] == "cpu" else f"{job['device']}:{os.environ.get('LOCAL_RANK', 0)}")

    def start() -> Outcome:
        if device.type != "cpu":
            getattr(torch, device.type).set_device(device)
        if job["installs_guard"]:
            module.install()
        backend = simulated.register(job["simulate"]) if job["simulate"] else job["backend"]
        own_store = torch._C._distributed_c10d.PrefixStore(f"{job['round']}/group", store)
        dist.init_process_group(backend, store=own_store, rank=rank, world_size=ranks, timeout=PATIENCE)
        known_answers.check_sum(device)
        return Outcome("ok")

    steps: list[tuple[int | str, Callable[[], Outcome]]] = [(START, start)]
    for index, case in enumerate(map(Case._make, job["cases"])):
        helpers = module if case.side == "plugin" and not job["installs_guard"] else None
        steps.append((index, partial(known_answers.run, case, device, helpers)))
    for step, run in steps:
        try:
            outcome = run()
        except Exception as error:
            lines = str(error).strip().splitlines() or [""]
            outcome = Outcome("refused", f"{type(error).__name__}: {lines[0][:300]}")
        keys = result_keys(job["round"], step, ranks)
        store.set(keys[rank], json.dumps(outcome))
        store.wait(keys)  # a rank that raised must not run ahead, and meet the others in the wrong collective
    os._exit(0)  # tearing down a backend that has failed can hang
