"""The collective and its op travel apart, so no call names either."""

import functools

import torch.distributed as dist
import torch.distributed._functional_collectives as funcol


def run(function, *arguments):
    return function(*arguments)


def in_place(x):
    collective = [dist.all_reduce]  # expect: AVG004
    run(collective[0], x, dist.ReduceOp.AVG)  # expect: AVG004


def functional(x, group):
    return run(funcol.all_reduce, x, "avg", group)  # expect: AVG004


def by_name(x, name, group):
    getattr(dist, name)(x, dist.ReduceOp.AVG)  # expect: AVG004
    return getattr(funcol, name)(x, "avg", group)  # expect: AVG004


class Reducer:
    send = staticmethod(funcol.all_reduce)  # expect: AVG004
    in_place = functools.partial(dist.all_reduce, group=None)  # expect: AVG004
    total = functools.partial(dist.all_reduce, op=dist.ReduceOp.SUM)


def called(x, group):
    return funcol.all_reduce(x, "avg", group)  # expect: AVG006


def only_looked_at():
    return dist.all_reduce.__doc__, callable(funcol.all_reduce)


def by_release(x, group):
    gather = getattr(funcol, "all_gather_single", None) or funcol.all_gather_tensor
    total = getattr(funcol, "all_reduce", None)
    if total is not None and hasattr(funcol, "reduce_scatter_tensor"):
        return total(gather(x, 0, group), "sum", group)
