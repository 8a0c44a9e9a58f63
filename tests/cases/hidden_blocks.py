from contextlib import contextmanager

import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed import ReduceOp, _coalescing_manager

from avgfix.plugin import all_reduce_avg, safe_all_reduce, with_safe_avg


def by_hand(group, tensors, device):
    dist.all_reduce(tensors[0], ReduceOp.AVG, group)  # expect: AVG001
    group._start_coalescing(device)
    for tensor in tensors:
        dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG004
        funcol.all_reduce(tensor, "avg", group)  # expect: AVG004
        dist.all_reduce(tensor, ReduceOp.SUM, group)
        called_from_a_block(tensor)
    group._end_coalescing(device).wait()
    dist.all_reduce(tensors[0], ReduceOp.AVG, group)  # expect: AVG001


def called_from_a_block(tensor):
    dist.reduce(tensor, 0, ReduceOp.AVG)  # expect: AVG004


def rewritten_by_an_earlier_release(group, tensor, device):
    group._start_coalescing(device)
    all_reduce_avg(tensor, group, async_op=True)  # expect: AVG004
    safe_all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG004
    safe_all_reduce(tensor, ReduceOp.MAX, group)
    with_safe_avg(funcol.all_reduce)(tensor, "avg", group)  # expect: AVG004
    group._end_coalescing(device)


@contextmanager
def block(group, device):
    group._start_coalescing(device)
    yield
    group._end_coalescing(device)


def in_a_with(group, tensor):
    with block(group, tensor.device):
        dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG004
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001


class Batch:
    def begin(self):
        self.group._start_coalescing(self.device)

    def finish(self):
        self.group._end_coalescing(self.device)

    def run(self, tensor):
        self.begin()
        dist.all_reduce(tensor, ReduceOp.AVG, self.group)  # expect: AVG004
        self.finish()
        dist.all_reduce(tensor, ReduceOp.AVG, self.group)  # expect: AVG001


def on_two_groups(one, other, tensor):
    with _coalescing_manager(one, tensor.device):
        dist.all_reduce(tensor, ReduceOp.AVG, group=one)  # expect: AVG001
        dist.all_reduce(tensor, ReduceOp.AVG, group=other)  # expect: AVG004
        dist.all_reduce(tensor, ReduceOp.AVG)  # expect: AVG004
    with _coalescing_manager(device=tensor.device):
        dist.all_reduce(tensor, ReduceOp.AVG, dist.group.WORLD)  # expect: AVG001
    with _coalescing_manager(one):
        dist.all_reduce(tensor, ReduceOp.AVG, group=other)  # expect: AVG001
    with _coalescing_manager(one, device=tensor.device):
        on_the_blocks_group(tensor, one)


def on_the_blocks_group(tensor, own):
    dist.all_reduce(tensor, ReduceOp.AVG, own)  # expect: AVG001
