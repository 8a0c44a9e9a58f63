"""One rank's part in each of `doctor`'s cases: run the collective, and compare it with arithmetic."""

from __future__ import annotations

import math
from typing import Any

import torch
import torch.distributed as dist

from avgfix import plugin
from avgfix.verify.diagnosis import LARGE_VALUES, Case, Outcome
from avgfix.verify.faults import B60_SIZES

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_SHAPES = [(), *((size,) for size in (*B60_SIZES, 3, 32, 4096))]


def _values(shape: tuple[int, ...], rank: int) -> torch.Tensor:
    """Return small whole numbers, which every dtype holds exactly, and which differ by rank and by position."""
    positions = torch.arange(math.prod(shape), dtype=torch.float64).reshape(shape)
    return (positions % 7 + 1) * (rank % 4 + 1)


def _mean(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.stack([_values(shape, rank) for rank in range(dist.get_world_size())]).mean(0)


def _compare(results: list[tuple[torch.Tensor, torch.Tensor]], dtype: torch.dtype) -> Outcome:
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


def run(case: Case, device: torch.device) -> Outcome:
    dtype = _DTYPES[case.dtype]
    if case.form == LARGE_VALUES:
        tensor = torch.full((64,), 60000.0, dtype=dtype, device=device)
        _all_reduce(case, tensor)
        if tensor.isposinf().all():
            return Outcome("overflow")
        return _compare([(tensor, torch.full((64,), 60000.0, dtype=torch.float64))], dtype)
    if case.collective in ("FSDP2", "HSDP"):
        return _compare(_gradients(case, dtype, device), dtype)
    results = []
    rank, ranks = dist.get_rank(), dist.get_world_size()
    for shape in _SHAPES:
        if case.collective == "all_reduce":
            tensor = _values(shape, rank).to(dtype).to(device)
            _all_reduce(case, tensor)
            results.append((tensor, _mean(shape)))
        elif shape:
            whole = (shape[0] * ranks,)
            output = torch.zeros(shape, dtype=dtype, device=device)
            _reduce_scatter(case, output, _values(whole, rank).to(dtype).to(device))
            results.append((output, _mean(whole).chunk(ranks)[rank]))
    return _compare(results, dtype)


def _all_reduce(case: Case, tensor: torch.Tensor) -> None:
    collective: Any = plugin.safe_all_reduce if case.side == "plugin" else dist.all_reduce
    _average(case, collective, tensor)


def _reduce_scatter(case: Case, output: torch.Tensor, whole: torch.Tensor) -> None:
    native = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor
    _average(case, plugin.safe_reduce_scatter_single if case.side == "plugin" else native, output, whole)


def _average(case: Case, collective: Any, *tensors: torch.Tensor) -> None:
    work = collective(*tensors, op=dist.ReduceOp.AVG, async_op=case.form == "async")
    if case.form == "async":
        work.wait()


class _Layer(torch.nn.Module):
    """A layer whose gradient is `_values`, with the next layer inside it."""

    def __init__(self, size: int, inner: _Layer | None = None) -> None:
        super().__init__()
        self.weight, self.inner = torch.nn.Parameter(torch.zeros(size)), inner

    def forward(self, start: torch.Tensor) -> torch.Tensor:
        slope = _values(tuple(self.weight.shape), dist.get_rank()).to(self.weight.dtype).to(self.weight.device)
        total: torch.Tensor = (self.weight * slope).sum() + (self.inner(start) if self.inner else start)
        return total


def _gradients(case: Case, dtype: torch.dtype, device: torch.device) -> list[tuple[torch.Tensor, torch.Tensor]]:
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    ranks = dist.get_world_size()
    shards = ranks // 2 if case.collective == "HSDP" else ranks
    shape, names = ((2, shards), ("replicate", "shard")) if case.collective == "HSDP" else ((ranks,), ("shard",))
    mesh = dist.device_mesh.init_device_mesh(device.type, shape, mesh_dim_names=names)
    inner = _Layer(4 * shards)  # a size that is known to fail
    root = _Layer(256 * shards, inner).to(device)
    for layer in (inner, root):
        fully_shard(layer, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=dtype))
        if case.side == "plugin":
            plugin.set_force_sum_reduction_for_comms(layer)
    root(torch.zeros((), device=device)).backward()
    gradients: list[Any] = [layer.weight.grad for layer in (inner, root)]
    shard = mesh.get_local_rank("shard")
    return [(gradient.to_local(), _mean(tuple(gradient.shape)).chunk(shards)[shard]) for gradient in gradients]
