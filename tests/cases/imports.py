"""Collectives reached through every kind of import."""

import importlib
import sys

import torch.distributed
import torch.distributed.distributed_c10d as c10d
from torch._C._distributed_c10d import ReduceOp as RawOp
from torch.distributed import *

try:
    import torch.distributed as maybe
except ImportError:
    maybe = None

if sys.version_info >= (3, 12):
    from torch.distributed import reduce_scatter_single as scatter
else:
    from torch.distributed import reduce_scatter_tensor as scatter

by_name = importlib.import_module("torch.distributed")
send, Ops = torch.distributed.all_reduce, torch.distributed.ReduceOp
again = send


def spellings(x, out, g, rest):
    all_reduce(x, ReduceOp.AVG)  # expect: AVG001
    c10d.all_reduce(x, op=RawOp.AVG)  # expect: AVG001
    maybe.all_reduce(x, op=maybe.reduce_op.AVG)  # expect: AVG001
    by_name.all_reduce(x, op=by_name.ReduceOp.AVG)  # expect: AVG001
    again(x, Ops.AVG, *rest)  # expect: AVG001
    getattr(maybe, "all_reduce")(x, op=getattr(Ops, "AVG"))  # expect: AVG001
    sys.modules["torch.distributed"].all_reduce(x, (Ops.AVG))  # expect: AVG004
    all_reduce(*rest, op=Ops.AVG)  # expect: AVG001
    all_reduce(*rest, Ops.AVG)  # expect: AVG002
    scatter(out, x, Ops.AVG)  # expect: AVG003
    c10d._reduce_scatter_base(out, x, Ops.AVG, g)  # expect: AVG003
    all_reduce_coalesced([x, out], op=Ops.AVG)  # expect: AVG003
    reduce(x, op=Ops.AVG, group_dst=0)  # expect: AVG003
    return f"{all_reduce(x, Ops.AVG)}", lambda: all_reduce(x, Ops.AVG)  # expect: AVG001 AVG001


async def asynchronous(x):
    await all_reduce(x, Ops.AVG, async_op=True).get_future()  # expect: AVG001


class InClassBody:
    import torch.distributed as here

    here.all_reduce(torch.ones(1), here.ReduceOp.AVG)  # expect: AVG001


def set_up():
    global late
    import torch.distributed as late


def after_set_up(x):
    late.all_reduce(x, late.ReduceOp.AVG)  # expect: AVG001


def rebound(x):
    import torch.distributed as comm

    comm.all_reduce(x, op=Ops.AVG)  # expect: AVG001
    import horovod.torch as comm

    comm.all_reduce(x, op=Ops.AVG)  # expect: AVG004


def closure(x):
    from torch import distributed as d

    def inner():
        d.all_reduce(x, d.ReduceOp.AVG)  # expect: AVG001

    return inner
