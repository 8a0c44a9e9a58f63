import torch.distributed as dist
from torch.distributed import ReduceOp as Ops

MEAN = Ops.AVG


def combine(x, how):
    dist.all_reduce(x, how)  # expect: AVG002


def from_a_recipe(x, how):
    dist.all_reduce(x, how)  # expect: AVG002


class Meter:
    how = MEAN
