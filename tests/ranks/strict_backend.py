"""The plugin and the guard on 3 ranks of the backend that has xccl's rules. Rank r holds r + 1.

The differential test draws the ordinary programs. These are the cases that it cannot draw.
"""

import contextlib
import gc
import itertools
import threading
import time
import types
import weakref
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed.fsdp import fully_shard
from torch.multiprocessing.reductions import StorageWeakRef

from avgfix import guard, plugin
from tests import xccl_rules
from tests.support.tensors import AVG, MEAN, RANK, RELEASE, SIZE, holds, mine

CPU = torch.device("cpu")
SUM = dist.ReduceOp.SUM
STRICT = xccl_rules.new_group()
ADDRESSES_ONLY = xccl_rules.new_group(keeps_tensors=False)
RUNS_AHEAD = xccl_rules.new_group(host_runs_ahead=True)
NAMES = ("all_reduce", "all_reduce_coalesced", "reduce", "reduce_scatter_tensor")
PLUGIN = types.SimpleNamespace(**{name: getattr(plugin, f"safe_{name}") for name in NAMES})
CURES = (PLUGIN, dist)
OPERATORS = torch.ops._c10d_functional
guard.install(quiet=True)


def nothing_is_pending():
    dist.all_reduce(mine(1))  # the guard lets go of its last Work here
    gc.collect()


def nothing_was_freed_early_or_kept():
    nothing_is_pending()
    assert xccl_rules.take_stock() == (0, 0)


@contextlib.contextmanager
def raw_block(owner, *device):
    owner._start_coalescing(*device)
    yield
    work = owner._end_coalescing(*device)
    gc.collect()
    if work is not None:
        work.wait()


def check_the_backend_has_the_rules():
    """Or else the other checks would prove nothing."""
    with pytest.raises(RuntimeError, match="refuses"):
        dist.all_reduce(mine(2), dist.ReduceOp.MAX, STRICT)
    with dist._coalescing_manager(STRICT, CPU):
        dist.reduce(mine(2), 0, group=STRICT)
    dist.all_reduce(kept := mine(2), group=STRICT)
    assert xccl_rules.take_stock() == (2, 2) and kept[0] == 6  # each buffer counts as an input and as an output
    with raw_block(ADDRESSES_ONLY, CPU):
        work = dist.all_reduce(image := mine(1, 2, 2, 2).to(memory_format=torch.channels_last), SUM, STRICT, True)
        work.wait()
        holds(image, RANK + 1)
    assert [work.is_completed(), work.is_completed()] == [False, True]
    holds(work.get_future().value()[0], 6)


def check_one_rank_reaches_the_limit_on_recompiling():
    for cure in CURES:

        def step(batch, cure=cure):
            cure.all_reduce(mean := batch.mean(0), op=AVG, group=STRICT)
            return mean

        torch._dynamo.reset()
        compiled = torch.compile(step, backend="aot_eager", dynamic=False)
        with torch._dynamo.config.patch(recompile_limit=2):
            for length in range(1, 5):
                holds(compiled(mine(length if RANK == 0 else 1, 2)), MEAN)


def check_a_synchronous_result_is_the_sum_and_one_division():
    """To the last bit, so that it stays the same from one release to the next."""
    for dtype in (torch.float64, torch.float32, torch.bfloat16, torch.float16):
        values = torch.randn(SIZE * 99, generator=torch.Generator().manual_seed(RANK)).to(dtype)
        total = values.to(torch.float32 if dtype == torch.float16 else dtype, copy=True)
        dist.all_reduce(total, group=STRICT)
        mean = (total / SIZE).to(dtype)
        for cure in CURES:
            cure.all_reduce(tensor := values.clone(), op=AVG, group=STRICT)
            cure.reduce_scatter_tensor(part := values.new_zeros(99), values, op=AVG, group=STRICT)
            assert torch.equal(tensor, mean) and torch.equal(part, mean.chunk(SIZE)[RANK])
        assert torch.equal(funcol.all_reduce(values, "avg", STRICT) + 0, mean)


def check_a_synchronous_call_copies_only_what_it_must():
    """A copy of each gradient bucket would cost FSDP2 its memory."""
    for cure in CURES:
        first, second, part = mine(2 * SIZE).reshape(2, SIZE).unbind(), mine(SIZE), mine(1)
        xccl_rules.take_stock()
        cure.all_reduce_coalesced([first[1], second, first[0], second], op=AVG, group=STRICT)
        cure.reduce_scatter_tensor(part, second, op=AVG, group=STRICT)
        assert xccl_rules.take_stock() == (0, 8)  # every input and output is one of ours, and so still alive
        holds(torch.cat([*first, second, part]), MEAN)


def check_an_asynchronous_reduce_scatter_makes_no_copy():
    for cure, dtype in itertools.product(CURES, (torch.float32, torch.bfloat16)):
        part, whole = mine(1, dtype=dtype), mine(SIZE, dtype=dtype)
        xccl_rules.take_stock()
        cure.reduce_scatter_tensor(part, whole, AVG, STRICT, async_op=True).wait()
        nothing_is_pending()
        assert xccl_rules.take_stock() == (0, 2)  # a copy would be gone by now
        holds(part, MEAN)


def check_a_devices_work_follows_no_false_future():
    for cure, group in itertools.product(CURES, (STRICT, ADDRESSES_ONLY)):
        work = cure.all_reduce(tensor := mine(2, 3).t(), AVG, group, async_op=True)
        assert work.is_completed() and work.wait(timedelta(seconds=1))
        holds(work.get_future().value()[0], MEAN)
        holds(tensor, MEAN)
        holds(cure.all_reduce_coalesced([mine(2)], AVG, group, async_op=True).value()[0], MEAN)


def check_a_work_whose_peer_is_late():
    """The backend's own Work, for a SUM, shows what is right. Rank 1 joins only after the barrier."""
    for (cure, op), end in itertools.product([(dist, SUM), (PLUGIN, AVG), (dist, AVG)], ("poll", "wait")):
        if RANK == 1:
            dist.barrier()
        work = cure.all_reduce(tensor := mine(2) * SIZE, op, RUNS_AHEAD, async_op=True)
        try:
            if RANK != 1:
                assert work.wait() and not work.is_completed()
                with pytest.raises(RuntimeError, match="timed out"):
                    work.wait(timedelta(milliseconds=50))
        finally:
            if RANK != 1:
                dist.barrier()
        deadline = time.monotonic() + 20
        while end == "poll" and not work.is_completed():
            assert time.monotonic() < deadline
        assert work.wait(timedelta(seconds=20)) and work.is_completed()
        holds(tensor, MEAN * SIZE * (SIZE if op is SUM else 1))


def check_a_dropped_handle_keeps_no_tensor_alive():
    uses = (lambda work: None, lambda work: work.wait(), lambda work: work.wait(timedelta(seconds=20)))
    for cure, use, dtype in itertools.product(CURES, uses, (torch.float32, torch.float16)):
        xccl_rules.take_stock()
        part = mine(1, dtype=dtype)
        result = StorageWeakRef(part.untyped_storage())
        use(cure.reduce_scatter_tensor(part, mine(SIZE, dtype=dtype), AVG, STRICT, async_op=True))
        del part
        nothing_was_freed_early_or_kept()
        assert result.expired()


def check_a_timeout_does_not_wait_again_for_gloos_reduce_scatter():
    """That would write the sum over the mean. In both of these cases the call has waited already."""
    for cure in CURES:
        with funcol.allow_inflight_collective_as_graph_input_ctx():
            work = cure.reduce_scatter_tensor(part := mine(1), mine(SIZE), AVG, async_op=True)
            assert work.wait(timedelta(seconds=20)) and work.is_completed()
        holds(part, MEAN)
    options = dist.ReduceScatterOptions()
    options.reduceOp, options.asyncOp = AVG, False
    work = dist.group.WORLD._reduce_scatter_base(part := mine(1), mine(SIZE), options)
    assert work.wait(timedelta(seconds=20)) and work.is_completed()
    holds(part, MEAN)


def check_tensors_that_touch_or_share_one_element():
    for cure in CURES:
        whole = mine(3, 4)
        cure.all_reduce_coalesced([whole[1], whole[2], whole[0]], op=AVG, group=STRICT, async_op=True).wait()
        holds(whole, MEAN)
        for flat, step in ((mine(12), 1), (mine(12), -1)):
            overlapping = [flat[:6].reshape(2, 3), flat[5:]][::step]
            with dist._coalescing_manager(STRICT), pytest.raises(ValueError, match="overlap"):
                cure.all_reduce_coalesced(overlapping, op=AVG, group=STRICT)
            cure.all_reduce_coalesced(overlapping, op=AVG, group=STRICT, async_op=True).wait()
            holds(flat, MEAN)
        flat = mine(9)
        within = [flat[1:1], flat[6:], flat[:3], flat[3:6], flat[4:5], flat[8:], flat[:1]]
        cure.all_reduce_coalesced(within, op=AVG, group=STRICT, async_op=True).wait()
        holds(flat, MEAN)


def check_tied_weights():
    for cure in CURES:
        for group, async_op in itertools.product((STRICT, dist.group.WORLD), (False, True)):
            weight = mine(2)
            if work := cure.all_reduce_coalesced([weight.detach(), weight.detach()], AVG, group, async_op):
                work.wait()
            holds(weight, MEAN)


def check_a_transposed_input_is_sent_in_order():
    for cure in CURES:
        part, whole = mine(1, 2), mine(2, SIZE).t()
        cure.reduce_scatter_tensor(part, whole, AVG, STRICT, async_op=True).wait()
        holds(part, MEAN)


def check_in_a_block_both_cures_divide_first():
    """The guard sees the batch only when torch has closed the block, and sends it as a synchronous call."""
    with dist._coalescing_manager(STRICT):
        (PLUGIN if RANK == 0 else dist).all_reduce(tensor := mine(2), op=AVG, group=STRICT)
    holds(tensor, MEAN)


def check_the_same_memory_in_two_batches_of_a_block_is_refused():
    for cure in CURES:
        tensor = mine(2)
        with raw_block(STRICT, CPU) if cure is dist else dist._coalescing_manager(STRICT, CPU):
            cure.reduce(tensor, 0, op=AVG, group=STRICT)
            with pytest.raises(ValueError, match="overlap"):
                cure.reduce(tensor, 1, op=AVG, group=STRICT)
        holds(tensor, MEAN if RANK == 0 else RANK + 1)


def check_a_block_that_mixes_the_helpers_and_torchs_avg_is_refused():
    for first, second in (CURES, CURES[::-1]):
        with pytest.raises(ValueError, match="Cannot mix"), dist._coalescing_manager(STRICT):
            first.all_reduce(mine(2), op=AVG, group=STRICT)
            second.all_reduce(mine(2), op=AVG, group=STRICT)
        dist.distributed_c10d._world.pg_coalesce_state.clear()  # torch leaves the block open


def check_torchs_queue_on_one_group_does_not_defer_another():
    for cure in CURES:
        with dist._coalescing_manager(STRICT):
            cure.all_reduce(tensor := mine(2, dtype=torch.int64), op=AVG, group=ADDRESSES_ONLY)
            holds(tensor, MEAN)


def check_a_devices_block_defers_every_group_of_that_backend():
    for block in (dist._coalescing_manager(STRICT, CPU), raw_block(STRICT, CPU)):
        with block:
            dist.all_reduce(deferred := mine(2), AVG, ADDRESSES_ONLY)
            with raw_block(ADDRESSES_ONLY, CPU):
                dist.reduce_scatter_tensor(part := mine(1), mine(SIZE), AVG, ADDRESSES_ONLY)
            dist.all_reduce(still_deferred := mine(2), AVG, ADDRESSES_ONLY)
            dist.all_reduce(on_gloo := mine(2, dtype=torch.int64), AVG)
            holds(on_gloo, MEAN)
        holds(torch.cat([deferred, part, still_deferred]), MEAN)


def check_a_block_does_not_defer_another_thread():
    with raw_block(STRICT, CPU):
        arguments = (tensor := mine(2, dtype=torch.int64), AVG, ADDRESSES_ONLY)
        (thread := threading.Thread(target=dist.all_reduce, args=arguments)).start()
        thread.join()
        holds(tensor, MEAN)


def check_a_block_that_is_started_by_hand():
    xccl_rules.take_stock()
    for group in (STRICT, ADDRESSES_ONLY):
        for async_op in (False, True):
            for block in (raw_block(group, CPU), raw_block(group._get_backend(CPU))):
                with block:
                    dist.reduce_scatter_tensor(part := mine(1), whole := mine(SIZE), AVG, group, async_op)
                    dist.all_reduce(half := mine(2, dtype=torch.float16), AVG, group, async_op)
                holds(part, MEAN)
                holds(half, MEAN)
                holds(whole, RANK + 1)
    del part, half, whole
    nothing_was_freed_early_or_kept()
    dist.all_reduce(tensor := mine(2, dtype=torch.int64), AVG, STRICT)  # it would be refused in a block
    holds(tensor, MEAN)


def check_functional_collectives_in_a_block():
    xccl_rules.take_stock()
    with raw_block(ADDRESSES_ONLY, CPU):
        part = OPERATORS.reduce_scatter_tensor(mine(SIZE), "avg", SIZE, ADDRESSES_ONLY.group_name)
        tensor = OPERATORS.all_reduce_(mine(2), "avg", ADDRESSES_ONLY.group_name)
        for operator in (OPERATORS.all_reduce, OPERATORS.all_reduce_):
            with pytest.raises(TypeError, match="coalescing block"):
                operator(mine(2, dtype=torch.int64), "avg", ADDRESSES_ONLY.group_name)
    holds(OPERATORS.wait_tensor(part), MEAN)
    holds(OPERATORS.wait_tensor(tensor), MEAN)
    del part, tensor
    nothing_was_freed_early_or_kept()


def check_the_operators_that_inductor_writes():
    """They work in place, and must meet an eager rank's call."""
    name = STRICT.group_name
    for dtype in (torch.float16, torch.int64):
        tensor, pair, part = mine(2, dtype=dtype), [mine(2, dtype=dtype), mine(3, dtype=dtype)], mine(1, dtype=dtype)
        if RANK == 0:
            dist.all_reduce(tensor, AVG, STRICT)
            dist.all_reduce_coalesced(pair, AVG, STRICT)
        else:
            assert OPERATORS.all_reduce_(tensor, "avg", name) is tensor
            OPERATORS.all_reduce_coalesced_(pair, "avg", name)
        if RANK == 0 or not hasattr(OPERATORS, "reduce_scatter_tensor_out"):
            dist.reduce_scatter_tensor(part, mine(SIZE, dtype=dtype), AVG, STRICT)
        else:
            OPERATORS.reduce_scatter_tensor_out(mine(SIZE, dtype=dtype), "avg", SIZE, name, out=part)
        for result in (tensor, *pair, part):
            holds(OPERATORS.wait_tensor(result), MEAN)


def check_a_caller_in_c_plus_plus():
    if RELEASE >= (2, 10):  # before that the guard does not see one
        for group in (STRICT, dist.group.WORLD):
            torch.ops.xccl_rules.average(group.boxed(), tensors := [mine(2, dtype=torch.float16) for _ in range(3)])
            holds(torch.cat(tensors), MEAN)


def check_a_functional_reduce():
    if hasattr(funcol, "reduce"):
        holds(funcol.reduce(tensor := mine(2), 2, "avg", STRICT) + 0, MEAN if RANK == 2 else 0)
        holds(tensor, RANK + 1)


def check_the_copies_of_a_block_live_as_long_as_its_manager():
    for cure, device in itertools.product(CURES, (None, CPU)):
        xccl_rules.take_stock()
        with dist._coalescing_manager(ADDRESSES_ONLY, device, async_ops=True) as manager:
            cure.reduce_scatter_tensor(part := mine(1), mine(SIZE), op=AVG, group=ADDRESSES_ONLY)
        nothing_is_pending()
        manager.wait()
        holds(part, MEAN)
        del manager, part
        nothing_was_freed_early_or_kept()


def check_the_copy_in_a_compiled_graph_lives_until_the_wait():
    def plain(part, whole):
        plugin.safe_reduce_scatter_tensor(part, whole, AVG, ADDRESSES_ONLY)

    def functional(part, whole):
        part.copy_(plugin.with_safe_avg(funcol.reduce_scatter_tensor)(whole, "avg", 0, ADDRESSES_ONLY))

    for call, compiler in itertools.product((plain, functional), ("eager", "aot_eager")):
        torch._dynamo.reset()
        part, whole = mine(1, dtype=torch.float16), mine(SIZE, dtype=torch.float16)
        torch.compile(call, backend=compiler, fullgraph=True)(part, whole)
        holds(part, MEAN)
    torch._dynamo.reset()


def check_fsdp2s_last_gradient_is_freed():
    model = fully_shard(torch.nn.Linear(2, SIZE, bias=False), mesh=dist.DeviceMesh.from_group(STRICT, "cpu"))
    model(mine(2)).sum().backward()
    holds(model.weight.grad.to_local(), MEAN)
    shard = StorageWeakRef(model.weight.grad.to_local().untyped_storage())
    model.zero_grad()
    gc.collect()
    assert shard.expired()


def check_a_destroyed_group_closes_its_connections():
    group = dist.new_group(timeout=timedelta(seconds=40))
    dist.reduce(mine(2), 1, AVG, group, async_op=True).wait()
    if RANK == 0:
        reference = weakref.ref(group)
        dist.destroy_process_group(group)
        del group
        gc.collect()
        assert reference() is None
    else:
        start = time.monotonic()
        with pytest.raises(RuntimeError):
            dist.recv(mine(1), 0, group)
        assert time.monotonic() - start < 30, "it waited out the timeout"
    dist.barrier()


def check_a_write_to_a_view_reaches_its_base_on_xla():
    """XLA's tensors are functional ones, whose views are values of their own. Its backend replaces such a value."""

    def sums_as_xla_does(tensor, **_):
        torch._functionalize_replace(tensor, torch._from_functional_tensor(tensor) * SIZE)

    base = torch._to_functional_tensor(torch.full((4,), 6.0))
    with mock.patch.object(dist, "all_reduce", sums_as_xla_does):
        plugin.all_reduce_avg(base[:1], STRICT, async_op=True)
        with dist._coalescing_manager(STRICT):
            plugin.all_reduce_avg(base[1:2], STRICT)
    torch._sync(base)
    assert torch._from_functional_tensor(base).tolist() == [6.0] * 4
