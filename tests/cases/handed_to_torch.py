"""Functions that torch calls. An op that only passes through one is no finding."""

import torch
import torch.distributed as dist


class Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, op):
        ctx.how = op
        dist.all_reduce(tensor, op)  # expect: AVG002
        return tensor

    @staticmethod
    def backward(ctx, gradient):
        dist.all_reduce(gradient, ctx.how)  # expect: AVG002
        return gradient, None


def mean(tensor):
    return Mean.apply(tensor, dist.ReduceOp.AVG)


@torch.library.custom_op("ours::total", mutates_args=())
def total(tensor, op, group):
    return torch.ops._c10d_functional.all_reduce(tensor, op, group)


@torch.library.custom_op("ours::anything", mutates_args=())
def anything(tensor, op, group):
    return torch.ops._c10d_functional.all_reduce(tensor, op, group)  # expect: AVG004


def callers(tensor, group):
    torch.ops.ours.total(tensor, op="sum", group=group)
    torch.ops.ours.anything(tensor, "avg", group)


def speed_up(quick):
    operators = torch.ops._c10d_functional
    original = operators.all_reduce

    def all_reduce(tensor, op, group):
        return quick(tensor) if op == "sum" else original(tensor, op, group)

    def handed_to_another(tensor, op, group):
        return original(tensor, op, group)  # expect: AVG004

    operators.all_reduce = all_reduce
    quick.fallback = handed_to_another
