"""AVG that gets out of reach: in other libraries, shared objects and callbacks."""

import contextlib

import torch
import torch.distributed as dist
import torch.distributed.nn.functional as autograd_collectives
from torch.distributed import _coalescing_manager as coalesce
from torch.distributed._functional_collectives import reduce_scatter_tensor
from torch.distributed.tensor import placement_types

import vendor

try:
    from vendor.comm import all_reduce
except ImportError:
    from torch.distributed import all_reduce

EXPORTED = dist.ReduceOp.AVG  # expect: AVG004
NAME = "avg"


def nobody_calls_this():
    return dist.ReduceOp.AVG  # expect: AVG004


def elsewhere(x, g, mesh, actor):
    all_reduce(x, dist.ReduceOp.AVG)  # expect: AVG004
    autograd_collectives.all_reduce(x, op=dist.ReduceOp.AVG)  # expect: AVG004
    reduce_scatter_tensor(x, NAME, 0, g)  # expect: AVG006
    reduce_scatter_tensor(x, "sum", 0, g)
    torch.ops._c10d_functional.all_reduce(x, "AVG".lower(), g.group_name)  # expect: AVG004
    x.redistribute(mesh, [placement_types.Partial(reduce_op="avg")])  # expect: AVG004
    actor.sync.remote(x, dist.ReduceOp.AVG)  # expect: AVG004
    vendor.configure({"ops": [dist.ReduceOp.AVG]})  # expect: AVG004
    vendor.register(lambda: dist.ReduceOp.AVG)  # expect: AVG004
    vendor.default_op = dist.ReduceOp.AVG  # expect: AVG004
    vendor.sync(x, getattr(dist.ReduceOp, x.name))  # expect: AVG004


def half_followed(x):
    op = dist.ReduceOp.AVG
    dist.all_reduce(x, op)  # expect: AVG002
    vendor.sync(  # expect: AVG004
        x,
        op,
    )


def options(x, g):
    opts = dist.AllreduceOptions()
    opts.reduceOp = dist.ReduceOp.AVG  # expect: AVG004
    g.allreduce([x], opts)


def callback(x, collective=dist.all_reduce):  # expect: AVG004
    collective(x, op=dist.ReduceOp.AVG)  # expect: AVG004


def shared_container(x, settings):
    settings["op"] = dist.ReduceOp.AVG  # expect: AVG004
    dist.all_reduce(x, settings["op"])  # expect: AVG002


def coalesced(x, g, batched):
    block = coalesce(g) if batched else contextlib.nullcontext()
    with block:
        dist.all_reduce(x, dist.ReduceOp.MAX)
        dist.all_reduce(x, dist.ReduceOp.AVG)  # expect: AVG004
    dist.all_reduce(x, dist.ReduceOp.AVG)  # expect: AVG001


class Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, op):
        return x


def applied(x):
    return Mean.apply(x, dist.ReduceOp.AVG)  # expect: AVG004


def rewritten_before(x):
    from avgfix.plugin import all_reduce_avg, safe_reduce

    all_reduce_avg(x)
    safe_reduce(x, 0, dist.ReduceOp.AVG)


class Tracked:
    def __init__(self, tracker):
        self.tracker, self.options = tracker, {}

    def step(self, x, op=dist.ReduceOp.AVG):
        self.options.update(op=op)  # expect: AVG004
        dist.all_reduce(x, **self.options)  # expect: AVG002
        self.tracker.update(op=op)  # expect: AVG004


def named_like_a_dict(x, op=dist.ReduceOp.AVG):
    from vendor import DEFAULTS

    dist.all_reduce(x, op)  # expect: AVG002
    vendor.update(op=op)  # expect: AVG004
    DEFAULTS["op"] = op  # expect: AVG004
