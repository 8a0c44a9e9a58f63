# avgfix plugin: revision 2, code 3332af05892bfc52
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
]

_T = TypeVar("_T")

# Builds of torch without distributed support have no ReduceOp.
_SUM: Any = dist.ReduceOp.SUM if dist and dist.is_available() else None
_AVG: Any = dist.ReduceOp.AVG if dist and dist.is_available() else None

# Types whose sum can overflow although the mean fits.
_WIDER: Any = torch and {
    torch.float16: torch.float32,
    **dict.fromkeys([torch.int8, torch.uint8, torch.int16], torch.int32),
}


def all_reduce_avg(tensor: torch.Tensor, group: Any = None, async_op: bool = False) -> Any:
    """Average `tensor` over the group, in place. Returns the backend's Work if `async_op`, else None."""
    return safe_all_reduce(tensor, _AVG, group, async_op)


def safe_all_reduce(tensor: torch.Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False) -> Any:
    """`torch.distributed.all_reduce`, with an AVG that works on every backend."""

    def launch(tensors: list[torch.Tensor], op: Any) -> Any:
        return dist.all_reduce(tensors[0], op=op, group=group, async_op=async_op)

    return _reduce_in_place(launch, [tensor], op, group, async_op)


def safe_all_reduce_coalesced(tensors: Any, op: Any = _SUM, group: Any = None, async_op: bool = False) -> Any:
    """`torch.distributed.all_reduce_coalesced`, with an AVG that works on every backend."""

    def launch(tensors: Any, op: Any) -> Any:
        return dist.all_reduce_coalesced(tensors, op=op, group=group, async_op=async_op)

    if not _is_avg(op):
        return launch(tensors, op)
    listed = [tensors] if isinstance(tensors, torch.Tensor) else tensors
    # A tensor that is listed twice must be divided once.
    return _reduce_in_place(launch, list({id(tensor): tensor for tensor in listed}.values()), op, group, async_op)


def safe_reduce(
    tensor: torch.Tensor,
    dst: int | None = None,
    op: Any = _SUM,
    group: Any = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Any:
    """`torch.distributed.reduce`, with an AVG that works on every backend."""
    newer_arguments = {} if group_dst is None else {"group_dst": group_dst}

    def launch(tensors: list[torch.Tensor], op: Any) -> Any:
        return dist.reduce(tensors[0], dst=dst, op=op, group=group, async_op=async_op, **newer_arguments)

    if _is_avg(op) and _divisor([tensor], op, group) is not None:
        is_destination = dist.get_rank() == dst if group_dst is None else dist.get_rank(group) == group_dst
        if not is_destination:
            tensor = tensor.detach().clone()  # NCCL leaves a sender's tensor alone, and callers rely on it
    return _reduce_in_place(launch, [tensor], op, group, async_op)


def safe_reduce_scatter(
    output: torch.Tensor, input_list: list[torch.Tensor], op: Any = _SUM, group: Any = None, async_op: bool = False
) -> Any:
    """`torch.distributed.reduce_scatter`, with an AVG that works on every backend."""

    def launch(output: torch.Tensor, inputs: list[torch.Tensor], op: Any) -> Any:
        return dist.reduce_scatter(output, inputs, op=op, group=group, async_op=async_op)

    return _reduce_into(launch, output, input_list, op, group, async_op)


def safe_reduce_scatter_tensor(
    output: torch.Tensor, input: torch.Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False
) -> Any:
    """`torch.distributed.reduce_scatter_tensor`, with an AVG that works on every backend."""
    return _reduce_scatter_flat(("reduce_scatter_tensor", "reduce_scatter_single"), output, input, op, group, async_op)


def safe_reduce_scatter_single(
    output: torch.Tensor, input: torch.Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False
) -> Any:
    """`torch.distributed.reduce_scatter_single`, with an AVG that works on every backend."""
    return _reduce_scatter_flat(("reduce_scatter_single", "reduce_scatter_tensor"), output, input, op, group, async_op)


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


@_constant_when_compiled
def _mode() -> str:
    mode = os.environ.get("AVGFIX_MODE") or "auto"
    if mode not in ("auto", "emulate", "native"):
        raise ValueError(f"AVGFIX_MODE is {mode!r}; it must be auto, emulate or native")
    return mode


def _is_avg(op: Any) -> bool:
    # A ReduceOp instance equals AVG only from the left, and the integer 1 equals it too.
    return op is _AVG or (type(op) in (dist.ReduceOp, dist.ReduceOp.RedOpType) and bool(op == _AVG))


def _backend(group: Any, device_type: str) -> str:
    """Name the backend that serves a device in a group, which may be made as `cpu:gloo,xpu:xccl`."""
    for entry in dist.get_backend_config(group).split(","):
        device, _, backend = entry.rpartition(":")
        if device in (device_type, ""):
            return backend
    return ""


@_constant_when_compiled
def _keeps_native(mode: str, group: Any, device_type: str) -> bool:
    return mode == "native" or (mode == "auto" and _backend(group, device_type) == dist.Backend.NCCL)


def _divisor(tensors: list[torch.Tensor], op: Any, group: Any) -> int | None:
    """Return what to divide a SUM by, or None where the call goes to torch as it is."""
    if not _is_avg(op) or not tensors:
        return None
    mode = _mode()
    size = dist.get_world_size(group)
    if size < 0:  # this rank is outside the group
        return None
    if tensors[0].dtype == torch.bool:
        raise TypeError("Cannot average a tensor of dtype torch.bool")
    # One rank takes SUM everywhere: NCCL before 2.29.7 drops elements from a one-rank AVG.
    return None if size > 1 and _keeps_native(mode, group, tensors[0].device.type) else size


def _must_divide_first(tensor: torch.Tensor, group: Any, async_op: bool) -> bool:
    """Tell whether the sum arrives only after the call has returned."""
    coalescing = dist.distributed_c10d._world.pg_coalesce_state
    deferred = async_op or (bool(coalescing) and (group or dist.group.WORLD) in coalescing)
    if deferred and _is_integer(tensor):
        raise TypeError(
            f"Cannot average {tensor.dtype} asynchronously or in a coalescing block without native AVG: "
            "use a plain synchronous call, or a floating-point tensor"
        )
    return deferred


def _require_dense(tensor: torch.Tensor) -> None:
    """Refuse a view with gaps, which NCCL rejects and for which gloo writes to the wrong elements."""
    if tensor.layout == torch.strided and not tensor.is_contiguous():
        by_stride = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
        if not tensor.permute(by_stride).is_contiguous():
            raise ValueError("Cannot average a view with gaps asynchronously: use a synchronous call, or a copy")


def _is_integer(tensor: torch.Tensor) -> bool:
    return not (tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def _summable(tensor: torch.Tensor) -> torch.Tensor:
    """Return the tensor, or a copy where a backend could not sum it safely as it is."""
    if tensor.dtype in _WIDER or (tensor.layout == torch.strided and not tensor.is_contiguous()):
        return tensor.detach().to(_WIDER.get(tensor.dtype, tensor.dtype)).contiguous()
    return tensor


def _store_mean(tensor: torch.Tensor, total: torch.Tensor, size: int) -> None:
    # Going through `.data` hides the write from autograd and the version counter, as a collective's own write is.
    mean = total.data.div_(size, rounding_mode="trunc") if _is_integer(total) else total.data.div_(size)
    if total is not tensor:
        tensor.data.copy_(mean)


def _reduce_in_place(
    launch: Callable[..., Any], tensors: list[torch.Tensor], op: Any, group: Any, async_op: bool
) -> Any:
    size = _divisor(tensors, op, group)
    if size is None or size == 1:
        return launch(tensors, op if size is None else _SUM)
    if _must_divide_first(tensors[0], group, async_op):
        for tensor in tensors:
            _require_dense(tensor)
        for tensor in tensors:
            tensor.data.div_(size)
        return launch(tensors, _SUM)
    totals = [_summable(tensor) for tensor in tensors]
    result = launch(totals, _SUM)
    for index, total in enumerate(totals):
        _store_mean(tensors[index], total, size)
    return result


def _reduce_into(
    launch: Callable[..., Any], output: torch.Tensor, inputs: list[torch.Tensor], op: Any, group: Any, async_op: bool
) -> Any:
    size = _divisor([output], op, group)
    if size is None or size == 1:
        return launch(output, inputs, op if size is None else _SUM)
    if _must_divide_first(output, group, async_op):
        _require_dense(output)
        return launch(output, [(tensor.detach() / size).contiguous() for tensor in inputs], _SUM)
    total = _summable(output)
    result = launch(total, [_summable(tensor) for tensor in inputs], _SUM)
    _store_mean(output, total, size)
    return result


def _reduce_scatter_flat(
    names: tuple[str, str], output: torch.Tensor, input: torch.Tensor, op: Any, group: Any, async_op: bool
) -> Any:
    # torch is renaming this collective, so either name may be missing.
    collective = getattr(dist, names[0] if hasattr(dist, names[0]) else names[1])

    def launch(output: torch.Tensor, inputs: list[torch.Tensor], op: Any) -> Any:
        return collective(output, inputs[0], op=op, group=group, async_op=async_op)

    return _reduce_into(launch, output, [input], op, group, async_op)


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
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) >= (2, 10):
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

    On a shard group of one rank, torch applies the factor twice under force-sum. Without the flag it applies the
    factor once and uses only SUM. A property holds whichever of the two is set first, and through whichever module.
    """
    flag = "force_sum_reduction_for_comms"
    if isinstance(getattr(base, flag, None), property):
        return base

    def read(self: Any) -> bool:
        return bool(vars(self)[flag]) and self.gradient_divide_factor is None

    def write(self: Any, enabled: bool) -> None:
        vars(self)[flag] = enabled

    return type(base.__name__, (base,), {flag: property(read, write)})
