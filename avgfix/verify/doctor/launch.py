"""`avgfix doctor`: picks the device and the backend, and starts ranks or joins torchrun's."""

from __future__ import annotations

import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Any

from avgfix.errors import AvgfixError
from avgfix.tree.stamp import helper_names
from avgfix.verify.doctor import stack
from avgfix.verify.doctor.diagnosis import Case, Diagnosis, Outcome, cases
from avgfix.verify.doctor.supervisor import Supervisor
from avgfix.verify.doctor.worker import import_helpers, open_store

_INSTALL = (
    "doctor needs torch. Activate the environment that trains, name it with --python, or install your hardware's "
    "build here as https://pytorch.org/get-started/locally/ says; for the default build, "
    "run `pip install torch`"
)


def diagnose(
    report: Callable[[Diagnosis], None],
    nproc: int | None,
    device: str | None,
    backend: str | None,
    simulate: str | None,
    timeout: float,
    helper: str,
    guard: str | None,
) -> Diagnosis:
    """Run every case. `report` is called on one rank, before any rank returns: torchrun kills all when one fails."""
    torch = _import_torch()
    mode = _mode()
    if guard:
        helper = guard
        _require_functions("--guard", guard, ["install"], "has no function named")
    else:
        _require_functions("--helper", helper, sorted(helper_names()), "has none of the helpers:")
    if simulate:
        device = "cpu"
        backend = f"avgfix_{simulate}"
    device = device or _default_device(torch)
    backend = backend or _default_backend(torch, device)
    launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    if nproc and "TORCHELASTIC_RUN_ID" in os.environ:
        raise AvgfixError("torchrun has started the ranks already, so leave out --nproc")
    joins = launched and not nproc
    if joins:
        nproc = int(os.environ["WORLD_SIZE"])
    ranks = nproc or _default_ranks(torch, device)
    if ranks < 2:
        raise AvgfixError("an average over one rank proves nothing. Use two ranks or more, or try --device cpu")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the workers are stopped too
    with tempfile.TemporaryDirectory(prefix="avgfix-doctor-") as scratch:
        file = None if joins else os.path.join(scratch, "store")
        store = _join(torch) if joins else open_store(file)
        name = f"avgfix/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
        job = {"file": file, "device": device, "backend": backend, "simulate": simulate, "helper": helper}
        environments = [{}] if joins else [_local_rank(rank, ranks) for rank in range(ranks)]
        outcomes: dict[Case, Outcome] = {}
        for installs_guard, some_cases in _rounds(cases(ranks), has_guard=bool(guard)).items():
            own_job = {**job, "name": f"{name}/{installs_guard}", "installs_guard": installs_guard}
            outcomes |= Supervisor(store, ranks, environments, own_job, scratch, timeout).run(some_cases)
        versions = stack.versions(torch, device)
        diagnosis = Diagnosis(
            device, backend, ranks, mode, helper, versions, stack.oneccl_settings(), outcomes, bool(guard)
        )
        rank = int(os.environ["RANK"]) if joins else 0
        if rank == 0:
            report(diagnosis)
            sys.stdout.flush()
        if joins:
            _leave(store, name, rank, ranks)
    return diagnosis


def _rounds(all_cases: list[Case], *, has_guard: bool) -> dict[bool, list[Case]]:
    """Sort the cases by whether their ranks install the guard. It cannot be taken out again for native AVG."""
    if not has_guard:
        return {False: all_cases}
    guarded = [case for case in all_cases if case.side == "plugin"]
    return {True: guarded, False: [case for case in all_cases if case not in guarded]}


def _import_torch() -> Any:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import torch
            import torch.distributed
    except (ImportError, OSError) as error:
        raise AvgfixError(f"{_INSTALL} ({error})") from None
    if not torch.distributed.is_available():
        raise AvgfixError(f"torch {torch.__version__} was built without torch.distributed")
    return torch


def _mode() -> str:
    from avgfix import plugin

    try:
        return plugin._mode()
    except ValueError as error:
        raise AvgfixError(str(error)) from None


def _require_functions(flag: str, name: str, wanted: list[str], complaint: str) -> None:
    try:
        with redirect_stdout(sys.stderr):  # what a module prints must not land in the JSON
            module = import_helpers(name)
    except Exception as error:
        raise AvgfixError(f"{flag} {name} cannot be imported: {type(error).__name__}: {error}") from None
    if not any(hasattr(module, function) for function in wanted):
        raise AvgfixError(f"{flag} {name} {complaint} {', '.join(wanted)}")


def _default_device(torch: Any) -> str:
    """Pick an accelerator that has a backend. Ascend can make cuda look available, but takes its backend away."""
    backends = _backends(torch)
    for name in ("xpu", *backends):
        if backends.get(name, "gloo") != "gloo" and hasattr(torch, name) and getattr(torch, name).is_available():
            return name
    return "cpu"


def _backends(torch: Any) -> dict[str, str]:
    return dict(torch.distributed.Backend.default_device_backend_map)


def _default_backend(torch: Any, device: str) -> str:
    if device not in _backends(torch):
        known = ", ".join(_backends(torch))
        raise AvgfixError(f"torch knows no backend for the device {device!r}. Use --backend, or one of: {known}")
    return _backends(torch)[device]


def _default_ranks(torch: Any, device: str) -> int:
    if device == "cpu":
        return 2
    count = int(getattr(torch, device).device_count()) if hasattr(torch, device) else 0
    if not count:
        raise AvgfixError(f"torch {torch.__version__} finds no {device} device")
    return min(count, 4)


def _local_rank(rank: int, ranks: int) -> dict[str, str]:
    defaults = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    variables = {name: os.environ.get(name, value) for name, value in defaults.items()}
    variables.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    return variables


def _join(torch: Any) -> Any:
    """Return the launcher's store, without the prefix that some releases of torch add and the workers would lack."""
    try:
        store = next(torch.distributed.rendezvous("env://"))[0]
    except (RuntimeError, ValueError) as error:
        raise AvgfixError(f"cannot reach the other ranks: {error}") from None
    return getattr(store, "underlying_store", store)


def _leave(store: Any, name: str, rank: int, ranks: int) -> None:
    if rank == 0:
        store.set(f"{name}/reported", "")
        store.wait([f"{name}/left/{other}" for other in range(1, ranks)])
    else:
        store.wait([f"{name}/reported"])
        store.set(f"{name}/left/{rank}", "")
