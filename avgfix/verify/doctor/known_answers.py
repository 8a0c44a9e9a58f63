"""One rank's part in each of `doctor`'s cases: run the collective, and compare it with arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import torch
import torch.distributed as dist

from avgfix.analysis.torch_api.table import FORCE_SUM
from avgfix.verify.doctor.averages import Average, averages
from avgfix.verify.doctor.diagnosis import DIVIDE_FACTOR, LARGE_TENSORS, LARGE_VALUES, Case, Outcome, worst
from avgfix.verify.faults import B60_SIZES

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_SHAPES = [(), *((size,) for size in (*B60_SIZES, 3, 32, 4096))]
_LARGE = 2**20 + 2**10  # over 2 MiB in every dtype: oneCCL changes kernels at 512 KiB and at 2 MiB
_LAYER_SIZES = (4, 256, _LARGE)  # the first is known to fail
_ONE_TO_SEVEN = torch.arange(1, 8, dtype=torch.float64)

_Results = list[tuple[torch.Tensor, torch.Tensor]]  # each what was computed, and what is right


def _scale(rank: int) -> int:
    return rank % 4 + 1


def _repeated(pattern: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """Fill a shape with a pattern. Arithmetic is done on the pattern, since some shapes are large."""
    count = math.prod(shape)
    return pattern.repeat(math.ceil(count / len(pattern)))[:count].reshape(shape)


def _values(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """Return small whole numbers, which every dtype holds exactly, and which differ by rank and by position."""
    return _repeated((_ONE_TO_SEVEN * _scale(dist.get_rank())).to(dtype), shape)


@lru_cache(maxsize=1)  # the helpers of a row ask for the same large one in turn
def _total_over(divisor: int, shape: tuple[int, ...]) -> torch.Tensor:
    """Return the sum of all ranks' values, divided."""
    return _repeated(_ONE_TO_SEVEN * sum(map(_scale, range(dist.get_world_size()))) / divisor, shape)


def _is_close(actual: torch.Tensor, expected: torch.Tensor, tolerance: float) -> bool:
    """No expected value is zero, so the ratios will do. `torch.allclose` would make several large copies."""
    lowest, highest = (actual / expected).aminmax()
    return bool(lowest >= 1 - tolerance and highest <= 1 + tolerance)  # a NaN fails both


def _compare(results: _Results, dtype: torch.dtype) -> Outcome:
    # Rounding grows with the number of ranks. The cap keeps a second division, the smallest being by 2, in sight.
    tolerance = min(torch.finfo(dtype).eps * (dist.get_world_size() + 1), 0.25)
    pairs = [(actual.cpu().flatten(), expected.flatten()) for actual, expected in results]
    wrong = [pair for pair in pairs if not _is_close(*pair, tolerance)]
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


def run(case: Case, device: torch.device, helpers: ModuleType | None) -> Outcome:
    """Without `helpers`, make torch's own calls."""
    dtype = _DTYPES[case.dtype]
    outcomes = {}
    if case.collective in ("FSDP2", "HSDP"):
        for index, (name, shard) in enumerate(_sharders(helpers).items()):
            sizes = _LAYER_SIZES if index == 0 else _LAYER_SIZES[:1]  # a second helper only sets the same flag
            outcomes[name] = _compare(_gradients(case, shard, sizes, dtype, device, is_forced=bool(helpers)), dtype)
    else:
        for average in averages(case, helpers, device):
            try:
                outcomes[average.name] = _outcome_of(case, average, dtype, device)
            except RuntimeError:
                if all(outcome.status != "wrong" for outcome in outcomes.values()):
                    raise
                break  # a wrong number is the worse news
    result = worst([Outcome("absent"), *outcomes.values()])
    culprits = [name for name, outcome in outcomes.items() if outcome.status == "wrong"]
    return Outcome("wrong", f"{result.detail}, in {', '.join(culprits)}") if culprits else result


def _outcome_of(case: Case, average: Average, dtype: torch.dtype, device: torch.device) -> Outcome:
    rank = dist.get_rank()
    ranks = dist.get_world_size()
    if case.form == LARGE_VALUES:
        values = [60000 - 4096 * _scale(other) for other in range(ranks)]  # any two overflow
        result = average.run(torch.full((64,), values[rank], dtype=dtype, device=device))
        mean = torch.full((64,), sum(values) / ranks, dtype=torch.float64)
        return Outcome("overflow") if result.isposinf().all() else _compare([(result, mean)], dtype)
    is_scatter = case.collective == "reduce_scatter"
    shapes = [(_LARGE,)] if case.form == LARGE_TENSORS else _SHAPES
    if is_scatter:
        shapes = [(shape[0] * ranks,) for shape in shapes if shape]
    results = []
    for shape in shapes:
        result = average.run(_values(shape, dtype).to(device))
        if case.collective != "reduce" or rank == ranks - 1:
            mean = _total_over(ranks, shape)
            results.append((result, mean.chunk(ranks)[rank] if is_scatter else mean))
    return _compare(results, dtype)


def _sharders(helpers: ModuleType | None) -> dict[str, Callable[..., Any]]:
    """Return, by name, what takes the place of `fully_shard`."""
    from torch.distributed.fsdp import fully_shard

    if not helpers:
        return {"fully_shard": fully_shard}
    found: dict[str, Callable[..., Any]] = {}
    if follow := getattr(helpers, FORCE_SUM, None):
        found[FORCE_SUM] = lambda layer, **options: follow(fully_shard(layer, **options))
    if wrap := getattr(helpers, "with_force_sum", None):
        found["with_force_sum"] = wrap(fully_shard)
    return found


class _Layer(torch.nn.Module):
    """A layer whose gradient is `_values`, with the next layer inside it."""

    def __init__(self, size: int, inner: _Layer | None = None) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(size))
        self.inner = inner

    def forward(self, start: torch.Tensor) -> torch.Tensor:
        slope = _values(tuple(self.weight.shape), self.weight.dtype).to(self.weight.device)
        total: torch.Tensor = (self.weight * slope).sum() + (self.inner(start) if self.inner else start)
        return total


def _gradients(
    case: Case, shard: Any, sizes: tuple[int, ...], dtype: torch.dtype, device: torch.device, *, is_forced: bool
) -> _Results:
    from torch.distributed.fsdp import MixedPrecisionPolicy

    ranks = dist.get_world_size()
    results = []
    shapes = [(2, ranks // 2) if case.collective == "HSDP" else (ranks,)]
    # Force-sum can divide twice on a shard group of one rank. In fp16 some releases of torch do so whatever is set.
    if is_forced and (case.collective, case.form) == ("FSDP2", DIVIDE_FACTOR) and dtype != torch.float16:
        shapes.append((ranks, 1))
    factor = 4 * ranks if case.form == DIVIDE_FACTOR else ranks
    for shape in shapes:
        mesh = _mesh(device.type, shape)
        shards = shape[-1]
        layers: list[Any] = []
        for size in sizes:
            inner = layers[-1] if layers else None
            layer = _Layer(size * shards, inner).to(device)
            layers.append(layer)
            shard(layer, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=dtype, reduce_dtype=dtype))
        if case.form == DIVIDE_FACTOR:
            for sharded in layers:
                sharded.set_gradient_divide_factor(factor)
        layers[-1](torch.zeros((), device=device)).backward()
        for gradient in (sharded.weight.grad for sharded in layers):
            whole = _total_over(factor, tuple(gradient.shape))
            results.append((gradient.to_local(), whole.chunk(shards)[mesh.get_local_rank("shard")]))
    return results


@cache
def _mesh(device_type: str, shape: tuple[int, ...]) -> Any:
    return dist.device_mesh.init_device_mesh(device_type, shape, mesh_dim_names=("replicate", "shard")[-len(shape) :])
