# avgfix plugin: revision 3, code 16a09a60e74906f1
# Copyright 2026 The avgfix authors
# SPDX-License-Identifier: Apache-2.0
"""Averaging collectives for backends on which ReduceOp.AVG aborts or gives a wrong number.

NCCL keeps its native AVG. Every other backend gets SUM and a division.
AVGFIX_MODE=auto|emulate|native overrides that choice, and must be the same on all ranks.

`avgfix apply` refreshes a copy of this file for as long as its code is not edited.
"""

from __future__ import annotations

import functools
import os
import types
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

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

# Builds of torch without distributed support have no ReduceOp.
_SUM: Any = dist.ReduceOp.SUM if dist and dist.is_available() else None
_AVG: Any = dist.ReduceOp.AVG if dist and dist.is_available() else None
_is_exporting: Any = getattr(getattr(torch, "compiler", None), "is_exporting", lambda: False)

# Types whose sum can overflow although the mean fits.
_WIDER: Any = torch and {
    torch.float16: torch.float32,
    **dict.fromkeys([torch.int8, torch.uint8, torch.int16], torch.int32),
}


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

    def is_sender() -> bool:
        if group_dst is None:
            return dist.get_rank() != dst
        return bool((group.rank() if group else dist.get_rank()) != group_dst)

    destination = {"dst": dst} if group_dst is None else {"dst": dst, "group_dst": group_dst}
    return _in_place(dist.reduce, tensor, op, group, async_op, {**destination, **kwargs}, is_sender)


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
    name = getattr(collective, "__name__", "")
    first = "inputs" if "scatter" in name and name.endswith("coalesced") else "self"
    middle = ["reduceOp", "scatter_dim"] if "scatter" in name else ["reduceOp"]
    if name == "reduce":
        middle = ["dst", "reduceOp"]
    parameters = [first, *middle, "group", "tag"]  # spelled out, because torch.compile cannot trace `inspect`

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**{parameters[index]: value for index, value in enumerate(args)}, **kwargs}
        op, inputs = given["reduceOp"], given[first]
        tensors = _listed(inputs)
        is_avg = op.lower() == "avg" if isinstance(op, str) else _is_avg(op)
        size = _functional_divisor(tensors[0], given["group"], given.get("tag", "")) if is_avg and tensors else 0
        if not size:
            return collective(*args, **kwargs)

        def send(shares: Any) -> Any:
            summing = {**given, first: shares, "reduceOp": "sum"}
            return collective(
                *[summing[key] for key in parameters[: len(args)]], **{key: summing[key] for key in kwargs}
            )

        return _functional_mean(send, inputs, size)

    return call


def set_force_sum_reduction_for_comms(module: _T) -> _T:
    """Make FSDP2 reduce the gradients of `module`, or of a list of modules, with SUM. Returns its argument.

    torch's flag does not recurse, so this belongs after every `fully_shard`.
    """
    mode = _mode()
    for member in module if isinstance(module, Sequence) else [module]:
        # A list member that is nested inside another member is not an FSDP module of its own.
        if hasattr(member, "_get_fsdp_state"):
            _force_sum(member, mode)
    return module


def with_force_sum(shard: Any) -> Any:
    """Return a `fully_shard` that also calls `set_force_sum_reduction_for_comms` on its result."""
    return _WithForceSum(shard) if callable(shard) else shard  # None is the usual stand-in after a failed import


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


def _constant_when_compiled(function: _T) -> _T:
    """Do what `torch.compiler.assume_constant_result` does, without the seconds it takes to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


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


def _backend(group: Any, device_type: str) -> str:
    """Name the backend that serves a device in a group, which may be made as `cpu:gloo,xpu:xccl`."""
    try:
        return _pick_backend(dist.get_backend_config(group), device_type)
    except (TypeError, ValueError):  # torch's table lacks a group that was made by hand, and a bare backend
        if any(device.type == device_type for device in getattr(group, "_device_types", ())):
            group = group._get_backend(torch.device(device_type))
        return str(group.name()).lower()


@functools.cache
def _pick_backend(config: str, device_type: str) -> str:
    entries = (entry.rpartition(":") for entry in config.split(","))
    return next((backend for device, _, backend in entries if device in (device_type, "")), "")


def _keeps_native(mode: str, group: Any, device_type: str) -> bool:
    if mode != "auto":
        return mode == "native"
    # nccl2 and nccl-lazy are NCCL too.
    return _backend(group, device_type).partition("-")[0].removesuffix("2") == dist.Backend.NCCL


@_constant_when_compiled
def _divisor(group: Any, device_type: str) -> int:
    """Return what to divide a SUM by, or 0 where AVG goes to torch as it is."""
    mode, size = _mode(), dist.get_world_size(group)
    # A rank outside the group gets -1. One rank takes SUM: NCCL before 2.29.7 drops elements from a one-rank AVG.
    return 0 if size < 0 or (size > 1 and _keeps_native(mode, group, device_type)) else size


@_constant_when_compiled
def _named_divisor(group_name: Any, device_type: str) -> int:
    return _divisor(torch._C._distributed_c10d._resolve_process_group(group_name), device_type)


def _functional_divisor(tensor: torch.Tensor, group: Any, tag: str) -> int:
    import torch.distributed._functional_collectives as funcol

    group = (funcol._resolve_group if hasattr(funcol, "_resolve_group") else funcol._resolve_group_name)(group, tag)
    return _named_divisor(group if isinstance(group, str) else group.group_name, tensor.device.type)


def _route(op: Any, tensors: Any, group: Any) -> tuple[Any, int]:
    """Return the op to send, and what to divide by."""
    if (op is not _AVG and not _is_avg(op)) or not _listed(tensors):
        return op, 1
    tensor = _listed(tensors)[0]
    size = _divisor(group, "cpu" if tensor.is_cpu else tensor.device.type)
    return (_SUM, size) if size else (op, 1)


def _in_place(
    collective: Any, tensors: Any, op: Any, group: Any, async_op: bool, kwargs: Any, is_sender: Any = None
) -> Any:
    op, size = _route(op, tensors, group)

    def send(totals: Any) -> Any:
        return collective(totals, op=op, group=group, async_op=async_op, **kwargs)

    if size == 1:
        return send(tensors)
    return _mean_in_place(send, tensors, size, _is_deferred(group, async_op), bool(is_sender and is_sender()))


def _into(collective: Any, output: torch.Tensor, inputs: Any, op: Any, group: Any, async_op: bool, kwargs: Any) -> Any:
    op, size = _route(op, output, group)

    def send(total: Any, parts: Any) -> Any:
        return collective(total, parts, op=op, group=group, async_op=async_op, **kwargs)

    return send(output, inputs) if size == 1 else _mean_into(send, output, inputs, size, _is_deferred(group, async_op))


def _is_deferred(group: Any, async_op: bool) -> bool:
    """Tell whether the sum arrives only after the call has returned, so that the division must come first."""
    coalescing = dist.distributed_c10d._world.pg_coalesce_state
    return bool(async_op or (coalescing and (group or dist.group.WORLD) in coalescing))


# The arithmetic, which avgfix's guard uses too. `send` starts a SUM, and waits for it unless it is deferred.


def _mean_in_place(send: Any, tensors: Any, size: int, is_deferred: bool, is_sender: bool = False) -> Any:
    _require_divisible(tensors, is_deferred)
    if isinstance(tensors, Sequence):
        tensors = list({id(tensor): tensor for tensor in tensors}.values())  # one that is listed twice is divided once
    # NCCL leaves the tensor of a `reduce`'s sender alone, and callers rely on it.
    own = _each(lambda tensor: _unseen(tensor).clone() if is_sender else _unseen(tensor), tensors)
    if is_deferred:
        return _holding(send(_each(lambda tensor: tensor.div_(size), own)), own)
    totals = _each(_summable, own)
    work = send(totals)
    _store_means(own, totals, size)
    return work


def _mean_into(send: Any, outputs: Any, inputs: Any, size: int, is_deferred: bool) -> Any:
    _require_divisible(outputs, is_deferred)
    own, inputs = _each(_unseen, outputs), _each(_unseen, inputs)
    if is_deferred:
        shares = _each(lambda tensor: (tensor / size).contiguous(), inputs)
        return _holding(send(own, shares), shares)
    totals = _each(_summable, own)
    work = send(totals, _each(_summable, inputs))
    _store_means(own, totals, size)
    return work


def _functional_mean(send: Any, inputs: Any, size: int) -> Any:
    """Dividing first keeps the result lazy, but would be wrong for integers."""
    _require_divisible(inputs, False)
    results = send(_each(lambda tensor: _summable(tensor) if _is_integer(tensor) else tensor / size, inputs))
    if isinstance(inputs, torch.Tensor):
        return _finished(results, inputs, size)
    return [_finished(results[index], tensor, size) for index, tensor in enumerate(inputs)]


def _finished(result: torch.Tensor, given: torch.Tensor, size: int) -> torch.Tensor:
    return result.div(size, rounding_mode="trunc").to(given.dtype) if _is_integer(given) else result


def _require_divisible(tensors: Any, is_deferred: bool) -> None:
    for tensor in _listed(tensors):
        if tensor.dtype == torch.bool:
            raise TypeError("Cannot average a tensor of dtype torch.bool")
        if is_deferred and _is_integer(tensor):
            raise TypeError(
                f"Cannot average {tensor.dtype} asynchronously or in a coalescing block without native AVG: "
                "use a plain synchronous call, or a floating-point tensor"
            )
        if is_deferred and _has_gaps(tensor):  # NCCL rejects such a view, and gloo writes to the wrong elements
            raise ValueError("Cannot average a view with gaps asynchronously: use a synchronous call, or a copy")


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def _is_scattered(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_contiguous()


def _has_gaps(tensor: torch.Tensor) -> bool:
    if not _is_scattered(tensor):
        return False
    return not tensor.permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).is_contiguous()


def _unseen(tensor: torch.Tensor) -> torch.Tensor:
    """Return an alias that hides writes from autograd and the version counter, as a collective's own are hidden."""
    if tensor.layout != torch.strided:  # a sparse tensor's alias would not see its new indices
        return tensor
    return tensor.detach() if _is_exporting() else tensor.data  # torch.export cannot trace `.data`


def _summable(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, or a copy where a backend could not sum it safely as it is."""
    if tensor.dtype in _WIDER or _is_scattered(tensor):
        return tensor.to(_WIDER.get(tensor.dtype, tensor.dtype)).contiguous()
    return tensor


def _store_means(tensors: Any, totals: Any, size: int) -> None:
    for index, tensor in enumerate(_listed(tensors)):
        total = _listed(totals)[index]
        mean = total.div_(size, rounding_mode="trunc") if _is_integer(total) else total.div_(size)
        if total is not tensor:
            tensor.copy_(mean)


def _holding(work: Any, tensors: Any) -> Any:
    """Keep tensors alive for as long as a Work is. Some backends, such as FlagCX, keep only their addresses."""
    if work is not None:
        weakref.finalize(work, lambda _: None, tensors)
    return work


def _listed(tensors: Any) -> Any:
    return [tensors] if isinstance(tensors, torch.Tensor) else tensors


def _each(function: Callable[..., Any], tensors: Any) -> Any:
    return function(tensors) if isinstance(tensors, torch.Tensor) else [_each(function, item) for item in tensors]


def _force_sum(module: Any, mode: str) -> None:
    state = module._get_fsdp_state()
    param_groups = state._fsdp_param_groups if hasattr(state, "_fsdp_param_groups") else [state._fsdp_param_group]
    param_groups = [param_group for param_group in param_groups if param_group is not None]
    # The mesh names the device, because parameters may still be on `meta` or the CPU.
    meshes = [param_group.mesh_info.mesh for param_group in param_groups]
    if all(_keeps_native(mode, mesh.get_group(0), mesh.device_type) for mesh in meshes):
        return
    if not hasattr(module, "set_force_sum_reduction_for_comms"):
        if mode == "emulate" or any(_backend(mesh.get_group(0), mesh.device_type) == "xccl" for mesh in meshes):
            raise RuntimeError(f"FSDP2 in torch {torch.__version__} cannot avoid ReduceOp.AVG: install torch >= 2.8")
        _warn_of_old_torch()
        return
    module.set_force_sum_reduction_for_comms(True)
    if (2, 10) <= tuple(int(part) for part in torch.__version__.split(".")[:2]) < (2, 16):
        for param_group in param_groups:
            if getattr(param_group.mesh_info, "shard_mesh_size", 1) == 1:
                param_group.__class__ = _dividing_once(param_group.__class__)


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
