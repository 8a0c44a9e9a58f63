"""The collective and its op travel apart, so no call names either."""

import torch.distributed as dist
import torch.distributed._functional_collectives as funcol


def run(function, *arguments):
    return function(*arguments)


def in_place(x):
    collective = [dist.all_reduce]  # expect: AVG004
    run(collective[0], x, dist.ReduceOp.AVG)  # expect: AVG004


def functional(x, group):
    return run(funcol.all_reduce, x, "avg", group)  # expect: AVG004


def only_looked_at():
    return dist.all_reduce.__doc__, callable(funcol.all_reduce)
