"""Sends an intercepted AVG on as a SUM, with the plugin's arithmetic around it.

Whether the sum or the division comes first depends only on what the caller wrote. It must not depend on the way by
which the call arrived: torch.compile turns a synchronous call into a functional one, and may do so on one rank alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import plugin
from .blocks import block_around, is_the_batch_of_a_block
from .calls import Call

_Start = Callable[..., Any]  # starts the call as a SUM, on other tensors


def as_sum(call: Call) -> Any:
    summing = {**call.arguments, call.op_key: _sum_like(call.op)}

    def start(*tensors: Any) -> Any:
        for index, key in enumerate(call.tensor_keys):
            summing[key] = tensors[index]
        return call.run(summing)

    tensors = [call.arguments[key] for key in call.tensor_keys]
    if call.functional_operator is None:
        return _with_work(call, start, tensors)
    if call.functional_operator.endswith(("_", "_out")):
        return _functional_in_place(call, start, tensors)
    return _functional(call, start, tensors[0])


def _with_work(call: Call, start: _Start, tensors: list[Any]) -> Any:
    block = block_around(call)
    if block or _is_async(call) or is_the_batch_of_a_block(call):
        return _divide_then_sum(call, start, tensors, block)

    def start_and_wait(*given: Any) -> None:
        work = start(*given)
        if work is not None:  # xccl and NCCL return none for a synchronous call
            work.wait()

    _sum_then_divide(call, start_and_wait, tensors)
    # The backend's own Work will not do here: each wait on gloo's reduce-scatter writes the sum again.
    if call.is_from_torch:  # torch only waits for it and drops it, and making a Work is slow
        return _work_without_results()
    return plugin._finished_work(call.results)


@functools.cache
def _work_without_results() -> Any:
    return plugin._finished_work([])


def _functional_in_place(call: Call, start: _Start, tensors: list[Any]) -> Any:
    def only_start(*given: Any) -> None:
        start(*given)

    def start_and_wait(*given: Any) -> None:
        _wait_for(start(*given))

    block = block_around(call)
    if block:
        _divide_then_sum(call, only_start, tensors, block)
    else:
        _sum_then_divide(call, start_and_wait, tensors)
    return tensors[0]


def _functional(call: Call, start: _Start, inputs: Any) -> Any:
    """Stand in for a collective that returns new tensors."""
    size = call.group.size()
    if size == 1:
        return start(inputs)
    block = block_around(call)
    if block:
        plugin._require_deferrable(inputs)
        shares = plugin._each(lambda tensor: plugin._in_order(tensor / size), inputs)
        block.copies.append(shares)
        return start(shares)
    plugin._require_numbers(inputs)
    parts = plugin._summable(inputs)
    totals = _wait_for(start(parts))
    if _is_sender(call):  # as on NCCL, it gets its own values back
        return inputs.clone(memory_format=torch.contiguous_format)
    means = [
        plugin._divide(total, size).to(tensor.dtype)
        for total, tensor in zip(plugin._listed(totals), call.results, strict=True)
    ]
    return plugin._unlisted(means, like=inputs)


def _wait_for(results: Any) -> Any:
    return plugin._each(torch.ops._c10d_functional.wait_tensor.default, results)


def _sum_then_divide(call: Call, send: _Start, tensors: list[Any]) -> None:
    size = call.group.size()
    if size == 1:
        send(*tensors)
    elif len(tensors) == 1:
        plugin._sum_then_divide(send, tensors[0], size, _is_sender(call))
    else:
        plugin._sum_then_divide_into(send, tensors[0], tensors[1], size)


def _divide_then_sum(call: Call, send: _Start, tensors: list[Any], block: plugin._Block | None) -> Any:
    size = call.group.size()
    if size == 1:
        return send(*tensors)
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
    for name in ("root_rank", "root", "dst"):  # the operator's, the method's and the functional operator's
        if name in call.arguments:
            return call.arguments[name]
    if hasattr(call.op, "rootRank"):
        return call.op.rootRank
    return call.arguments[1]  # by position, in `group.reduce(tensor, root, op)`
