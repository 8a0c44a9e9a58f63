"""Small programs for two ranks. Each docstring is a row of the table: the case, and its right answer."""

import torch
import torch.distributed as dist
from torch.distributed import all_reduce as imported_earlier
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Shard


def mine(size=1):
    return torch.full((size,), dist.get_rank() + 1.0)


def case_plain():
    """A plain call | 1.5"""
    dist.all_reduce(x := mine(), dist.ReduceOp.AVG)
    return x.item()


def case_async():
    """`async_op=True` | 1.5"""
    dist.all_reduce(x := mine(), dist.ReduceOp.AVG, async_op=True).wait()
    return x.item()


def case_imported_earlier():
    """A name imported before the cure | 1.5"""
    imported_earlier(x := mine(), dist.ReduceOp.AVG)
    return x.item()


def case_reduce_scatter():
    """Reduce-scatter | 1.5"""
    dist.reduce_scatter_single(x := mine(), mine(2), dist.ReduceOp.AVG)
    return x.item()


def case_fsdp2():
    """FSDP2 gradient | 1.5"""
    model = torch.nn.Linear(1, 2, bias=False)
    fully_shard(model)
    model(mine()).sum().backward()
    return model.weight.grad.to_local().item()


def case_fp16():
    """fp16, 60000 on both ranks | 60000"""
    dist.all_reduce(x := torch.tensor(60000, dtype=torch.float16), dist.ReduceOp.AVG)
    return x.item()


def case_parameter():
    """A parameter | 1.5"""
    dist.all_reduce(x := torch.nn.Parameter(mine()), dist.ReduceOp.AVG)
    return x.item()


def case_gradient():
    """Gradient through an averaged loss | 1"""
    leaf = torch.nn.Parameter(mine())
    dist.all_reduce(loss := leaf * 1, dist.ReduceOp.AVG)
    loss.backward()
    return leaf.grad.item()


def case_unscanned_caller():
    """A plain call in code that was not rewritten | 1.5"""
    dist.all_reduce(x := mine(), dist.ReduceOp.AVG)  # avgfix: ignore[AVG001] it stands for another library
    return x.item()


def case_dtensor():
    """The mean of a sharded DTensor | 1.5"""
    return DTensor.from_local(mine(), dist.init_device_mesh("cpu", (2,)), [Shard(0)]).mean().full_tensor().item()


def case_unrelated_caller():
    """Unrelated callers still get torch's own function (1 is yes) | 1"""
    return int(dist.all_reduce is dist.distributed_c10d.all_reduce)
