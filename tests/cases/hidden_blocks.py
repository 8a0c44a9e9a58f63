from contextlib import ExitStack, contextmanager, nullcontext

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


def entered_later(group, tensor, is_batched):
    context = block(group, tensor.device) if is_batched else nullcontext()
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001
    with context:
        dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG004
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001


def on_a_stack(group, tensor):
    with ExitStack() as stack:
        dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001
        stack.enter_context(block(group, tensor.device))
        dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG004
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001


def after_functions_that_close_their_blocks(group, tensor):
    entered_later(group, tensor, True)
    on_a_stack(group, tensor)
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001


@contextmanager
def block_in_a_context(group, device):
    with block(group, device):
        yield


@contextmanager
def manager_in_a_context(own, device):
    with _coalescing_manager(own, device):
        yield


def manager_as_a_result(own, device):
    return _coalescing_manager(own, device)


def through_other_contexts(one, other, tensor):
    with block_in_a_context(one, tensor.device):
        dist.all_reduce(tensor, ReduceOp.AVG, one)  # expect: AVG004
    with manager_in_a_context(one, tensor.device):
        dist.all_reduce(tensor, ReduceOp.AVG, one)  # expect: AVG001
        dist.all_reduce(tensor, ReduceOp.AVG, other)  # expect: AVG004
    with manager_as_a_result(one, tensor.device):
        dist.all_reduce(tensor, ReduceOp.AVG, one)  # expect: AVG001
        dist.all_reduce(tensor, ReduceOp.AVG, other)  # expect: AVG004
    dist.all_reduce(tensor, ReduceOp.AVG, other)  # expect: AVG001


def opened_in_a_comprehension(groups, tensor):
    [group._start_coalescing(tensor.device) for group in groups]
    dist.all_reduce(tensor, ReduceOp.AVG)  # expect: AVG004
    [group._end_coalescing(tensor.device) for group in groups]
    dist.all_reduce(tensor, ReduceOp.AVG)  # expect: AVG001


def average_and_close(group, tensor):
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG004
    group._end_coalescing(tensor.device)
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001


def closed_by_another_function(group, tensor):
    group._start_coalescing(tensor.device)
    average_and_close(group, tensor)
    dist.all_reduce(tensor, ReduceOp.AVG, group)  # expect: AVG001


class Timer:
    def begin(self):
        pass

    def run(self, tensor):
        self.begin()
        dist.all_reduce(tensor, ReduceOp.AVG)  # expect: AVG001


def on_an_unknown_object(batch, tensor):
    batch.begin()
    dist.all_reduce(tensor, ReduceOp.AVG)  # expect: AVG004
