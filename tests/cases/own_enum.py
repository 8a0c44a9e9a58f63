"""The tree's own enum spells the name of the op."""

import enum

import torch.distributed._functional_collectives as funcol
from torch.distributed.tensor import Partial


class Reduction(enum.StrEnum):
    SUM = enum.auto()
    AVG = enum.auto()


def reduce(x, group, op: Reduction = Reduction.AVG):
    funcol.all_reduce(x, "sum", group)
    Partial(op.value)  # expect: AVG004
    return funcol.all_reduce(x, op.value, group)  # expect: AVG006
