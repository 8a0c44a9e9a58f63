"""A PREMUL_SUM that is made by hand is a warning, unless it is only looked at."""

import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed import _make_nccl_premul_sum as premultiplied


def made(x, factor):
    dist.all_reduce(x, op=dist._make_nccl_premul_sum(factor))  # expect: AVG007
    dist.all_reduce(x, op=premultiplied(factor))  # expect: AVG007
    op = ReduceOp.PREMUL_SUM(factor)  # expect: AVG007
    dist.all_reduce(x, op)


def looked_at(op, config):
    return op == ReduceOp.PREMUL_SUM or op in (ReduceOp.PREMUL_SUM,) or config.PREMUL_SUM
