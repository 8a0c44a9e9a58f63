import enum
from types import SimpleNamespace

import torch


class ReduceOp(enum.Enum):
    SUM, AVG, MAX = range(3)


ReduceOp.RedOpType = ReduceOp
Backend = SimpleNamespace(NCCL="nccl")
group = SimpleNamespace(WORLD=None)
distributed_c10d = SimpleNamespace(_world=SimpleNamespace(pg_coalesce_state={}))


def is_available():
    return True


def get_world_size(group=None):
    return 2


def get_backend_config(group=None):
    return "cpu:gloo"


def all_reduce(tensor, op=ReduceOp.SUM, group=None, async_op=False):
    """The other rank holds 3."""
    torch.sent.append(op.name)
    tensor.value = {"SUM": tensor.value + 3, "AVG": (tensor.value + 3) / 2, "MAX": 3}[op.name]
