"""Where AVG is lost there is a warning, and each collective whose op is not known is fixed."""

import enum
import functools
import threading
import typing
from collections import defaultdict

import torch.distributed as dist
import vendor
from torch.distributed import ReduceOp

send = dist.reduce
PEAK = ReduceOp.MAX


def containers(x, extra):
    extra.setdefault("op", ReduceOp.AVG)  # expect: AVG004
    extra["op"] = ReduceOp.AVG  # expect: AVG004
    extra.ops.append(ReduceOp.AVG)  # expect: AVG004
    dist.all_reduce(x, **extra)  # expect: AVG002


def choices():
    yield ReduceOp.AVG  # expect: AVG004


def _forward(*args, **kwargs):
    dist.all_reduce(*args, **kwargs)  # expect: AVG002


def calls(x):
    _forward(x, ReduceOp.AVG)  # expect: AVG004
    _forward(x, op=ReduceOp.AVG)  # expect: AVG004
    threading.Thread(target=dist.all_reduce, args=(x, ReduceOp.AVG))  # expect: AVG004
    return lambda: ReduceOp.AVG  # expect: AVG004


class Reduction(enum.Enum):
    MEAN = ReduceOp.AVG  # expect: AVG004


class Spec(typing.NamedTuple):
    spec_op: object


class Meter:
    def __init__(self):
        self.by_op, self.spec = defaultdict(list), Spec(ReduceOp.AVG)  # expect: AVG004

    def add(self, x, op=ReduceOp.AVG):
        self.by_op[op].append(x)  # expect: AVG004

    def reduce(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002


def a_librarys_object_with_a_method_that_the_tree_has_too(x):
    communicator = vendor.Communicator()
    communicator.reduce(x, ReduceOp.AVG)  # expect: AVG004


def unknown_ops(x, op):
    dist.all_reduce(x, op)  # expect: AVG002
    send(x, 0, op)  # expect: AVG002
    return functools.partial(dist.all_reduce, op=op)  # expect: AVG002


def known_ops(x, high):
    dist.all_reduce(x)
    dist.all_reduce(x, PEAK, high.group)
    op = ReduceOp.MAX if high else getattr(ReduceOp, "MIN")
    dist.all_reduce(x, op)


def rare_forms(xs):
    for x, op in zip(*xs, [dist.ReduceOp.SUM, dist.ReduceOp.AVG]):  # expect: AVG004
        dist.all_reduce(x, op)  # expect: AVG002
    raise ValueError(dist.ReduceOp.AVG)  # expect: AVG004
