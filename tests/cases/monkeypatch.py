"""A fork that still has the old cure. The helpers call `dist.all_reduce`, so the cure must not call them."""

import torch.distributed as dist

original = dist.all_reduce


def patched(tensor, op=dist.ReduceOp.SUM, group=None, async_op=False):
    if op == dist.ReduceOp.AVG and async_op:
        return original(tensor, dist.ReduceOp.AVG, group, True)  # expect: AVG004
    return original(tensor, op, group, async_op)


dist.all_reduce = patched


def step(loss):
    dist.all_reduce(loss, dist.ReduceOp.AVG)  # expect: AVG001
