"""Programs that are right with native AVG, in which 3 ranks of gloo call and wait in different ways.

Each runs under the plugin and under the guard. Rank r holds r + 1. The differential test draws many more.
"""

import functools
import itertools
import time
import types
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.reductions import StorageWeakRef

from avgfix import guard, plugin
from tests.support.tensors import AVG, MEAN, RANK, SIZE, holds, mine

PATIENCE = timedelta(seconds=20)
WORLD, OTHER_GROUP = dist.group.WORLD, dist.new_group(timeout=PATIENCE)
STORE = dist.distributed_c10d._get_default_store()
PLUGIN = types.SimpleNamespace(
    all_reduce=plugin.safe_all_reduce,
    reduce=plugin.safe_reduce,
    scatter=plugin.safe_reduce_scatter_tensor,
    coalesced=plugin.safe_all_reduce_coalesced,
    wrap=plugin.with_safe_avg,
    follow=plugin.set_force_sum_reduction_for_comms,
)
GUARD = types.SimpleNamespace(
    all_reduce=dist.all_reduce,
    reduce=dist.reduce,
    scatter=dist.reduce_scatter_tensor,
    coalesced=dist.all_reduce_coalesced,
    wrap=lambda collective: collective,
    follow=lambda module: module,
)
guard.install(quiet=True)
turns = itertools.count()


def under_each_cure(check):
    @functools.wraps(check)
    def both():
        for cure in (PLUGIN, GUARD):
            check(cure)

    return both


def rank_0_goes_first(step):
    """The others join only once rank 0 has finished this step."""
    key = f"turn {next(turns)}"
    if RANK != 0:
        STORE.wait([key], PATIENCE)
    try:
        return step()
    finally:
        STORE.set(key, "")


def finish(work):
    if work is not None:
        work.wait()


@under_each_cure
def check_one_rank_waits_at_once(cure):
    finish(cure.all_reduce(tensor := mine(3), AVG, async_op=RANK != 0))
    finish(cure.scatter(part := mine(1), mine(SIZE), AVG, async_op=RANK == 2))
    holds(torch.cat([tensor, part]), MEAN)
    finish(cure.reduce(tensor := mine(3), 0, AVG, async_op=RANK != 0))
    holds(tensor, MEAN if RANK == 0 else RANK + 1)


@under_each_cure
def check_a_functional_call_and_a_method_beside_a_plain_call(cure):
    tensor = mine(3)
    if RANK == 0:
        tensor = cure.wrap(funcol.all_reduce)(tensor, "avg", WORLD).wait()
    elif RANK == 1:
        WORLD.allreduce([tensor], AVG).wait()
    else:
        cure.all_reduce(tensor, AVG)
    holds(tensor, MEAN)


@under_each_cure
def check_the_smallest_fp16_value(cure):
    smallest = torch.full((3,), 2.0**-24, dtype=torch.float16)
    work = cure.all_reduce(tensor := smallest.clone(), AVG, async_op=True)
    assert torch.equal(work.get_future().wait()[0], smallest) and torch.equal(tensor, smallest)
    assert torch.equal(cure.wrap(funcol.all_reduce)(smallest, "avg", WORLD).wait(), smallest)


@under_each_cure
def check_a_hook_on_fsdp2s_gradients(cure):
    model = cure.follow(fully_shard(torch.nn.Linear(3, 3, bias=False), mesh=dist.DeviceMesh.from_group(WORLD, "cpu")))
    model.set_all_reduce_hook(lambda gradient: gradient.clamp_(max=MEAN + 1))
    model(mine(3)).sum().backward()
    holds(model.weight.grad.to_local(), MEAN)


@under_each_cure
def check_no_call_waits_for_the_other_ranks(cure):
    tensor, part, listed = mine(3), mine(1), mine(2, dtype=torch.float16)

    def start():
        works = [cure.all_reduce(tensor, AVG, async_op=True), cure.scatter(part, mine(SIZE), AVG, async_op=True)]
        works.append(cure.coalesced([listed], AVG, async_op=True))
        inputs = [mine(2), mine(2, dtype=torch.float16).requires_grad_()]
        return works, [cure.wrap(funcol.all_reduce)(given, "avg", WORLD) for given in inputs]

    works, lazy = rank_0_goes_first(start)
    for work in works * 2:
        work.wait()
    for result in (tensor, part, listed, *lazy):
        holds(result + 0, MEAN)


@under_each_cure
def check_two_groups_in_opposite_orders(cure):
    calls = [(mine(3), WORLD), (mine(3), OTHER_GROUP)][:: -1 if RANK else 1]
    for work in [cure.all_reduce(tensor, AVG, group, async_op=True) for tensor, group in calls]:
        work.wait()
    holds(torch.cat([tensor for tensor, _ in calls]), MEAN)


@under_each_cure
def check_each_result_of_one_functional_call(cure):
    """The wait for the second makes gloo write the first sum again."""
    parts = cure.wrap(funcol.reduce_scatter_tensor_coalesced)([mine(SIZE), mine(SIZE)], "avg", [0, 0], WORLD)
    for part in [part.wait() for part in parts]:
        holds(part, MEAN)


@under_each_cure
def check_a_wait_that_times_out(cure):
    def start():
        work = cure.all_reduce(tensor, AVG, async_op=True)
        if RANK == 0:
            with pytest.raises(RuntimeError, match=r"(?i)timed out"):
                work.wait(timedelta(seconds=0.05))
            assert not work.is_completed()
        return work

    tensor = mine(3)
    assert rank_0_goes_first(start).wait(PATIENCE)
    holds(tensor, MEAN)


@under_each_cure
def check_a_peer_that_never_joins(cure):
    def fail():
        if RANK == 0:
            work = cure.all_reduce(mine(3), AVG, group, async_op=True)
            for wait in (work.get_future().wait, work.wait, work.wait):
                with pytest.raises(RuntimeError, match="Timed out"):
                    wait()
            assert work.is_completed()

    dist.barrier()  # the short limit also holds for making the group
    group = dist.new_group(timeout=timedelta(seconds=2))
    rank_0_goes_first(fail)


@under_each_cure
def check_a_dropped_work_and_a_barrier(cure):
    time.sleep(0.05 * RANK)
    cure.all_reduce(tensor := mine(3), AVG, async_op=True)
    dist.barrier()
    holds(tensor, MEAN)


@under_each_cure
def check_the_backends_thread_divides_an_inference_tensor(cure):
    with torch.inference_mode():
        tensor = mine(3)
        rank_0_goes_first(lambda: cure.all_reduce(tensor, AVG, async_op=True)).wait()
    holds(tensor, MEAN)


@under_each_cure
def check_nothing_is_kept_once_the_work_is_dropped(cure):
    cure.scatter(part := mine(1), whole := mine(SIZE), AVG, async_op=True).wait()
    storages = [StorageWeakRef(tensor.untyped_storage()) for tensor in (part, whole)]
    del part, whole
    assert all(storage.expired() for storage in storages)


@under_each_cure
def check_collectives_as_the_inputs_of_graphs(cure):
    waiting = dist.AllreduceOptions()
    waiting.reduceOp, waiting.asyncOp = AVG, False
    before = torch._C._distributed_c10d._get_work_registry_size()
    with funcol.allow_inflight_collective_as_graph_input_ctx():
        cure.all_reduce(mine(3), AVG)
        cure.all_reduce(mine(3), AVG, async_op=True).wait(PATIENCE)
        WORLD.allreduce([mine(3)], waiting).wait(PATIENCE)
        for tensor in (tensors := [mine(3, dtype=torch.float16), mine(3)]):
            cure.all_reduce(tensor, AVG, async_op=True)
        for tensor in tensors:
            holds(funcol.wait_tensor(tensor), MEAN)
        work = cure.all_reduce(tensor := mine(3), AVG, async_op=True)
    work.wait()  # outside, this leaves it on torch's list
    del work
    dist.all_reduce(mine(1))
    holds(funcol.wait_tensor(tensor), MEAN)
    assert torch._C._distributed_c10d._get_work_registry_size() == before
