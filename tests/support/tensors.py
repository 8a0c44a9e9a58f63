"""What the checks in tests/ranks share. Import it on a rank, once the process group is there."""

from datetime import timedelta

import torch
import torch.distributed as dist
from torch.testing import assert_close

RANK, SIZE = dist.get_rank(), dist.get_world_size()
MEAN, TOTAL = (SIZE + 1) / 2, SIZE * (SIZE + 1) / 2
AVG = dist.ReduceOp.AVG
RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


def mine(*shape, dtype=torch.float32):
    return torch.full(shape, RANK + 1, dtype=dtype)


def holds(tensor, value):
    assert_close(tensor.detach(), torch.full_like(tensor, value))


def gloo_by_hand(name):
    """Return a group that torch's table lacks, made as vLLM makes them, and its bare backend."""
    store = dist.PrefixStore(name, dist.distributed_c10d._get_default_store())
    group, backend = (
        dist.ProcessGroup(store, RANK, SIZE),
        dist.ProcessGroupGloo(store, RANK, SIZE, timedelta(seconds=60)),
    )
    group._set_default_backend(dist.ProcessGroup.BackendType.GLOO)
    for device in ("cpu", "cuda"):
        group._register_backend(torch.device(device), dist.ProcessGroup.BackendType.GLOO, backend)
    return group, backend
