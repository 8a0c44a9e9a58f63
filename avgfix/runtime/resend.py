"""Sends an intercepted AVG on as a SUM, with the plugin's arithmetic around it.

The sum comes first unless the call is in a coalescing block. That must not depend on the way by which the call
arrived: torch.compile turns a synchronous call into a functional one, and may do so on one rank alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import plugin
from .blocks import block_around
from .calls import Call

_Start = Callable[..., Any]  # starts the call as a SUM, on other tensors


def as_sum(call: Call) -> Any:
    summing = call.arguments.copy()
    summing[call.op_key] = _sum_like(call.op)

    def start(*tensors: Any) -> Any:
        for index, key in enumerate(call.tensor_keys):
            summing[key] = tensors[index]
        return call.run(summing)

    tensors = list(map(summing.get, call.tensor_keys))
    if call.functional_operator is None:
        return _with_work(call, start, tensors)
    if call.functional_operator.endswith(("_", "_out")):
        return _functional_in_place(call, start, tensors)
    return _functional(call, start, tensors[0])


def _with_work(call: Call, start: _Start, tensors: list[Any]) -> Any:
    size = call.group.size()
    if size == 1:
        return start(*tensors)
    if block := block_around(call):
        return _divide_then_sum(call, start, tensors, block)
    pending = _sum(call, start, tensors, size)
    if _is_async(call):
        return plugin._divide_later(pending, _has_streams(call))
    if pending.work is None:  # xccl and NCCL return none for a synchronous call
        return pending.divide()
    pending.work.wait()
    pending.divide()
    # The backend's own Work will not do here: each wait on gloo's reduce-scatter writes the sum again.
    if call.is_only_waited_for:
        return _work_without_results()
    return plugin._DividedAlready(call.results, pending.work if _has_streams(call) else None)


@functools.cache
def _work_without_results() -> Any:
    """One serves all the calls, since making a Work is slow."""
    c10d: Any = torch._C._distributed_c10d
    return c10d._create_work_from_future(plugin._finished_future([]))


def _functional_in_place(call: Call, start: _Start, tensors: list[Any]) -> Any:
    """Stand in for a collective that Inductor has written. It is waited for at once."""

    def only_start(*given: Any) -> None:
        start(*given)

    size = call.group.size()
    if size == 1:
        start(*tensors)
    elif block := block_around(call):
        _divide_then_sum(call, only_start, tensors, block)
    else:
        pending = _sum(call, start, tensors, size)
        plugin._each(plugin._wait_tensor, pending.totals)
        pending.divide()
    return tensors[0]


def _functional(call: Call, start: _Start, inputs: Any) -> Any:
    """Stand in for a collective that returns new tensors."""
    size = call.group.size()
    if size == 1:
        return start(inputs)
    if block := block_around(call):
        return plugin._divide_then_sum_functional(start, inputs, size, block)

    def average(given: Any) -> Any:
        parts = plugin._each(plugin._summable, given)
        totals = plugin._listed(start(parts))
        means = plugin._means_of(totals, given, parts, size, _has_streams(call))
        return plugin._unlisted(means, like=given)

    return average(inputs) if "scatter" in call.collective else plugin._once_each(average, inputs)


def _has_streams(call: Call) -> bool:
    return plugin._has_streams(call.backend_name, call.device_type)


def _sum(call: Call, send: _Start, tensors: list[Any], size: int) -> plugin._Sum:
    divisor = _quick_divisor(call.results[0], size)
    if len(tensors) == 1:
        return plugin._sum(send, tensors[0], divisor, _is_sender(call))
    return plugin._sum_into(send, tensors[0], tensors[1], divisor)


def _quick_divisor(tensor: torch.Tensor, size: int) -> Any:
    """torch would make a tensor of a Python number at each division, which on the CPU takes longer than dividing."""
    is_plain = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.layout == torch.strided
    return _as_tensor(size) if is_plain and tensor.dtype == torch.float32 else size


@functools.cache
def _as_tensor(size: int) -> torch.Tensor:
    return torch.tensor(size, dtype=torch.float32, device="cpu")


def _divide_then_sum(call: Call, send: _Start, tensors: list[Any], block: plugin._Block) -> Any:
    size = call.group.size()
    if len(tensors) == 1:
        return plugin._divide_then_sum(send, tensors[0], size, _is_sender(call), block)
    return plugin._divide_then_sum_into(send, tensors[0], tensors[1], size, block)


def _sum_like(op: Any) -> Any:
    """Return SUM in the form in which AVG came."""
    if isinstance(op, torch.ScriptObject):
        return _boxed_sum()
    if isinstance(op, str):
        return "sum"
    if not hasattr(op, "reduceOp"):
        return dist.ReduceOp.SUM
    options_class: Any = type(op)
    options = options_class()  # a copy, since the caller may use its own again
    for name in _fields_of(options_class):
        setattr(options, name, getattr(op, name))
    options.reduceOp = dist.ReduceOp.SUM
    return options


@functools.cache
def _boxed_sum() -> Any:
    return torch.classes.c10d.ReduceOp()  # SUM is its default


@functools.cache
def _fields_of(options_class: type) -> list[str]:
    return [name for name in dir(options_class) if not name.startswith("_")]


def _is_async(call: Call) -> bool:
    """A call that does not say is asynchronous, as it is for torch."""
    if isinstance(call.op, torch.ScriptObject):
        return bool(call.arguments.get("async_op", True))
    return bool(getattr(call.op, "asyncOp", True))


def _is_sender(call: Call) -> bool:
    return call.collective == "reduce" and call.group.rank() != _destination(call)


def _destination(call: Call) -> Any:
    """Return the rank in the group that gets the result of a `reduce`."""
    for name in ("root_rank", "root"):  # the operator's and the method's
        if name in call.arguments:
            return call.arguments[name]
    if hasattr(call.op, "rootRank"):
        return call.op.rootRank
    return call.arguments[1]  # by position, in `group.reduce(tensor, root, op)`
