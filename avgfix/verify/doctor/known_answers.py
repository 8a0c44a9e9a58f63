"""One rank's part in each of `doctor`'s cases: run the collective, and compare it with arithmetic."""

from __future__ import annotations

import math
from functools import cache, partial
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from avgfix.verify.doctor.diagnosis import DIVIDE_FACTOR, HELPERS, LARGE_TENSORS, LARGE_VALUES, Case, Outcome
from avgfix.verify.faults import B60_SIZES

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_SHAPES = [(), *((size,) for size in (*B60_SIZES, 3, 32, 4096))]
_LARGE = 2**20 + 2**10  # over 2 MiB in every dtype: oneCCL changes kernels at 512 KiB and at 2 MiB

_Results = list[tuple[torch.Tensor, torch.Tensor]]  # each what was computed, and what is right


def _scale(rank: int) -> int:
    return rank % 4 + 1


def _one_to_seven(shape: tuple[int, ...], scale: int) -> torch.Tensor:
    """Fill a shape with 1 to 7, again and again, times a scale."""
    count = math.prod(shape)
    once = torch.arange(1, 8, dtype=torch.float64) * scale
    return once.repeat(math.ceil(count / len(once)))[:count].reshape(shape)


def _values(shape: tuple[int, ...], rank: int) -> torch.Tensor:
    """Return small whole numbers, which every dtype holds exactly, and which differ by rank and by position."""
    return _one_to_seven(shape, _scale(rank))


def _mean(shape: tuple[int, ...]) -> torch.Tensor:
    ranks = dist.get_world_size()
    return _one_to_seven(shape, sum(map(_scale, range(ranks)))) / ranks


def _compare(results: _Results, dtype: torch.dtype) -> Outcome:
    # Rounding grows with the number of ranks. The cap keeps a second division, the smallest being by 2, in sight.
    tolerance = min(torch.finfo(dtype).eps * (dist.get_world_size() + 1), 0.25)
    pairs = [(actual.cpu().double().flatten(), expected.flatten()) for actual, expected in results]
    wrong = [pair for pair in pairs if not torch.allclose(*pair, rtol=tolerance, atol=0)]
    if not wrong:
        return Outcome("ok")
    actual, expected = wrong[0]
    index = (actual - expected).abs().nan_to_num(math.inf).argmax()
    sizes = ", ".join(map(str, sorted({len(actual) for actual, _ in wrong})))
    return Outcome("wrong", f"{actual[index]:g} where {expected[index]:g} is right (sizes {sizes})")


def check_sum(device: torch.device) -> None:
    """Fail unless a plain SUM works, without which no case would mean anything."""
    tensor = torch.ones(8, device=device)
    dist.all_reduce(tensor)
    if tensor.tolist() != [dist.get_world_size()] * 8:
        raise RuntimeError(f"a plain SUM of ones over {dist.get_world_size()} ranks gave {tensor[0].item()}")


def run(case: Case, device: torch.device, helpers: ModuleType) -> Outcome:
    dtype = _DTYPES[case.dtype]
    functions = _functions(case, helpers)
    if not functions:
        return Outcome("absent")
    results: _Results = []
    for function in functions:
        if case.collective in ("FSDP2", "HSDP"):
            results += _gradients(case, function, dtype, device)
        elif case.form == LARGE_VALUES:
            values = [60000 - 4096 * _scale(rank) for rank in range(dist.get_world_size())]  # any two overflow
            tensor = torch.full((64,), values[dist.get_rank()], dtype=dtype, device=device)
            function(tensor)
            if tensor.isposinf().all():
                return Outcome("overflow")
            results.append((tensor, torch.full((64,), sum(values) / len(values), dtype=torch.float64)))
        else:
            shapes = [(_LARGE,)] if case.form == LARGE_TENSORS else _SHAPES
            for shape in shapes:
                results += _average(case, function, shape, dtype, device)
    return _compare(results, dtype)


def _functions(case: Case, helpers: ModuleType) -> list[Any]:
    """List what a case calls: collectives that are set to average, or what follows each `fully_shard`."""
    if case.side == "plugin":
        return [_averaging(helpers, name) for name in HELPERS[case.collective] if hasattr(helpers, name)]
    if case.collective in ("FSDP2", "HSDP"):
        return [lambda module: module]
    scatter = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    collective: Any = scatter if case.collective == "reduce_scatter" else getattr(dist, case.collective)
    return [partial(collective, op=dist.ReduceOp.AVG)]


def _averaging(helpers: ModuleType, name: str) -> Any:
    helper = getattr(helpers, name)
    return partial(helper, op=dist.ReduceOp.AVG) if name.startswith("safe_") else helper


def _average(case: Case, function: Any, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> _Results:
    rank = dist.get_rank()
    ranks = dist.get_world_size()
    output = _values(shape, rank).to(dtype).to(device)
    expected = _mean(shape)
    arguments: list[Any] = [output, ranks - 1] if case.collective == "reduce" else [output]
    if case.collective == "reduce_scatter":
        if not shape:
            return []
        whole = (shape[0] * ranks,)
        arguments = [output, _values(whole, rank).to(dtype).to(device)]
        expected = _mean(whole).chunk(ranks)[rank]
    if case.form == "async":
        function(*arguments, async_op=True).wait()
    else:
        function(*arguments)
    return [(output, expected)] if case.collective != "reduce" or rank == ranks - 1 else []


class _Layer(torch.nn.Module):
    """A layer whose gradient is `_values`, with the next layer inside it."""

    def __init__(self, size: int, inner: _Layer | None = None) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(size))
        self.inner = inner

    def forward(self, start: torch.Tensor) -> torch.Tensor:
        slope = _values(tuple(self.weight.shape), dist.get_rank()).to(self.weight.dtype).to(self.weight.device)
        total: torch.Tensor = (self.weight * slope).sum() + (self.inner(start) if self.inner else start)
        return total


def _gradients(case: Case, follow: Any, dtype: torch.dtype, device: torch.device) -> _Results:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    ranks = dist.get_world_size()
    results = []
    shapes = [(2, ranks // 2) if case.collective == "HSDP" else (ranks,)]
    # Force-sum can divide twice on a shard group of one rank. In fp16 some releases of torch do so whatever is set.
    if (case.side, case.collective, case.form) == ("plugin", "FSDP2", DIVIDE_FACTOR) and dtype != torch.float16:
        shapes.append((ranks, 1))
    factor = 4 * ranks if case.form == DIVIDE_FACTOR else ranks
    for shape in shapes:
        mesh = _mesh(device.type, shape)
        shards = shape[-1]
        layers: list[Any] = []
        for size in (4, 256, _LARGE):  # the first is known to fail
            inner = layers[-1] if layers else None
            layer = _Layer(size * shards, inner).to(device)
            layers.append(layer)
            fully_shard(layer, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=dtype))
            follow(layer)
        if case.form == DIVIDE_FACTOR:
            for sharded in layers:
                sharded.set_gradient_divide_factor(factor)
        layers[-1](torch.zeros((), device=device)).backward()
        for gradient in (sharded.weight.grad for sharded in layers):
            whole = _mean(tuple(gradient.shape)) * ranks / factor
            results.append((gradient.to_local(), whole.chunk(shards)[mesh.get_local_rank("shard")]))
    return results


@cache
def _mesh(device_type: str, shape: tuple[int, ...]) -> Any:
    return dist.device_mesh.init_device_mesh(device_type, shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
