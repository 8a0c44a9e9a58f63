"""Suppressions, needed and not."""

import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

HELP = "# avgfix: ignore[AVG001] is only text here"


def needed(x, m, is_cuda_available):
    dist.all_reduce(x, dist.ReduceOp.AVG)  # avgfix: ignore[AVG001] NCCL only
    dist.all_reduce(
        x,
        dist.ReduceOp.AVG,
    )  # noqa: B018  # avgfix: ignore[AVG001]
    if is_cuda_available:
        dist.all_reduce(x, dist.ReduceOp.AVG)  # avgfix: ignore[AVG001, AVG005]
    if fully_shard(m):  # avgfix: ignore[FSDP001] it covers the header only
        fully_shard(m.inner)  # expect: FSDP001


def not_needed(x):
    dist.all_reduce(x)  # avgfix: ignore[AVG001]  # expect: FIX002
    dist.all_reduce(x, dist.ReduceOp.AVG)  # avgfix: ignore[AVG004]  # expect: AVG001 FIX002
    dist.all_reduce(x, dist.ReduceOp.AVG)  # avgfix: ignore  # expect: AVG001 FIX002
    dist.all_reduce(x, dist.ReduceOp.AVG)  # avgfix: ignore[AVG01]  # expect: AVG001 FIX002
    # avgfix: ignore[AVG001] the line above a statement is not in it  # expect: FIX002
    dist.all_reduce(x, dist.ReduceOp.AVG)  # expect: AVG001
