# avgfix plugin: revision 6, code 7846241188e61229
# Copyright 2026 The avgfix authors
# SPDX-License-Identifier: Apache-2.0
"""Averaging collectives for backends on which ReduceOp.AVG aborts or gives a wrong number.

NVIDIA's NCCL keeps its native AVG. Every other backend gets SUM and a division.
AVGFIX_MODE=auto|emulate|native overrides that choice, and must be the same on all ranks.

Each rank sends its own values, and divides the sum. So one rank may wait at once while another overlaps.
Only inside a coalescing block does the division come first, so a collective must be in a block on all ranks or on none.

`avgfix apply` refreshes a copy of this file for as long as its code is not edited.
"""

from __future__ import annotations

import bisect
import functools
import os
import sys
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

try:
    import torch
    import torch.distributed as dist
except ImportError:  # code for which torch is optional must still be able to import this file
    torch = dist = None  # type: ignore[assignment]

__all__ = [
    "all_reduce_avg",
    "safe_all_reduce",
    "safe_all_reduce_coalesced",
    "safe_reduce",
    "safe_reduce_scatter",
    "safe_reduce_scatter_single",
    "safe_reduce_scatter_tensor",
    "set_force_sum_reduction_for_comms",
    "with_force_sum",
    "with_safe_avg",
]

_T = TypeVar("_T")
_NO_MEAN_OF_BOOL = "Cannot average a tensor of dtype torch.bool"
_DEVICES_WITH_EVENTS = ("xpu", "npu", "mlu", "musa")  # and CUDA, whose name verl's own checks forbid in a string

_SUM: Any = None
_AVG: Any = None
if dist and dist.is_available():  # a build of torch without distributed support has no ReduceOp
    _SUM = dist.ReduceOp.SUM
    _AVG = dist.ReduceOp.AVG

# The types whose sum can overflow although the mean fits, each with the type in which it is summed.
_WIDER: dict[Any, Any] = {}
if torch:
    _WIDER = {torch.float16: torch.float32, torch.int8: torch.int32, torch.uint8: torch.int32, torch.int16: torch.int32}


def _from_torch(dotted: str, default: Any) -> Any:
    """Look up something that an older torch lacks. The default also stands in where there is no torch."""
    found: Any = torch
    for name in dotted.split("."):
        found = getattr(found, name, None)
    return default if found is None else found


_FLOAT64 = _from_torch("float64", None)
_TorchWork: Any = _from_torch("distributed.Work", object)
_AutogradFunction: Any = _from_torch("autograd.Function", object)
_is_exporting = _from_torch("compiler.is_exporting", lambda: False)
_is_fake = _from_torch("_subclasses.fake_tensor.is_fake", lambda tensor: False)
_is_compiling = _from_torch("compiler.is_compiling", lambda: False)
_takes_works_as_graph_inputs = _from_torch(
    "_C._distributed_c10d._allow_inflight_collective_as_graph_input", lambda: False
)


def all_reduce_avg(tensor: torch.Tensor, group: Any = None, async_op: bool = False, **kwargs: Any) -> Any:
    """Average `tensor` over the group, in place. Returns a Work if `async_op`, else None."""
    return _in_place(dist.all_reduce, tensor, _AVG, group, async_op, kwargs)


def safe_all_reduce(
    tensor: torch.Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False, **kwargs: Any
) -> Any:
    """`torch.distributed.all_reduce`, with an AVG that works on every backend."""
    return _in_place(dist.all_reduce, tensor, op, group, async_op, kwargs)


def safe_all_reduce_coalesced(
    tensors: Any, op: Any = _SUM, group: Any = None, async_op: bool = False, **kwargs: Any
) -> Any:
    """`torch.distributed.all_reduce_coalesced`, with an AVG that works on every backend."""
    return _in_place(dist.all_reduce_coalesced, tensors, op, group, async_op, kwargs)


def safe_reduce(
    tensor: torch.Tensor,
    dst: int | None = None,
    op: Any = _SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
    **kwargs: Any,
) -> Any:
    """`torch.distributed.reduce`, with an AVG that works on every backend."""
    kwargs["dst"] = dst
    if group_dst is not None:  # older releases of torch lack this parameter
        kwargs["group_dst"] = group_dst
    return _in_place(dist.reduce, tensor, op, group, async_op, kwargs)


def safe_reduce_scatter(
    output: torch.Tensor, input_list: Any, op: Any = _SUM, group: Any = None, async_op: bool = False, **kwargs: Any
) -> Any:
    """`torch.distributed.reduce_scatter`, with an AVG that works on every backend."""
    return _into(dist.reduce_scatter, output, input_list, op, group, async_op, kwargs)


def safe_reduce_scatter_tensor(
    output: torch.Tensor, input: torch.Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False, **kwargs: Any
) -> Any:
    """`torch.distributed.reduce_scatter_tensor`, with an AVG that works on every backend."""
    # torch is renaming this collective, so either name may be missing.
    collective = dist.reduce_scatter_tensor if hasattr(dist, "reduce_scatter_tensor") else dist.reduce_scatter_single
    return _into(collective, output, input, op, group, async_op, kwargs)


def safe_reduce_scatter_single(
    output: torch.Tensor, input: torch.Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False, **kwargs: Any
) -> Any:
    """`torch.distributed.reduce_scatter_single`, with an AVG that works on every backend."""
    collective = dist.reduce_scatter_single if hasattr(dist, "reduce_scatter_single") else dist.reduce_scatter_tensor
    return _into(collective, output, input, op, group, async_op, kwargs)


def with_safe_avg(collective: Any) -> Any:
    """Return one of torch's functional collectives, with an "avg" that works on every backend."""
    parameters = _functional_parameters(getattr(collective, "__name__", ""))
    first = parameters[0]

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {parameters[index]: value for index, value in enumerate(args)}
        given.update(kwargs)
        group_name = _emulating_group(given["reduceOp"], given[first], given["group"], given.get("tag", ""))
        if group_name is None:
            return collective(*args, **kwargs)

        def send(parts: Any) -> Any:
            summing = {**given, first: parts, "reduceOp": "sum"}
            positional = [summing[name] for name in parameters[: len(args)]]
            keywords = {name: summing[name] for name in kwargs}
            return collective(*positional, **keywords)

        def average(inputs: Any) -> Any:
            return _functional(send, inputs, group_name)

        return average(given[first]) if "scatter_dim" in parameters else _once_each(average, given[first])

    return call


def set_force_sum_reduction_for_comms(module: _T) -> _T:
    """Make FSDP2 reduce the gradients of `module`, or of a list of modules, with SUM. Returns its argument.

    torch's flag does not recurse, so this belongs after every `fully_shard`.
    """
    mode = _mode()
    members = module if isinstance(module, Sequence) else [module]
    for member in members:
        # A list member that is nested inside another member is not an FSDP module of its own.
        if hasattr(member, "_get_fsdp_state"):
            _force_sum(member, mode)
    return module


def with_force_sum(shard: Any) -> Any:
    """Return a `fully_shard` that also calls `set_force_sum_reduction_for_comms` on its result."""
    if not callable(shard):  # such as None, the usual stand-in after a failed import
        return shard
    return _WithForceSum(shard)


# ---- Native or emulated ----

_ENVIRONMENT = getattr(os.environ, "_data", os.environ)
_MODE_KEY = getattr(os.environ, "encodekey", str)("AVGFIX_MODE")


def _mode() -> str:
    # `os.environ.get` raises and catches a KeyError for a name that is not set, which is slow.
    if _MODE_KEY not in _ENVIRONMENT:
        return "auto"
    mode = os.environ.get("AVGFIX_MODE") or "auto"
    if mode not in ("auto", "emulate", "native"):
        raise ValueError(f"AVGFIX_MODE is {mode!r}; it must be auto, emulate or native")
    return mode


def _is_avg(op: Any) -> bool:
    if type(op) is dist.ReduceOp.RedOpType:
        return bool(op.name == "AVG")  # torch 2.8 cannot compile `==` on these
    # A ReduceOp instance equals AVG only from the left, and the integer 1 equals it too.
    return type(op) is dist.ReduceOp and bool(op == _AVG)


def _backend(group: Any, device_type: str) -> Any:
    """Return the backend that serves a device in a group. A group that has no such backend stands for itself."""
    for device in getattr(group, "_device_types", ()):
        if device.type == device_type:
            return group._get_backend(device)
    return group


def _backend_name(group: Any, device_type: str) -> str | None:
    """Return None if there is no group: this rank is outside it, or a unit test has replaced the collective."""
    try:
        return _name_in_config(dist.get_backend_config(group), device_type)
    except (TypeError, ValueError):  # torch's table also lacks a group that was made by hand, and a bare backend
        is_a_group = hasattr(type(group), "size")
        return str(_backend(group, device_type).name()).lower() if is_a_group else None


@functools.cache
def _name_in_config(config: str, device_type: str) -> str:
    """Pick a device's backend from a text such as `cpu:gloo,xpu:xccl`."""
    for entry in config.split(","):
        device, _, name = entry.rpartition(":")
        if device in (device_type, ""):
            return name.lower()
    return ""


@functools.cache
def _is_nccl(backend_name: str) -> bool:
    """Recognise NCCL, also as nccl2 and nccl-lazy."""
    return backend_name.partition("-")[0].removesuffix("2") == dist.Backend.NCCL


def _keeps_native(mode: str, backend_name: str | None) -> bool:
    if mode != "auto":
        return mode == "native"
    # AMD's RCCL calls itself nccl too, and has returned the sum for AVG.
    return _is_nccl(backend_name or "") and not torch.version.hip


def _has_streams(backend_name: str | None, device_type: str) -> bool:
    """Tell whether a backend's `wait` only orders a stream. gloo's blocks the host, even for a device's tensor."""
    if backend_name == "gloo":
        return False
    return device_type != "cpu" or backend_name in (dist.Backend.NCCL, "xccl")


def _constant_when_compiled(function: _T) -> _T:
    """Do what `torch.compiler.assume_constant_result` does, without the seconds it takes to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@_constant_when_compiled
def _group_divisor(group: Any, device_type: str) -> int | None:
    """Return what to divide a SUM by, or None if AVG goes to torch as it is."""
    mode = _mode()
    backend_name = _backend_name(group, device_type)
    if backend_name is None:
        return None
    size = dist.get_world_size(group)
    if size == 1:  # SUM even on NCCL, which before 2.29.7 drops elements from a one-rank AVG
        return 1
    return None if _keeps_native(mode, backend_name) else size


def _divisor(op: Any, tensors: Any, group: Any) -> int | None:
    if not _is_avg(op) or not _listed(tensors):
        return None
    return _group_divisor(group, _device_type(tensors))


# ---- From the caller's arguments to the way of averaging ----


def _in_place(collective: Any, tensors: Any, op: Any, group: Any, async_op: bool, kwargs: Any) -> Any:
    size = _divisor(op, tensors, group)
    if size is None:
        return collective(tensors, op=op, group=group, async_op=async_op, **kwargs)

    def send(parts: Any) -> Any:
        return collective(parts, op=_SUM, group=group, async_op=async_op, **kwargs)

    if size == 1:
        return send(tensors)
    is_sender = "dst" in kwargs and not _is_destination(group, kwargs["dst"], kwargs.get("group_dst"))
    if block := _open_block(group):
        return _divide_then_sum(send, tensors, size, is_sender, block, joins_batch=collective is dist.all_reduce)
    if not async_op:
        return _sum(send, tensors, size, is_sender).divide()
    has_streams = _group_has_streams(group, tensors)
    if has_streams and collective is dist.all_reduce_coalesced:
        # torch returns only a future for this one, and a device's future need not follow its collective.
        _in_place(collective, tensors, op, group, False, kwargs)
        return _finished_future(_listed(tensors))
    return _divide_later(_sum(send, tensors, size, is_sender), has_streams)


def _into(collective: Any, output: torch.Tensor, inputs: Any, op: Any, group: Any, async_op: bool, kwargs: Any) -> Any:
    size = _divisor(op, output, group)
    if size is None:
        return collective(output, inputs, op=op, group=group, async_op=async_op, **kwargs)

    def send(total: Any, parts: Any) -> Any:
        return collective(total, parts, op=_SUM, group=group, async_op=async_op, **kwargs)

    if size == 1:
        return send(output, inputs)
    if block := _open_block(group):
        return _divide_then_sum_into(send, output, inputs, size, block)
    if not async_op:
        return _sum_into(send, output, inputs, size).divide()
    return _divide_later(_sum_into(send, output, inputs, size), _group_has_streams(group, output))


def _group_has_streams(group: Any, tensors: Any) -> bool:
    device_type = _device_type(tensors)
    return _has_streams(_backend_name(group, device_type), device_type)


def _is_destination(group: Any, dst: int | None, group_dst: int | None) -> bool:
    if group_dst is None:
        return dist.get_rank() == dst
    rank_in_group = group.rank() if group else dist.get_rank()
    return rank_in_group == group_dst


# ---- Sum, then divide. `send` starts a SUM. avgfix's guard uses the functions from here on too. ----


class _Sum(NamedTuple):
    """A SUM that has been sent, and what it takes to make the mean of it."""

    work: Any  # what `send` returned
    size: Any
    results: list[torch.Tensor]  # the caller's tensors
    own: list[torch.Tensor]  # their aliases, which get the means
    totals: list[torch.Tensor]  # where the sums arrive: those aliases, or copies
    sent: Any = None  # other copies, kept alive since a backend may keep no more than an address

    def divide(self) -> Any:
        """Call this once, when the sums have arrived."""
        for total in self.totals:
            _divide(total, self.size)
        # The copies go back last, since one may share its target's memory with a total that was divided in place.
        for index, tensor in enumerate(self.own):
            if self.totals[index] is not tensor:
                tensor.copy_(self.totals[index])
        return self.work


def _sum(send: Any, tensors: Any, size: Any, is_sender: bool) -> _Sum:
    results = _listed(tensors)
    own = [_untracked(tensor) for tensor in _distinct(results)]
    if is_sender:  # NCCL leaves the tensor of a `reduce`'s sender alone, and callers rely on it
        copies = [_summable(tensor.clone()) for tensor in own]
        return _Sum(send(_unlisted(copies, tensors)), size, results, [], [], copies)
    totals = _buffers_for(own)
    return _Sum(send(_unlisted(totals, tensors)), size, results, own, totals)


def _sum_into(send: Any, outputs: Any, inputs: Any, size: Any) -> _Sum:
    results = _listed(outputs)
    own = [_untracked(tensor) for tensor in results]
    totals = _buffers_for(own)
    parts = _each(_summable, _each(_untracked, inputs))
    work = send(_unlisted(totals, outputs), parts)
    _keep_in_graph(parts)
    return _Sum(work, size, results, own, totals, parts)


def _summable(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, or a copy if a backend could not sum it safely as it is."""
    dtype = tensor.dtype
    if dtype == torch.bool:
        raise TypeError(_NO_MEAN_OF_BOOL)
    if dtype in _WIDER:
        return tensor.to(_WIDER[dtype]).contiguous()
    return _in_order(tensor)


def _buffers_for(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Return where the sums go. Memory that tensors share, as tied weights do, must not be summed or divided twice."""
    if len(tensors) == 1:
        buffer = _summable(tensors[0])
        return tensors if buffer is tensors[0] else [buffer]
    memory = _Memory()
    buffers = []
    for tensor in tensors:
        buffer = _summable(tensor)
        is_shared = memory.claim(buffer, "sums") is not None
        buffers.append(buffer.clone() if is_shared else buffer)
    return buffers


def _divide(total: torch.Tensor, size: Any) -> torch.Tensor:
    if _is_integer(total):
        return total.div_(size, rounding_mode="trunc")  # towards zero, as NCCL does
    return total.div_(size)


def _keep_in_graph(parts: Any) -> None:
    """A compiled graph frees a tensor after its last use, which would come before the wait for its collective."""
    if _is_compiling():
        _each(_wait_tensor, parts)  # this does nothing, but the compiler never drops it


# ---- Asynchronous calls ----


def _divide_later(pending: _Sum, has_streams: bool) -> Any:
    """Return what stands for the mean as `pending.work` stands for the sum: a Work, or a future."""
    work = pending.work
    if work is None:  # a monkeypatch that always waits
        return pending.divide()
    if isinstance(work, torch.Future):
        return _future_of_mean(work, pending)
    # With collectives as the inputs of graphs, torch waits for the backend's Work by itself, and would miss ours.
    if has_streams or _takes_works_as_graph_inputs():
        work.wait()
        pending.divide()
        return _DividedAlready(pending.results, work if has_streams else None)
    try:
        future = work.get_future()
    except RuntimeError:  # gloo's reduce-scatters have none
        return _DividedOnWait(pending)
    if future.done() and pending.totals is pending.own:  # nothing is left to wait for, so the backend's Work will do
        return pending.divide()
    return _DividedByCallback(work, _future_of_mean(future, pending))


def _future_of_mean(future: Any, pending: _Sum) -> Any:
    def divide(summed: Any) -> list[torch.Tensor]:
        summed.value()  # raises if the collective has failed
        with torch._C._InferenceMode(True):  # the call may have been made in that mode, but this thread is not in it
            pending.divide()
        return list(pending.results)

    return future.then(divide)


def _finished_future(results: list[torch.Tensor]) -> Any:
    """Return a future that makes any stream that waits for it follow the current one."""
    future: Any = torch.futures.Future(devices=[tensor.device for tensor in results[:1] if _has_events(tensor)])
    future.set_result(list(results))
    return future


def _has_events(tensor: torch.Tensor) -> bool:
    if not (tensor.is_cuda or _device_type(tensor) in _DEVICES_WITH_EVENTS):
        return False
    return not (torch._is_functional_tensor(tensor) or _is_fake(tensor))  # these only stand for a device's tensor


def _wait(work: Any, timeout: Any) -> None:
    if timeout:
        work.wait(timeout)
    else:  # not every backend's `wait` has that parameter
        work.wait()


class _MeanWork(_TorchWork):  # type: ignore[misc]
    """Takes the place of a backend's Work, and is done once the division is."""

    def result(self) -> Any:
        return self.get_future().value()

    def block_current_stream(self) -> None:
        self.wait()


class _DividedAlready(_MeanWork):
    """For a device. The division is on the caller's stream already, behind the collective."""

    def __init__(self, results: list[torch.Tensor], work: Any) -> None:
        """`work` knows whether the peers have joined. It is None for a host's, which must not be waited for again."""
        super().__init__()
        self._work = work
        self._future = _finished_future(results)

    def wait(self, timeout: Any = None) -> bool:
        if timeout and self._work is not None:
            self._work.wait(timeout)
        self._future.wait()
        return True

    def is_completed(self) -> bool:
        # The wait lets whoever is told so use the result on their own stream.
        return (self._work is None or bool(self._work.is_completed())) and self.wait()

    def get_future(self) -> Any:
        return self._future


class _DividedByCallback(_MeanWork):
    """For a host backend. Its thread divides as soon as the sum has arrived, whether or not anyone waits."""

    def __init__(self, work: Any, future: Any) -> None:
        super().__init__()
        self._work = work
        self._future = future

    def wait(self, timeout: Any = None) -> bool:
        _wait(self._work, timeout)
        self._future.wait()
        return True

    def is_completed(self) -> bool:
        return bool(self._work.is_completed() and self._future.done())

    def is_success(self) -> bool:
        return bool(self._work.is_success())

    def get_future(self) -> Any:
        return self._future


class _DividedOnWait(_MeanWork):
    """For a SUM that has no future. The first wait divides."""

    def __init__(self, pending: _Sum) -> None:
        super().__init__()
        self._pending = pending
        self._is_divided = False
        self._lock = threading.Lock()

    def wait(self, timeout: Any = None) -> bool:
        with self._lock, torch._C._InferenceMode(True):  # the call may have been made in that mode
            if not self._is_divided:  # a second wait on gloo's Work would write the sum again
                _wait(self._pending.work, timeout)
                self._pending.divide()
                self._is_divided = True
        return True

    def is_completed(self) -> bool:
        return self._is_divided or bool(self._pending.work.is_completed() and self.wait())

    def get_future(self) -> Any:
        return self._pending.work.get_future()  # it raises the backend's own error


# ---- Functional collectives, which return new tensors, and are waited for when those are first used ----


def _functional_parameters(name: str) -> list[str]:
    """List a functional collective's parameters. They are spelled out, because torch.compile cannot trace `inspect`."""
    if name == "reduce":
        return ["self", "dst", "reduceOp", "group", "tag"]
    if "scatter" not in name:
        return ["self", "reduceOp", "group", "tag"]
    first = "inputs" if name.endswith("coalesced") else "self"
    return [first, "reduceOp", "scatter_dim", "group", "tag"]


def _emulating_group(op: Any, tensors: Any, group: Any, tag: str) -> str | None:
    """Return the name of a group that may be given as a mesh, or None if the call goes to torch as it is."""
    import torch.distributed._functional_collectives as funcol

    is_avg = op.lower() == "avg" if isinstance(op, str) else _is_avg(op)
    if not is_avg or not _listed(tensors):
        return None
    if not _has_a_default_group() and not hasattr(type(group), "size"):  # a unit test has replaced the collective
        return None
    resolve = funcol._resolve_group if hasattr(funcol, "_resolve_group") else funcol._resolve_group_name
    group = resolve(group, tag)
    group_name = group if isinstance(group, str) else group.group_name
    return group_name if _named_group_divisor(group_name, _device_type(tensors)) else None


@_constant_when_compiled
def _has_a_default_group() -> bool:
    return _backend_name(None, "cpu") is not None


def _named_group(group_name: Any) -> Any:
    return torch._C._distributed_c10d._resolve_process_group(group_name)


@_constant_when_compiled
def _named_group_divisor(group_name: str, device_type: str) -> Any:
    return _group_divisor(_named_group(group_name), device_type)


def _once_each(average: Any, inputs: Any) -> Any:
    """Send a tensor that is listed twice only once, as another rank's call in place does."""
    distinct = _distinct(inputs)
    if len(_listed(distinct)) == len(_listed(inputs)):
        return average(inputs)
    means = dict(zip(map(id, distinct), average(distinct), strict=True))
    return [_wait_tensor(means[id(tensor)]).clone() for tensor in inputs]


def _functional(send: Any, inputs: Any, group_name: str) -> Any:
    size = _named_group_divisor(group_name, _device_type(inputs))
    if size == 1:
        return send(inputs)
    if not _is_compiling() and (block := _open_block(_named_group(group_name))):
        return _divide_then_sum_functional(send, inputs, size, block)
    parts = _each(_summable, inputs)
    totals = _listed(send(parts))
    if hasattr(totals[0], "elem"):  # lazy tensors, each around a plain one
        has_streams = _group_has_streams(_named_group(group_name), inputs)
        plain = _means_of([total.elem.data for total in totals], inputs, parts, size, has_streams)
        means = [_LazyMean.apply(total, type(total)(plain[index]), size) for index, total in enumerate(totals)]
    else:  # torch is tracing this, and has waited
        _keep_in_graph(parts)
        means = _divided(totals, inputs, size)
    return _unlisted(means, like=inputs)


def _means_of(totals: list[torch.Tensor], inputs: Any, parts: Any, size: Any, has_streams: bool) -> list[torch.Tensor]:
    """Return the means for the results of a functional SUM. On the host, they are written when torch waits for them."""
    if has_streams or _torch_release() < (2, 8):  # an older torch does not keep a Work of Python's alive
        _each(_wait_tensor, totals)
        return _divided(totals, inputs, size)
    means = []
    for index, total in enumerate(totals):
        # A tensor of its own, because the wait for one result of gloo's reduce-scatter writes all of them again.
        mean = torch.empty_like(total, dtype=_listed(inputs)[index].dtype)
        work = types.SimpleNamespace(wait=functools.partial(_wait_tensor, total))
        pending = _Sum(work, size, results=[], own=[mean.data], totals=[total], sent=parts)
        torch._C._distributed_c10d._register_work(mean, _DividedOnWait(pending))
        means.append(mean)
    return means


def _divided(totals: list[torch.Tensor], inputs: Any, size: Any) -> list[torch.Tensor]:
    means = []
    for index, tensor in enumerate(_listed(inputs)):
        mean = _divide(totals[index], size)
        means.append(mean if mean.dtype == tensor.dtype else mean.to(tensor.dtype))
    return means


class _LazyMean(_AutogradFunction):  # type: ignore[misc]
    """Tells autograd that a mean is a total divided by a size, without a wait for either."""

    @staticmethod
    def forward(context: Any, total: torch.Tensor, mean: torch.Tensor, size: int) -> torch.Tensor:
        context.size = size
        return mean

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return gradient / context.size, None, None


def _wait_tensor(tensor: torch.Tensor) -> Any:
    return torch.ops._c10d_functional.wait_tensor.default(tensor)


# ---- Coalescing blocks. Their sums arrive after the block has ended, so there the division comes first. ----


class _Block:
    """What the calls inside one coalescing block leave for its end, when their collectives run."""

    def __init__(self) -> None:
        self.copies: list[Any] = []  # kept alive, since a backend may keep no more than an address
        self.memory = _Memory()


class _Queue(list[Any]):
    """torch's list of a block's calls, with room for a `_Block`. torch lets go of it when the block has ended."""

    avgfix_block: _Block

    def append(self, call: Any) -> None:
        # torch sends the whole batch with its first op, which cannot suit both an AVG and one that is divided already.
        if len(self) > 0 and _is_avg(call.redop) != _is_avg(self[0].redop):
            raise ValueError("Cannot mix avgfix's helpers and torch's own AVG in one coalescing block: rewrite both")
        super().append(call)

    def __bool__(self) -> bool:
        """`_coalescing_manager` asks this as it ends. If it will not wait, what it gave its caller takes the copies."""
        variables = sys._getframe(1).f_locals
        if variables.get("async_ops") and "cm" in variables:
            variables["cm"].avgfix_copies = self.avgfix_block.copies
        return len(self) > 0


def _open_block(group: Any) -> _Block | None:
    """Return the block of the `_coalescing_manager` that is open on a group, if there is one."""
    queues: Any = dist.distributed_c10d._world.pg_coalesce_state
    if not queues:
        return None
    group = group or dist.group.WORLD
    if group not in queues:
        return None
    if not hasattr(queues[group], "avgfix_block"):  # not `isinstance`: another copy of this file may have made it
        queues[group] = _Queue(queues[group])
        queues[group].avgfix_block = _Block()
    block: _Block = queues[group].avgfix_block
    return block


def _divide_then_sum(
    send: Any, tensors: Any, size: int, is_sender: bool, block: _Block, joins_batch: bool = False
) -> Any:
    """`joins_batch` says that torch queues this call, and sends it together with the others of its kind."""
    _require_deferrable(tensors)
    own = _each(_untracked, _listed(_distinct(tensors)))
    repeats = _repeats_among(own, block, joins_batch)
    shares = []
    for index, tensor in enumerate(own):
        if index in repeats:  # an earlier tensor has divided this memory, and gets the mean for both
            shares.append(tensor.clone())
        elif is_sender:
            shares.append(tensor / size)
        else:
            shares.append(tensor.div_(size))
    work = send(_unlisted(shares, like=tensors))
    copies = [share for index, share in enumerate(shares) if is_sender or index in repeats]
    _keep_until_done(copies, work, block)
    _each(_write_through, own)
    return work


def _divide_then_sum_into(send: Any, outputs: Any, inputs: Any, size: int, block: _Block) -> Any:
    _require_deferrable(outputs)
    own = _each(_untracked, outputs)
    shares = _each(lambda tensor: _untracked(tensor) / size, inputs)
    # A backend sums memory as it lies, so for an output such as a transposed one the shares keep their own layout.
    if not any(_is_out_of_order(output) for output in _listed(own)):
        shares = _each(_in_order, shares)
    work = send(own, shares)
    _keep_until_done([shares], work, block)
    _each(_write_through, own)
    return work


def _divide_then_sum_functional(send: Any, inputs: Any, size: int, block: _Block) -> Any:
    _require_deferrable(inputs)
    shares = _each(lambda tensor: _in_order(tensor / size), inputs)
    block.copies.append(shares)
    return send(shares)


def _repeats_among(tensors: list[torch.Tensor], block: _Block, joins_batch: bool) -> set[int]:
    """Return the index of each tensor whose memory lies within that of an earlier tensor of the same batch."""
    batch = "the block's own" if joins_batch else object()
    repeats = set()
    for index, tensor in enumerate(tensors):
        earlier = block.memory.claim(tensor, batch)
        if earlier is None:
            continue
        if earlier.batch != batch or not earlier.contains(_span_of(tensor, batch)):
            raise ValueError(
                "Cannot average tensors that overlap in a coalescing block without native AVG: "
                "average them outside the block, or average that memory only once"
            )
        repeats.add(index)
    return repeats


def _require_deferrable(tensors: Any) -> None:
    for tensor in _listed(tensors):
        if tensor.dtype == torch.bool:
            raise TypeError(_NO_MEAN_OF_BOOL)
        if _is_integer(tensor):
            raise TypeError(
                f"Cannot average {tensor.dtype} in a coalescing block without native AVG: "
                "average it outside the block, or use a floating-point tensor"
            )
        if _has_gaps(tensor):  # NCCL rejects such a view, and gloo writes to the wrong elements
            raise ValueError("Cannot average a view with gaps in a coalescing block: do it outside, or use a copy")


def _write_through(tensor: torch.Tensor) -> None:
    """On XLA, what a collective writes to a view reaches the view's base only with the next in-place operation."""
    if torch._is_functional_tensor(tensor):
        tensor.mul_(1)


_copies_by_work: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def _keep_until_done(copies: list[Any], work: Any, block: _Block) -> None:
    block.copies += copies
    if copies and work is not None:  # an asynchronous call may outlast its block
        _copies_by_work.setdefault(work, []).extend(copies)


# ---- Tensors ----


class _Span(NamedTuple):
    """The elements of a storage from a tensor's first to its last."""

    storage: int
    start: int
    end: int
    batch: object
    tensor: torch.Tensor  # while this lives, no other storage gets the same number

    def contains(self, other: _Span) -> bool:
        return self.start <= other.start and other.end <= self.end


def _span_of(tensor: torch.Tensor, batch: object) -> _Span:
    start = int(tensor.storage_offset())
    last = start + sum((length - 1) * tensor.stride(dim) for dim, length in enumerate(tensor.shape))
    return _Span(tensor.untyped_storage()._cdata, start, last + 1, batch, tensor)


class _Memory:
    """Tells whether a tensor shares memory with an earlier one."""

    def __init__(self) -> None:
        self._spans: list[Any] = []  # sorted, and no two overlap

    def claim(self, tensor: torch.Tensor, batch: object) -> _Span | None:
        """Return the span of an earlier tensor that this one overlaps. If there is none, note this one's."""
        if tensor.layout != torch.strided or tensor.numel() == 0:
            return None
        span = _span_of(tensor, batch)
        index = bisect.bisect_left(self._spans, (span.storage, span.end))
        if index > 0:
            previous: _Span = self._spans[index - 1]
            if previous.storage == span.storage and previous.end > span.start:
                return previous
        self._spans.insert(index, span)
        return None


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def _is_out_of_order(tensor: torch.Tensor) -> bool:
    """Tell whether this is a view, such as a transposed one, whose elements do not follow each other in memory."""
    return tensor.layout == torch.strided and not tensor.is_contiguous()


def _in_order(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous() if _is_out_of_order(tensor) else tensor


def _has_gaps(tensor: torch.Tensor) -> bool:
    if not _is_out_of_order(tensor):
        return False
    outermost_first = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return not tensor.permute(outermost_first).is_contiguous()


def _untracked(tensor: torch.Tensor) -> torch.Tensor:
    """Return an alias that hides writes from autograd and the version counter, as a collective's own are hidden."""
    if tensor.layout != torch.strided:  # a sparse tensor's alias would not see its new indices
        return tensor
    alias = tensor.detach() if _is_exporting() else tensor.data  # torch.export cannot trace `.data`
    if tensor.dtype == _FLOAT64 and tensor.dim() == 0:  # the compiler takes it for a number, and drops changes to it
        return alias.view(1)
    return alias


def _device_type(tensors: Any) -> str:
    first = _listed(tensors)[0]
    return "cpu" if first.is_cpu else str(first.device.type)  # making a `torch.device` is slow


def _listed(tensors: Any) -> Any:
    return [tensors] if isinstance(tensors, torch.Tensor) else tensors


def _unlisted(tensors: list[Any], like: Any) -> Any:
    return tensors[0] if isinstance(like, torch.Tensor) else tensors


def _each(function: Callable[..., Any], tensors: Any) -> Any:
    """Apply a function to a tensor, or to each one in a list or in a list of lists."""
    if isinstance(tensors, torch.Tensor):
        return function(tensors)
    return [_each(function, item) for item in tensors]


def _distinct(tensors: Any) -> Any:
    """Drop the later mentions of a tensor that is listed more than once."""
    if isinstance(tensors, torch.Tensor) or len(tensors) == 1:
        return tensors
    return list({id(tensor): tensor for tensor in tensors}.values())


# ---- FSDP2 ----

_HOOK = "_all_reduce_hook"


class _WithForceSum:
    """Stands in for a function as closely as another object can: it pickles, binds and compares as that does."""

    __wrapped__: Any

    def __init__(self, shard: Any) -> None:
        functools.update_wrapper(self, shard)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return set_force_sum_reduction_for_comms(self.__wrapped__(*args, **kwargs))

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return with_force_sum, (self.__wrapped__,)

    def __eq__(self, other: object) -> Any:
        return self.__wrapped__ == other

    def __hash__(self) -> int:
        return hash(self.__wrapped__)


def _force_sum(module: Any, mode: str) -> None:
    param_groups = _param_groups(module)
    # The mesh names the device, because parameters may still be on `meta` or the CPU.
    meshes = [param_group.mesh_info.mesh for param_group in param_groups]
    backend_names = [_backend_name(mesh.get_group(0), mesh.device_type) for mesh in meshes]
    if all(_keeps_native(mode, name) for name in backend_names):
        return
    if not hasattr(module, "set_force_sum_reduction_for_comms"):
        if mode == "emulate" or "xccl" in backend_names:
            raise RuntimeError(f"FSDP2 in torch {torch.__version__} cannot avoid ReduceOp.AVG: install torch >= 2.8")
        _warn_of_old_torch()
        return
    adjustable = [param_group for param_group in param_groups if _HOOK in vars(param_group)]
    unforced = list(filter(_job_wants_the_mean, adjustable))
    module.set_force_sum_reduction_for_comms(True)
    for param_group in adjustable:
        if not hasattr(param_group, "avgfix_forced"):  # another copy of this file may have been here
            param_group.__class__ = _with_forced_sum(param_group.__class__)
        shards = getattr(param_group.mesh_info, "shard_mesh_size", 1)
        param_group.avgfix_divides_twice = shards == 1 and (2, 10) <= _torch_release() < (2, 16)
        param_group.avgfix_forced = param_group in unforced


def _job_wants_the_mean(param_group: Any) -> bool:
    """A job that has set force-sum itself gets the sum in its hook, with or without the helper."""
    return getattr(param_group, "avgfix_forced", False) or not vars(param_group)["force_sum_reduction_for_comms"]


def _param_groups(module: Any) -> list[Any]:
    state = module._get_fsdp_state()
    if hasattr(state, "_fsdp_param_groups"):
        return list(state._fsdp_param_groups)
    if state._fsdp_param_group is None:  # older releases have one group, or none for a module without parameters
        return []
    return [state._fsdp_param_group]


def _torch_release() -> tuple[int, int]:
    major, minor = torch.__version__.split(".")[:2]
    return int(major), int(minor)


@functools.cache
def _warn_of_old_torch() -> None:
    warnings.warn(
        f"FSDP2 in torch {torch.__version__} cannot avoid ReduceOp.AVG, so gradients rely on this backend's own. "
        "torch >= 2.8 can avoid it.",
        stacklevel=4,
    )


@functools.cache
def _with_forced_sum(base: type) -> type:
    return type(base.__name__, (_ForcedSum, base), {})


class _ForcedSum:
    """Mixed into FSDP2's parameter group, so that force-sum changes the op and nothing else.

    FSDP2 reads these three settings at each reduction. So they hold in any order, and through whichever module.
    """

    avgfix_forced = False  # the helper has set the flag, and the job has not
    avgfix_divides_twice = False

    @property
    def force_sum_reduction_for_comms(self) -> bool:
        # On a shard group of one rank, torch 2.10 to 2.15 apply a divide factor twice under force-sum.
        # Without the flag they apply it once, and use only SUM.
        if self.avgfix_divides_twice and vars(self)["gradient_divide_factor"] is not None:
            return False
        return bool(vars(self)["force_sum_reduction_for_comms"])

    @force_sum_reduction_for_comms.setter
    def force_sum_reduction_for_comms(self, is_on: bool) -> None:
        vars(self)["force_sum_reduction_for_comms"] = is_on
        self.avgfix_forced = False

    @property
    def gradient_divide_factor(self) -> Any:
        return 1 if _divides_before_the_hook(self) else vars(self)["gradient_divide_factor"]

    @gradient_divide_factor.setter
    def gradient_divide_factor(self, factor: Any) -> None:
        vars(self)["gradient_divide_factor"] = factor

    @property
    def _all_reduce_hook(self) -> Any:
        return functools.partial(_divide_and_hook, self) if _divides_before_the_hook(self) else vars(self)[_HOOK]

    @_all_reduce_hook.setter
    def _all_reduce_hook(self, hook: Any) -> None:
        vars(self)[_HOOK] = hook


def _divides_before_the_hook(param_group: Any) -> bool:
    """Under force-sum FSDP2 divides after the hook of `set_all_reduce_hook`, which would have got the mean."""
    if not (vars(param_group)[_HOOK] and param_group.avgfix_forced and param_group.force_sum_reduction_for_comms):
        return False
    # With other dtypes, and on MTIA, it does so with or without the flag.
    return _reduce_dtype(param_group) in (torch.float32, torch.bfloat16) and param_group.device.type != "mtia"


def _reduce_dtype(param_group: Any) -> Any:
    """Return None before the first forward pass, which is when FSDP2 works these out."""
    for param in param_group.fsdp_params:
        if param.sharded_param.requires_grad and hasattr(param, "orig_dtype"):
            computed = param.reduce_dtype or param.param_dtype or param.orig_dtype
            return getattr(param, "unsharded_grad_dtype", None) or computed  # newer releases name it
    return None


def _divide_and_hook(param_group: Any, total: torch.Tensor) -> None:
    mesh_info = param_group.mesh_info
    ranks = getattr(mesh_info, "shard_mesh_size", 1) * getattr(mesh_info, "replicate_mesh_size", 1)
    total.div_(vars(param_group)["gradient_divide_factor"] or ranks)
    vars(param_group)[_HOOK](total)
