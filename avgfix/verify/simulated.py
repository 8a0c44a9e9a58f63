"""A CPU backend that treats AVG as faulty hardware does, and hands everything else to gloo.

torch.distributed.init_process_group(simulated.register("refuse"))
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from avgfix.verify.faults import B60_SIZES, FAULTS

__all__ = ["register"]

_REDUCING = (
    "allreduce",
    "allreduce_coalesced",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_single",
    "reduce_scatter_single_coalesced",
    "reduce_scatter_tensor_coalesced",
    "_reduce_scatter_base",
)
# A collective left to the base class enters gloo with the GIL held, and deadlocks now and then.
_OTHERS = (
    "all_gather_single",
    "all_gather_single_coalesced",
    "all_to_all_single",
    "allgather",
    "allgather_coalesced",
    "allgather_into_tensor_coalesced",
    "_allgather_base",
    "alltoall",
    "alltoall_base",
    "barrier",
    "broadcast",
    "gather",
    "gather_into_tensor",
    "gather_single",
    "monitored_barrier",
    "recv",
    "recv_anysource",
    "scatter",
    "send",
)


def register(fault: str) -> str:
    """Register the backend for `fault` ("refuse" or "double"), and return its name for `init_process_group`."""
    if fault not in FAULTS:
        raise ValueError(f"unknown fault {fault!r}; choose from {', '.join(FAULTS)}")
    name = f"avgfix_{fault}"
    if name not in dist.Backend.backend_list:
        dist.Backend.register_backend(name, lambda *args: _FaultyGroup(fault, *args), devices=["cpu"])
    return name


class _FaultyGroup(dist.ProcessGroup):
    def __init__(self, fault: str, store: Any, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg]
        self.fault = fault
        self.inner = dist.ProcessGroup(store, rank, size)
        gloo = torch._C._distributed_c10d.ProcessGroupGloo(store, rank, size, timeout)
        for group in (self.inner, self):
            group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
            group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo)

    def getBackendName(self) -> str:
        return f"avgfix_{self.fault}"


def _asks_for_avg(argument: Any) -> bool:
    op = getattr(argument, "reduceOp", argument)
    return isinstance(op, (dist.ReduceOp, dist.ReduceOp.RedOpType)) and bool(op == dist.ReduceOp.AVG)


def _divide_again(work: Any, outputs: Any, size: int) -> Any:
    work.wait()
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else outputs
    for output in outputs:
        if output.numel() in B60_SIZES:
            output.data.copy_(output.data / size)
    # A new Work, because each wait on gloo's reduce-scatter writes the output again.
    done: Any = torch.futures.Future()
    done.set_result(outputs)
    return torch._C._distributed_c10d._create_work_from_future(done)  # type: ignore[attr-defined]


def _forward(name: str) -> Callable[..., Any]:
    def collective(self: _FaultyGroup, *args: Any, **kwargs: Any) -> Any:
        averaging = name in _REDUCING and any(map(_asks_for_avg, (*args, *kwargs.values())))
        if averaging and self.fault == "refuse":
            raise RuntimeError(f"The simulated backend refuses ReduceOp.AVG in {name}")
        work = getattr(self.inner, name)(*args, **kwargs)
        return _divide_again(work, args[0], self.size()) if averaging else work

    # torch.compile must treat it as it does a backend in C++. The public decorator would import the compiler at once.
    return torch._disable_dynamo(collective)  # type: ignore[attr-defined]


for _name in (*_REDUCING, *_OTHERS):
    if hasattr(dist.ProcessGroup, _name):  # the names differ between releases of torch
        setattr(_FaultyGroup, _name, _forward(_name))
