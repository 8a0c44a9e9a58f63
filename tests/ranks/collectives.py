"""The plugin's collectives. Rank r holds r + 1, and the backend may refuse AVG."""

import contextlib
import inspect
import itertools
import os
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.testing import assert_close

from avgfix import plugin
from avgfix.analysis.torch_api.names import FUNCTIONAL
from avgfix.plugin import all_reduce_avg
from tests.support.tensors import AVG, FLOATS, MEAN, RANK, RELEASE, SIZE, TOTAL, gloo_by_hand, holds, mine

SCATTERS = (
    plugin.safe_reduce_scatter_tensor,
    plugin.safe_reduce_scatter_single,
    lambda output, whole, *args, **kwargs: plugin.safe_reduce_scatter(output, list(whole.chunk(SIZE)), *args, **kwargs),
)


@contextlib.contextmanager
def ops_sent():
    """Record the ops that reach `dist.all_reduce`, without sending them."""
    sent = []
    with mock.patch.object(dist, "all_reduce", lambda tensor, op, group, async_op: sent.append(op)):
        yield sent


def check_views():
    grid = torch.arange(6.0).reshape(2, 3)
    all_reduce_avg(transposed := (grid * (RANK + 1)).t())
    assert_close(transposed, grid.t() * MEAN)
    all_reduce_avg(transposed := (grid * (RANK + 1)).t(), async_op=True).wait()
    assert_close(transposed, grid.t() * MEAN)
    all_reduce_avg((whole := mine(6))[::2])
    assert whole.tolist() == [MEAN, RANK + 1] * 3
    all_reduce_avg((whole := mine(6))[::2], async_op=True).wait()
    assert whole.tolist() == [MEAN, RANK + 1] * 3


def check_both_spellings_of_avg():
    for op in (AVG, dist.ReduceOp(AVG)):
        plugin.safe_all_reduce(tensor := mine(2), op)
        holds(tensor, MEAN)


def check_other_ops_pass_through():
    plugin.safe_all_reduce(tensor := mine(2))
    holds(tensor, TOTAL)
    plugin.safe_all_reduce(tensor := mine(2), op=dist.ReduceOp.MAX, async_op=True).wait()
    holds(tensor, SIZE)
    others = [dist._make_nccl_premul_sum(0.5), dist.ReduceOp(dist.ReduceOp.MIN), 1]
    with ops_sent() as sent:
        for op in others:
            plugin.safe_all_reduce(tensor, op)
    assert all(one is other for one, other in zip(sent, others, strict=True))
    holds(tensor, SIZE)


def check_fp16_extremes():
    extremes = torch.tensor([60000, 6e-8], dtype=torch.float16)
    all_reduce_avg(tensor := extremes.clone())
    assert torch.equal(tensor, extremes)
    for scatter in SCATTERS:
        scatter(tensor.zero_(), extremes.repeat(SIZE), AVG)
        assert torch.equal(tensor, extremes)
    all_reduce_avg(tensor, async_op=True).wait()
    assert torch.equal(tensor, extremes)


def check_integers():
    all_reduce_avg(tensor := torch.tensor([RANK + 1, -RANK - 1, 2**60 + 1]))
    assert tensor.tolist() == [int(MEAN), -int(MEAN), 2**60 + 1]
    all_reduce_avg(tensor := torch.tensor([-4 if RANK == 0 else 0]))
    assert tensor.item() == -(4 // SIZE)  # towards zero
    for dtype, value in ((torch.uint8, 200), (torch.int16, 30000), (torch.int8, 127)):
        all_reduce_avg(tensor := torch.tensor([value], dtype=dtype))
        assert tensor.item() == value
    all_reduce_avg(tensor, async_op=True).wait()
    with pytest.raises(TypeError, match="coalescing block"), dist._coalescing_manager():
        all_reduce_avg(tensor)
    dist.distributed_c10d._world.pg_coalesce_state.clear()  # torch leaves the block open
    with pytest.raises(TypeError, match="bool"):
        all_reduce_avg(torch.ones(1, dtype=torch.bool))
    assert tensor.item() == 127


def check_autograd_sees_nothing():
    for dtype, async_op in itertools.product((torch.float32, torch.float16), (False, True)):
        leaf = torch.nn.Parameter(mine(2, dtype=dtype))
        inner = leaf * 1
        saves_inner = inner * inner
        with torch.inference_mode():
            inference = mine(2, dtype=dtype)
        for tensor in (leaf, inner, inference):
            if work := all_reduce_avg(tensor, async_op=async_op):
                work.wait()
            assert_close(tensor.detach().clone(), torch.full((2,), MEAN, dtype=dtype))
        holds(torch.autograd.grad(inner.sum(), leaf, retain_graph=True)[0], 1)
        saves_inner.sum().backward()
        assert leaf._version == inner._version == 0


def check_async_without_wait():
    work = all_reduce_avg(tensor := mine(2), async_op=True)
    assert isinstance(work, dist.Work)
    holds(work.get_future().then(lambda future: future.value()[0].clone()).wait(), MEAN)
    work = all_reduce_avg(tensor := mine(2), async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    holds(tensor, MEAN)


def check_reduce():
    for async_op, where in itertools.product((False, True), ({"dst": 1}, {"group_dst": 1})):
        if work := plugin.safe_reduce(tensor := mine(2), op=AVG, async_op=async_op, **where):
            work.wait()
        holds(tensor, MEAN if RANK == 1 else RANK + 1)
    group = dist.new_group([SIZE - 2, SIZE - 1])
    if RANK >= SIZE - 2:
        plugin.safe_reduce(tensor := mine(2), None, AVG, group, False, 1)
        holds(tensor, SIZE - 0.5 if RANK == SIZE - 1 else RANK + 1)


def check_coalesced():
    for dtype, async_op in itertools.product(FLOATS, (False, True)):
        first, second = mine(2, dtype=dtype), mine(3, dtype=dtype)
        if future := plugin.safe_all_reduce_coalesced([first, second, first], AVG, async_op=async_op):
            future.wait()
        holds(torch.cat([first, second]), MEAN)
    plugin.safe_all_reduce_coalesced(tensor := mine(2), AVG)
    holds(tensor, MEAN)
    with mock.patch.object(dist, "all_reduce_coalesced") as collective:
        plugin.safe_all_reduce_coalesced([tensor, tensor], AVG)
    assert len(collective.call_args.args[0]) == 1  # the length of a batch decides gloo's last digits


def check_under_a_monkeypatch():
    original, calls = dist.all_reduce, []

    def patched(tensor, op=dist.ReduceOp.SUM, group=None, async_op=False):
        calls.append(op)
        original(tensor, dist.ReduceOp.SUM, group)
        if op == AVG:
            tensor.div_(SIZE)

    for mode in ("auto", "native"):
        with mock.patch.object(dist, "all_reduce", patched), mock.patch.dict(os.environ, AVGFIX_MODE=mode):
            all_reduce_avg(tensor := mine(2))
        holds(tensor, MEAN)
    assert calls == [dist.ReduceOp.SUM, AVG]


def check_the_choice_follows_the_tensors_device():
    """No NCCL runs here, so the group's entry in torch's own table says that it does."""
    table, alone = (
        dist.distributed_c10d._world.pg_backend_config,
        dist.new_group([RANK], use_local_synchronization=True),
    )
    for config, mode, group, expected in [
        ("cpu:nccl,xpu:xccl", "auto", None, AVG),
        ("nccl", "auto", None, AVG),
        ("cpu:nccl2", "auto", None, AVG),
        ("cpu:nccl-lazy", "auto", None, AVG),
        ("cpu:gloo,cuda:nccl", "auto", None, dist.ReduceOp.SUM),
        ("cpu:nccl", "emulate", None, dist.ReduceOp.SUM),
        ("cpu:gloo", "native", None, AVG),
        ("cpu:nccl", "auto", alone, dist.ReduceOp.SUM),
    ]:
        entry = {group or dist.group.WORLD: config}
        with mock.patch.dict(table, entry), mock.patch.dict(os.environ, AVGFIX_MODE=mode), ops_sent() as sent:
            all_reduce_avg(tensor := mine(2), group)
        assert sent == [expected], (config, mode)
        holds(tensor, (RANK + 1) / (1 if expected == AVG or group else SIZE))


def check_amds_nccl_gets_sum():
    table = dist.distributed_c10d._world.pg_backend_config
    with mock.patch.dict(table, {dist.group.WORLD: "cpu:nccl"}), mock.patch.object(torch.version, "hip", "7.0.0"):
        for mode, expected in [("auto", dist.ReduceOp.SUM), ("native", AVG)]:
            with mock.patch.dict(os.environ, AVGFIX_MODE=mode), ops_sent() as sent:
                all_reduce_avg(mine(2))
            assert sent == [expected]


def check_keywords_are_passed_on():
    calls = {
        "all_reduce": lambda op, **extra: plugin.safe_all_reduce(mine(2), op, **extra),
        "all_reduce_coalesced": lambda op, **extra: plugin.safe_all_reduce_coalesced([mine(2)], op, **extra),
        "reduce": lambda op, **extra: plugin.safe_reduce(mine(2), 0, op, **extra),
        "reduce_scatter": lambda op, **extra: SCATTERS[2](mine(1), mine(SIZE), op, **extra),
        "reduce_scatter_tensor": lambda op, **extra: SCATTERS[0](mine(1), mine(SIZE), op, **extra),
    }
    for (name, call), op, async_op in itertools.product(calls.items(), (AVG, dist.ReduceOp.MAX), (False, True)):
        with mock.patch.object(dist, name) as collective:
            call(op, async_op=async_op, later="kept")
        assert collective.call_args.kwargs["later"] == "kept"
    if "config" in inspect.signature(dist.all_reduce).parameters:
        all_reduce_avg(tensor := mine(2), config=None)
        holds(tensor, MEAN)


def check_functional_collectives():
    mesh = dist.init_device_mesh("cpu", (SIZE,))
    all_reduce = plugin.with_safe_avg(funcol.all_reduce)
    for group, op in itertools.product(
        (dist.group.WORLD, mesh, (mesh, 0), dist.group.WORLD.group_name), ("avg", "AVG")
    ):
        result = all_reduce(tensor := mine(2), op, group)
        assert isinstance(result, funcol.AsyncCollectiveTensor) and not result.completed
        holds(result + 0, MEAN)
        holds(tensor, RANK + 1)
    holds(all_reduce(mine(2), group=mesh, reduceOp="max") + 0, SIZE)
    assert all_reduce(torch.tensor([127, RANK + 1], dtype=torch.int8), "avg", mesh).tolist() == [127, int(MEAN)]
    for name in sorted(FUNCTIONAL.keys() & vars(funcol).keys()):
        if name.endswith("autograd") and RELEASE < (2, 10):
            continue  # there it needs a group that is written in C++
        is_list, is_scatter = name.endswith("coalesced"), "scatter" in name
        middle = (0, "avg") if name == "reduce" else ("avg", [0] if is_list else 0)[: 1 + is_scatter]
        result = plugin.with_safe_avg(getattr(funcol, name))([mine(SIZE)] if is_list else mine(SIZE), *middle, mesh)
        result = (result[0] if is_list else result) + 0
        if name != "reduce" or RANK == 0:
            holds(result, MEAN)
    table, sent = dist.distributed_c10d._world.pg_backend_config, mock.Mock(return_value=tensor)
    plugin.with_safe_avg(sent)(tensor, "avg", group=mesh)
    assert sent.call_args.args[1:] == ("sum",) and sent.call_args.kwargs == {"group": mesh}
    sent.reset_mock()
    with mock.patch.dict(table, {dist.group.WORLD: "cpu:nccl"}):
        plugin.with_safe_avg(sent)(tensor, "avg", dist.group.WORLD)
    sent.assert_called_once_with(tensor, "avg", dist.group.WORLD)


def check_functional_collectives_under_autograd_and_the_compiler():
    mesh = dist.init_device_mesh("cpu", (SIZE,))

    def step(tensor, group):
        return plugin.with_safe_avg(funcol.all_reduce)(tensor, "avg", group) * (RANK + 1)

    for function, group in itertools.product(
        (step, torch.compile(step, fullgraph=True, backend="aot_eager")), (dist.group.WORLD, mesh)
    ):
        is_differentiable = hasattr(funcol, "all_reduce_backward")
        result = function(leaf := mine(2).requires_grad_(is_differentiable), group)
        holds(result, MEAN * (RANK + 1))
        if is_differentiable:
            result.sum().backward()
            holds(leaf.grad, MEAN)


def check_a_bad_mode():
    with mock.patch.dict(os.environ, AVGFIX_MODE="sum"), pytest.raises(ValueError, match="AVGFIX_MODE is 'sum'"):
        all_reduce_avg(mine(2))


def check_torch_compile():
    @torch.compile(fullgraph=True, backend="aot_eager")
    def step(tensor):
        all_reduce_avg(doubled := tensor * 2)
        all_reduce_avg(tensor, dist.group.WORLD)
        return doubled + 1

    for dtype in (torch.float32, torch.float16):
        holds(step(tensor := mine(2, dtype=dtype)), 2 * MEAN + 1)
        holds(tensor, MEAN)
    either = torch.compile(lambda tensor, op: plugin.safe_all_reduce(tensor, op), fullgraph=True, backend="aot_eager")
    for op, expected in [(AVG, MEAN), (dist.ReduceOp.MAX, SIZE), (AVG, MEAN)]:
        if RELEASE < (2, 9):
            torch._dynamo.reset()  # there a graph keeps its first op, with torch's own all_reduce too
        either(tensor := mine(2), op)
        holds(tensor, expected)


def check_a_compiled_call_on_one_float64():
    """The compiler takes such a tensor for a number. Each of these calls breaks the graph before the division."""

    def in_a_block(tensor):
        with dist._coalescing_manager():
            all_reduce_avg(tensor)

    results = []
    for call in (
        in_a_block,
        lambda tensor: plugin.safe_all_reduce_coalesced([tensor], AVG),
        lambda tensor: plugin.safe_reduce(tensor, 0, AVG),
    ):
        torch._dynamo.reset()
        torch.compile(call, backend="aot_eager")(tensor := mine(dtype=torch.float64))
        results.append(tensor.item())
    assert RANK != 0 or results == pytest.approx([MEAN] * 3)


def check_compiled_gradients_are_eager_ones():
    def step(weight):
        all_reduce_avg(loss := (weight * (RANK + 1)).sum())
        plugin.safe_reduce_scatter_tensor(part := weight * 1, weight.repeat(SIZE), AVG)
        return loss + part.sum()

    for dtype, compiler in itertools.product((torch.float32, torch.float16), ("eager", "aot_eager")):
        weight = torch.ones(2, dtype=dtype, requires_grad=True)
        (loss := torch.compile(step, fullgraph=True, backend=compiler)(weight)).backward()
        holds(loss, 2 * MEAN + 2)
        holds(weight.grad, RANK + 2)


def check_export():
    class Model(torch.nn.Module):
        def forward(self, tensor):
            all_reduce_avg(doubled := tensor * 2)
            return doubled + 1

    for strict in (False, True):
        holds(torch.export.export(Model(), (mine(2),), strict=strict).module()(mine(2)), 2 * MEAN + 1)


def check_groups_outside_torchs_table():
    for group in gloo_by_hand("outside"):
        all_reduce_avg(tensor := mine(2), group)
        holds(tensor, MEAN)
        plugin.safe_reduce(tensor := mine(2), op=AVG, group=group, group_dst=1)
        holds(tensor, MEAN if RANK == 1 else RANK + 1)
        with mock.patch.object(plugin, "_is_nccl", lambda name: name == "gloo"), ops_sent() as sent:
            all_reduce_avg(tensor, group)
        assert sent == [AVG]


def check_a_sparse_tensor():
    if dist.get_backend() == "gloo":
        all_reduce_avg(tensor := torch.sparse_coo_tensor([[RANK]], [float(SIZE)], (SIZE,)))
        holds(tensor.to_dense(), 1)
