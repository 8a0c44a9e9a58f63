"""AVG, collectives and `fully_shard` reached by name at run time."""

import inspect
import operator
import pydoc
from typing import TypeVar

import torch.distributed as dist
from elsewhere import lookup, register
from torch.distributed import fsdp

Op = TypeVar("Op", bound=dist.ReduceOp)
register(dist.ReduceOp)


def getter(x):
    dist.all_reduce(x, operator.attrgetter("AVG")(dist.ReduceOp))  # expect: AVG001
    dist.all_reduce(x, operator.attrgetter("RedOpType.AVG")(dist.ReduceOp))  # expect: AVG002


def static(x):
    op = inspect.getattr_static(dist.ReduceOp, "AVG")
    dist.all_reduce(x, op)  # expect: AVG002


def another_librarys_lookup(x, name):
    dist.all_reduce(x, lookup(dist.ReduceOp, name))  # expect: AVG002


def a_method(x, config):
    dist.reduce(x, 0, config.member_of(dist.ReduceOp))  # expect: AVG002


def copied_members(x):
    dist.all_reduce(x, dict(dist.ReduceOp.__members__)["AVG"])  # expect: AVG002


def copied_members_but_sum(x):
    dist.all_reduce(x, dict(dist.ReduceOp.__members__)["SUM"])  # expect: AVG002


def by_path(x):
    dist.all_reduce(x, pydoc.locate("torch.distributed.ReduceOp.AVG"))  # expect: AVG002
    dist.all_reduce(x, operator.attrgetter("ReduceOp.AVG")(dist))  # expect: AVG002


def only_printed():
    print("torch.distributed.ReduceOp.AVG")


def all_members(x, name):
    ops = dict(inspect.getmembers(dist.ReduceOp))  # expect: AVG004
    return ops[name]


def handed_on(x):
    register(x, lookup(dist.ReduceOp, "AVG"))  # expect: AVG004


def executed(x):
    register(eval("torch.distributed.ReduceOp.AVG"))  # expect: AVG004
    exec("dist.all_reduce(x, dist.ReduceOp.AVG)")  # expect: AVG004


def reflected_collective(x):
    vars(dist)["all_reduce"](x, op=dist.ReduceOp.AVG)  # expect: AVG001
    __import__("torch.distributed").distributed.reduce(x, 0, dist.ReduceOp.AVG)  # expect: AVG004


def reflected_sharding(a, b, c, d, e):
    vars(fsdp)["fully_shard"](a)  # expect: FSDP001
    fsdp.__dict__["fully_shard"](b)  # expect: FSDP001
    operator.attrgetter("fully_shard")(fsdp)(c)  # expect: FSDP001
    __import__("torch.distributed.fsdp", fromlist=["fully_shard"]).fully_shard(d)  # expect: FSDP001
    __import__("torch.distributed.fsdp").distributed.fsdp.fully_shard(e)  # expect: FSDP001
    vars(e)["fully_shard"](e)  # expect: FSDP001
