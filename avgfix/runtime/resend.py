"""Sends an intercepted AVG on as a SUM, with the plugin's arithmetic around it."""

from __future__ import annotations

import sys
from typing import Any

import torch
import torch.distributed as dist

from avgfix import plugin
from avgfix.runtime.callers import stack
from avgfix.runtime.interception import Call


def as_sum(call: Call) -> Any:
    keys, size = call.tensor_keys, call.group.size()
    summing = {**call.arguments, call.op_key: _sum_like(call.arguments[call.op_key])}

    def start(*tensors: Any) -> Any:
        return call.run({**summing, **dict(zip(keys, tensors, strict=True))})

    average = _functional if call.functional else _with_work
    return average(call, start, [call.arguments[key] for key in keys], size)


def _with_work(call: Call, start: Any, tensors: list[Any], size: int) -> Any:
    is_deferred = _is_deferred(call)

    def send(*given: Any) -> Any:
        work = start(*given)
        if work is not None and not is_deferred:
            work.wait()
        return work

    if size == 1:
        work = send(*tensors)
    elif len(tensors) == 2:
        work = plugin._mean_into(send, tensors[0], tensors[1], size, is_deferred)
    else:
        work = plugin._mean_in_place(send, tensors[0], size, is_deferred, _is_sender(call))
    if is_deferred and work is not None:
        return work
    # The backend's own Work will not do here: each wait on gloo's reduce-scatter writes the sum again.
    done: Any = torch.futures.Future()
    done.set_result(call.tensors)
    return torch._C._distributed_c10d._create_work_from_future(done)  # type: ignore[attr-defined]


def _functional(call: Call, start: Any, tensors: list[Any], size: int) -> Any:
    is_deferred = not any(map(plugin._is_integer, call.tensors))  # integers are divided after the sum

    def send(given: Any) -> Any:
        results = start(given)
        return results if is_deferred else plugin._each(torch.ops._c10d_functional.wait_tensor, results)

    def send_in_place(given: Any) -> None:
        send(given)

    if not call.functional.endswith("_"):
        return plugin._functional_mean(send, tensors[0], size)
    plugin._mean_in_place(send_in_place, tensors[0], size, is_deferred)
    return tensors[0]


def _sum_like(op: Any) -> Any:
    """Return SUM in the form in which AVG came."""
    if isinstance(op, str):
        return "sum"
    if isinstance(op, torch.ScriptObject):
        return torch.classes.c10d.ReduceOp()  # its default
    if not hasattr(op, "reduceOp"):
        return dist.ReduceOp.SUM
    options = type(op)()  # the caller may use its own again
    for name in dir(op):
        if not name.startswith("_"):
            setattr(options, name, dist.ReduceOp.SUM if name == "reduceOp" else getattr(op, name))
    return options


def _is_deferred(call: Call) -> bool:
    is_async = call.arguments.get("async_op", getattr(call.arguments[call.op_key], "asyncOp", True))
    # A coalescing block sends its batch as it ends. On an accelerator the batch runs only after this call.
    frames = stack(sys._getframe()) if call.collective.endswith("coalesced") else ()
    ends_a_block = any(frame.f_code.co_name == "_coalescing_manager" for frame in frames)
    return ends_a_block or plugin._is_deferred(call.group, is_async)


def _is_sender(call: Call) -> bool:
    if call.collective != "reduce":
        return False
    roots = [getattr(call.arguments[call.op_key], "rootRank", None), *map(call.arguments.get, ("root_rank", "root", 1))]
    return bool(call.group.rank() != next(root for root in roots if root is not None))
