# avgfix plugin: revision 4, code 0689d6ce3e6a8755
# Copyright 2026 The avgfix authors
# SPDX-License-Identifier: Apache-2.0
"""Averaging collectives for backends on which ReduceOp.AVG aborts or gives a wrong number.

NCCL keeps its native AVG. Every other backend gets SUM and a division.
AVGFIX_MODE=auto|emulate|native overrides that choice, and must be the same on all ranks.

A synchronous call sums first and then divides. With `async_op=True`, or inside a coalescing block, the sum arrives
only after the call has returned, so the division comes first. Ranks that mix the two orders get a wrong number and no
error, so all ranks must agree on `async_op` and on coalescing.

`avgfix apply` refreshes a copy of this file for as long as its code is not edited.
"""

from __future__ import annotations

import bisect
import functools
import os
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

_SUM: Any = None
_AVG: Any = None
if dist and dist.is_available():  # a build of torch without distributed support has no ReduceOp
    _SUM = dist.ReduceOp.SUM
    _AVG = dist.ReduceOp.AVG

# The types whose sum can overflow although the mean fits, each with the type in which it is summed.
_WIDER: dict[Any, Any] = {}
if torch:
    _WIDER = {torch.float16: torch.float32, torch.int8: torch.int32, torch.uint8: torch.int32, torch.int16: torch.int32}


def all_reduce_avg(tensor: torch.Tensor, group: Any = None, async_op: bool = False, **kwargs: Any) -> Any:
    """Average `tensor` over the group, in place. Returns the backend's Work if `async_op`, else None."""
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
        size = _functional_divisor(given["reduceOp"], given[first], given["group"], given.get("tag", ""))
        if size is None:
            return collective(*args, **kwargs)

        def send(shares: Any) -> Any:
            summing = {**given, first: shares, "reduceOp": "sum"}
            positional = [summing[name] for name in parameters[: len(args)]]
            keywords = {name: summing[name] for name in kwargs}
            return collective(*positional, **keywords)

        return _lazy_mean(send, given[first], size)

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


def _mode() -> str:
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


def _backend_name(group: Any, device_type: str) -> str:
    try:
        return _name_in_config(dist.get_backend_config(group), device_type)
    except (TypeError, ValueError):  # torch's table lacks a group that was made by hand, and a bare backend
        return str(_backend(group, device_type).name()).lower()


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


def _keeps_native(mode: str, group: Any, device_type: str) -> bool:
    if mode == "auto":
        return _is_nccl(_backend_name(group, device_type))
    return mode == "native"


def _constant_when_compiled(function: _T) -> _T:
    """Do what `torch.compiler.assume_constant_result` does, without the seconds it takes to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


@_constant_when_compiled
def _group_divisor(group: Any, device_type: str) -> int | None:
    mode = _mode()
    size = dist.get_world_size(group)
    if size == -1:  # this rank is not in the group
        return None
    if size == 1:  # SUM even on NCCL, which before 2.29.7 drops elements from a one-rank AVG
        return 1
    if _keeps_native(mode, group, device_type):
        return None
    return size


@_constant_when_compiled
def _named_group_divisor(group_name: Any, device_type: str) -> int | None:
    return _group_divisor(torch._C._distributed_c10d._resolve_process_group(group_name), device_type)


def _divisor(op: Any, tensors: Any, group: Any) -> int | None:
    """Return what to divide a SUM by, or None if the call goes to torch as it is."""
    if not _is_avg(op) or not _listed(tensors):
        return None
    return _group_divisor(group, _device_type(_listed(tensors)[0]))


def _functional_divisor(op: Any, tensors: Any, group: Any, tag: str) -> int | None:
    """Do as `_divisor` does, for an op that may be a name and a group that may be a name or a mesh."""
    import torch.distributed._functional_collectives as funcol

    is_avg = op.lower() == "avg" if isinstance(op, str) else _is_avg(op)
    if not is_avg or not _listed(tensors):
        return None
    resolve = funcol._resolve_group if hasattr(funcol, "_resolve_group") else funcol._resolve_group_name
    group = resolve(group, tag)
    group_name = group if isinstance(group, str) else group.group_name
    return _named_group_divisor(group_name, _device_type(_listed(tensors)[0]))


# ---- From the caller's arguments to the order of the sum and the division ----


def _in_place(collective: Any, tensors: Any, op: Any, group: Any, async_op: bool, kwargs: Any) -> Any:
    size = _divisor(op, tensors, group)
    if size is None:
        return collective(tensors, op=op, group=group, async_op=async_op, **kwargs)

    def send(parts: Any) -> Any:
        return collective(parts, op=_SUM, group=group, async_op=async_op, **kwargs)

    if size == 1:
        return send(tensors)
    is_sender = "dst" in kwargs and not _is_destination(group, kwargs["dst"], kwargs.get("group_dst"))
    block = _open_block(group)
    if async_op or block:
        return _divide_then_sum(send, tensors, size, is_sender, block, joins_batch=collective is dist.all_reduce)
    return _sum_then_divide(send, tensors, size, is_sender)


def _into(collective: Any, output: torch.Tensor, inputs: Any, op: Any, group: Any, async_op: bool, kwargs: Any) -> Any:
    size = _divisor(op, output, group)
    if size is None:
        return collective(output, inputs, op=op, group=group, async_op=async_op, **kwargs)

    def send(total: Any, parts: Any) -> Any:
        return collective(total, parts, op=_SUM, group=group, async_op=async_op, **kwargs)

    if size == 1:
        return send(output, inputs)
    block = _open_block(group)
    if async_op or block:
        return _divide_then_sum_into(send, output, inputs, size, block)
    return _sum_then_divide_into(send, output, inputs, size)


def _is_destination(group: Any, dst: int | None, group_dst: int | None) -> bool:
    if group_dst is None:
        return dist.get_rank() == dst
    rank_in_group = group.rank() if group else dist.get_rank()
    return rank_in_group == group_dst


def _functional_parameters(name: str) -> list[str]:
    """List a functional collective's parameters. They are spelled out, because torch.compile cannot trace `inspect`."""
    if name == "reduce":
        return ["self", "dst", "reduceOp", "group", "tag"]
    if "scatter" not in name:
        return ["self", "reduceOp", "group", "tag"]
    first = "inputs" if name.endswith("coalesced") else "self"
    return [first, "reduceOp", "scatter_dim", "group", "tag"]


# ---- Sum, then divide. `send` starts a SUM and waits for it. avgfix's guard uses these functions too. ----


def _sum_then_divide(send: Any, tensors: Any, size: int, is_sender: bool) -> Any:
    _require_numbers(tensors)
    own = _each(_untracked, _distinct(tensors))
    if is_sender:  # NCCL leaves the tensor of a `reduce`'s sender alone, and callers rely on it
        return send(_summable(_each(torch.clone, own)))
    totals = _buffers_for(own)
    work = send(totals)
    _store_means(own, totals, size)
    return work


def _sum_then_divide_into(send: Any, outputs: Any, inputs: Any, size: int) -> Any:
    _require_numbers(outputs)
    own = _each(_untracked, outputs)
    totals = _buffers_for(own)
    work = send(totals, _summable(_each(_untracked, inputs)))
    _store_means(own, totals, size)
    return work


def _summable(tensors: Any) -> Any:
    """Return the tensors, with a copy in the place of each that a backend could not sum safely as it is."""
    if not isinstance(tensors, torch.Tensor):
        return [_summable(item) for item in tensors]
    if tensors.dtype in _WIDER:
        return tensors.to(_WIDER[tensors.dtype]).contiguous()
    return _in_order(tensors)


def _buffers_for(tensors: Any) -> Any:
    """Return where the sums go. Memory that tensors share, as tied weights do, must not be summed or divided twice."""
    buffers = _summable(tensors)
    if len(_listed(buffers)) > 1:
        memory = _Memory()
        for index, buffer in enumerate(buffers):
            if memory.claim(buffer, "sums") is not None:
                buffers[index] = buffer.clone()
    return buffers


def _store_means(tensors: Any, totals: Any, size: int) -> None:
    totals = _listed(totals)
    for total in totals:
        _divide(total, size)
    # The copies go back last, since one may share its target's memory with a total that was divided in place.
    for index, tensor in enumerate(_listed(tensors)):
        if totals[index] is not tensor:
            tensor.copy_(totals[index])


def _divide(total: torch.Tensor, size: int) -> torch.Tensor:
    if _is_integer(total):
        return total.div_(size, rounding_mode="trunc")  # towards zero, as NCCL does
    return total.div_(size)


# ---- Divide, then sum. `send` only starts a SUM. avgfix's guard uses these functions too. ----


def _divide_then_sum(
    send: Any, tensors: Any, size: int, is_sender: bool, block: _Block | None, joins_batch: bool = False
) -> Any:
    """`joins_batch` says that in a block torch queues this call, and sends it together with the others of its kind."""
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


def _divide_then_sum_into(send: Any, outputs: Any, inputs: Any, size: int, block: _Block | None) -> Any:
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


def _repeats_among(tensors: list[torch.Tensor], block: _Block | None, joins_batch: bool) -> set[int]:
    """Return the index of each tensor whose memory lies within that of an earlier tensor of the same batch."""
    if not block and len(tensors) == 1:
        return set()
    memory = block.memory if block else _Memory()
    batch = "the block's own" if joins_batch else object()
    repeats = set()
    for index, tensor in enumerate(tensors):
        earlier = memory.claim(tensor, batch)
        if earlier is None:
            continue
        if earlier.batch != batch or not earlier.contains(_span_of(tensor, batch)):
            raise ValueError(
                "Cannot average tensors that overlap asynchronously or in a coalescing block without native AVG: "
                "use a plain synchronous call, or average that memory only once"
            )
        repeats.add(index)
    return repeats


def _write_through(tensor: torch.Tensor) -> None:
    """On XLA, what a collective writes to a view reaches the view's base only with the next in-place operation."""
    if torch._is_functional_tensor(tensor):
        tensor.mul_(1)


def _lazy_mean(send: Any, inputs: Any, size: int) -> Any:
    """Divide first, so that nothing waits for the result. That would be wrong for integers, which are summed first."""
    _require_numbers(inputs)
    shares = _each(lambda tensor: _summable(tensor) if _is_integer(tensor) else _in_order(tensor / size), inputs)
    results = send(shares)
    means = []
    for index, tensor in enumerate(_listed(inputs)):
        result = _listed(results)[index]
        if _is_integer(tensor):
            result = result.div(size, rounding_mode="trunc").to(tensor.dtype)
        else:
            _keep_until_ready(_listed(shares)[index], result)
        means.append(result)
    return _unlisted(means, like=inputs)


# ---- Keeping a copy alive until its collective has run. A backend may keep no more than its address. ----


class _Block:
    """What the calls inside one coalescing block leave for its end, when their collectives run."""

    def __init__(self) -> None:
        self.copies: list[Any] = []
        self.memory = _Memory()


class _Queue(list[Any]):
    """torch's list of a block's calls, with room for a `_Block`. torch lets go of it when the block has run."""

    avgfix_block: _Block

    def append(self, call: Any) -> None:
        # torch sends the whole batch with its first op, which cannot suit both an AVG and one that is divided already.
        if self and _is_avg(call.redop) != _is_avg(self[0].redop):
            raise ValueError("Cannot mix avgfix's helpers and torch's own AVG in one coalescing block: rewrite both")
        super().append(call)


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


_copies_by_work: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def _keep_until_done(copies: list[Any], work: Any, block: _Block | None) -> None:
    if block:
        block.copies += copies
    if copies and work is not None:
        _copies_by_work.setdefault(work, []).extend(copies)


def _keep_until_ready(share: torch.Tensor, result: Any) -> None:
    """Add a Work that holds `share` to those of a lazy result. torch drops them all once it has waited for them."""
    is_lazy = not getattr(result, "completed", True)  # in compiled code it is a plain tensor
    if is_lazy and _torch_release() >= (2, 8):
        c10d: Any = torch._C._distributed_c10d
        c10d._register_work(result.elem, _finished_work([share.detach()]))


def _finished_work(tensors: list[torch.Tensor]) -> Any:
    native: Any = torch._C
    future = native.Future([])
    future.set_result(tensors)
    return native._distributed_c10d._create_work_from_future(future)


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


def _require_numbers(tensors: Any) -> None:
    for tensor in _listed(tensors):
        if tensor.dtype == torch.bool:
            raise TypeError("Cannot average a tensor of dtype torch.bool")


def _require_deferrable(tensors: Any) -> None:
    _require_numbers(tensors)
    for tensor in _listed(tensors):
        if _is_integer(tensor):
            raise TypeError(
                f"Cannot average {tensor.dtype} asynchronously or in a coalescing block without native AVG: "
                "use a plain synchronous call, or a floating-point tensor"
            )
        if _has_gaps(tensor):  # NCCL rejects such a view, and gloo writes to the wrong elements
            raise ValueError("Cannot average a view with gaps asynchronously: use a synchronous call, or a copy")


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
    if _is_exporting():  # torch.export cannot trace `.data`
        return tensor.detach()
    return tensor.data


_is_exporting: Any = getattr(getattr(torch, "compiler", None), "is_exporting", lambda: False)


def _device_type(tensor: torch.Tensor) -> str:
    return "cpu" if tensor.is_cpu else tensor.device.type  # making a `torch.device` is slow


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
    if all(_keeps_native(mode, mesh.get_group(0), mesh.device_type) for mesh in meshes):
        return
    if not hasattr(module, "set_force_sum_reduction_for_comms"):
        backend_names = [_backend_name(mesh.get_group(0), mesh.device_type) for mesh in meshes]
        if mode == "emulate" or "xccl" in backend_names:
            raise RuntimeError(f"FSDP2 in torch {torch.__version__} cannot avoid ReduceOp.AVG: install torch >= 2.8")
        _warn_of_old_torch()
        return
    module.set_force_sum_reduction_for_comms(True)
    if (2, 10) <= _torch_release() < (2, 16):
        for param_group in param_groups:
            if getattr(param_group.mesh_info, "shard_mesh_size", 1) == 1:
                param_group.__class__ = _dividing_once(param_group.__class__)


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
def _dividing_once(base: type) -> type:
    """Subclass FSDP2's parameter group so that force-sum reads as off while a divide factor is set.

    On a shard group of one rank, torch 2.10 to 2.15 apply the factor twice under force-sum. Without the flag they
    apply it once, and use only SUM. A property holds whichever of the two is set first, and through whichever module.
    """
    flag = "force_sum_reduction_for_comms"
    if isinstance(getattr(base, flag, None), property):
        return base

    def read(self: Any) -> bool:
        return bool(vars(self)[flag]) and self.gradient_divide_factor is None

    def write(self: Any, enabled: bool) -> None:
        vars(self)[flag] = enabled

    return type(base.__name__, (base,), {flag: property(read, write)})
