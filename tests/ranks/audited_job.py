"""A job that reaches AVG by many routes. A mark names what `audit` must list for its line, and how often a rank."""

import json
import os
import sys
import threading

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Shard, distribute_tensor

from avgfix import guard
from avgfix.verify import simulated

if "guarded" in sys.argv:
    guard.install()
AVG = dist.ReduceOp.AVG
dist.init_process_group("gloo" if sys.argv[1] == "gloo" else simulated.register(sys.argv[1]))
world, mesh = dist.group.WORLD, dist.init_device_mesh("cpu", (2,))
results = []


def mine():
    results.append(torch.full((6,), dist.get_rank() + 1.0))
    return results[-1]


def in_a_thread():
    dist.all_reduce(mine(), AVG)  # audit: 1 all_reduce


@torch.compile(backend="eager")
def compiled(tensor):
    dist.all_reduce(tensor, AVG, async_op=True).wait()  # audit: 1 all_reduce


dist.all_reduce(mine(), dist.ReduceOp.MAX)
for _ in range(3):
    dist.all_reduce(mine(), AVG, async_op=True).wait()  # audit: 3 all_reduce
dist.reduce(mine(), 0, AVG)  # audit: 1 reduce
dist.all_reduce_coalesced([mine()], AVG)  # audit: 1 all_reduce_coalesced
dist.reduce_scatter_tensor(mine()[:3], mine(), AVG)  # audit: 1 reduce_scatter_tensor
world.allreduce([mine()], AVG).wait()  # audit: 1 all_reduce
world._get_backend(torch.device("cpu")).allreduce([mine()], AVG).wait()  # audit: 1 all_reduce
results.append(funcol.all_reduce(mine(), "avg", world) + 0)  # audit: 1 all_reduce functional collective
sharded = distribute_tensor(torch.arange(4.0), mesh, [Shard(0)])
results.append(sharded.mean().full_tensor())  # audit: 1 all_reduce DTensor
model = fully_shard(torch.nn.Linear(6, 2, bias=False), mesh=mesh)
model(mine()).sum().backward()  # audit: 1 reduce_scatter_tensor FSDP2
results.append(model.weight.grad.to_local())
(thread := threading.Thread(target=in_a_thread)).start()
thread.join()
compiled(mine())

if dist.get_rank() == 0:
    with open(sys.argv[2], "w") as file:
        json.dump([[result.tolist() for result in results], torch._dynamo.utils.counters["frames"]], file)
dist.barrier()
os._exit(0)
