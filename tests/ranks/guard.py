"""The guard. Every call here is torch's own, with AVG, and rank r holds r + 1. The checks run in this order."""

import contextlib
import io
import os
import random
import sys
import threading
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor

from avgfix import guard, plugin
from avgfix.runtime import server
from tests.support.tensors import AVG, MEAN, RANK, RELEASE, SIZE, TOTAL, gloo_by_hand, holds, mine

WORLD, MESH, BACKEND = dist.group.WORLD, dist.init_device_mesh("cpu", (SIZE,)), dist.get_backend()
ORIGINALS = dict(vars(dist))


@contextlib.contextmanager
def scopes(*backends, **options):
    """Stand for a process in which only this was installed."""
    with mock.patch.object(server, "_requests", []):
        guard.install(*backends, **options)
        yield


def reaches_the_backend():
    outputs = [torch.zeros(1), torch.zeros(3)]  # torch 2.8's gloo only sums, so there one division is right by chance
    try:
        for output in outputs:
            dist.reduce_scatter_tensor(output, mine(SIZE * len(output)), AVG)
    except RuntimeError as error:
        assert "refuses" in str(error)
        return True
    return set(torch.cat(outputs).tolist()) != {MEAN}


def check_the_backend_is_faulty_until_the_guard_is_in():
    assert reaches_the_backend()
    guard.install()
    guard.install()
    assert not reaches_the_backend()
    assert all(vars(dist)[name] is original for name, original in ORIGINALS.items())


def check_scope_and_mode():
    for backends, mode, is_guarded in [
        (["xccl"], "auto", False),
        (["xccl", BACKEND.upper()], "auto", True),
        (["xccl"], "emulate", True),
        ([BACKEND], "native", False),
        ([], "native", False),
    ]:
        with scopes(*backends), mock.patch.dict(os.environ, AVGFIX_MODE=mode):
            assert reaches_the_backend() != is_guarded, (backends, mode)


def check_nccl_is_guarded_only_by_name():
    """No NCCL runs here, so torch's table says that it does, also of the gloo behind a simulated backend."""
    with mock.patch.object(dist, "get_backend_config", lambda group: "cpu:nccl"):
        assert reaches_the_backend()
        with scopes("nccl"):
            assert not reaches_the_backend()


def check_amds_nccl_is_guarded_by_default():
    with mock.patch.object(dist, "get_backend_config", lambda group: "cpu:nccl"):
        with mock.patch.object(torch.version, "hip", "7.0.0"):
            assert not reaches_the_backend()
        assert reaches_the_backend()


def check_a_torchcomms_mesh_is_guarded_under_any_name():
    with mock.patch.object(dist, "get_backend_config", lambda group: "cpu:torchcomm"), scopes("xccl"):
        assert not reaches_the_backend()


def check_a_factor_is_never_dropped_in_silence():
    if BACKEND == "gloo":
        with pytest.raises(RuntimeError, match="PREMUL_SUM"):
            dist.reduce_scatter_tensor(mine(1), mine(SIZE), dist._make_nccl_premul_sum(0.5))


def check_strict():
    with scopes(strict=True):
        guard.install()  # a later, lenient call does not weaken it
        for call in (lambda x: dist.all_reduce(x, AVG), lambda x: funcol.all_reduce(x, "avg", WORLD)):
            with pytest.raises(RuntimeError, match=rf"avgfix: {__file__}:{call.__code__.co_firstlineno}: AVG"):
                call(tensor := mine(2))
            holds(tensor, RANK + 1)
        plugin.all_reduce_avg(tensor)
        holds(tensor, MEAN)
        funcol.all_reduce(torch.ones(2, device="meta"), "avg", WORLD)  # this reaches no backend


def check_one_line_for_each_calling_line():
    with contextlib.redirect_stderr(io.StringIO()) as said, scopes(BACKEND, "xcll", "nccl"):
        for _ in range(3):
            dist.all_reduce(mine(2), AVG)
            dist.all_reduce(mine(2))
    typo, line = said.getvalue().splitlines()
    assert "'xcll', but torch knows no such backend" in typo
    assert line.startswith(f"avgfix: {__file__}:") and "avgfix apply" in line


def check_quiet():
    with contextlib.redirect_stderr(io.StringIO()) as said, scopes(BACKEND, "xcll", quiet=True):
        dist.all_reduce(tensor := mine(2), AVG)
        holds(tensor, MEAN)
        assert not said.getvalue()
        guard.install()  # whoever asks for the lines gets them
        dist.all_reduce(tensor, AVG)
    assert len(said.getvalue().splitlines()) == 1


@contextlib.contextmanager
def listening():
    """Collect what a listener hears. The module's name and `watch` are the same in every release."""
    heard = []
    with mock.patch.object(server, "_listeners", []):
        sys.modules["_avgfix_guard"].watch(lambda *event: heard.append(event))
        yield heard


def sender_in(path, module="job"):
    """Return a function that sends AVG, and seems to stand in line 1 of this file."""
    return eval(compile("lambda: dist.all_reduce(mine(2), AVG)", path, "eval"), {**globals(), "__name__": module})


def check_each_message_names_the_way_and_the_cure():
    model = fully_shard(torch.nn.Linear(2, SIZE, bias=False), mesh=MESH)
    sharded = distribute_tensor(torch.arange(2.0 * SIZE), MESH, [Shard(0)])
    copy_of_the_plugin = sender_in("/verl/_avgfix.py")
    for call, way, cure in [
        (lambda: dist.reduce(mine(2), 0, AVG), "reduce", "To rewrite it, run `avgfix apply`"),
        (lambda: funcol.all_reduce(mine(2), "avg", WORLD), "all_reduce (via functional collective)", "To rewrite it"),
        (lambda: model(mine(2)).sum().backward(), "reduce_scatter_tensor (via FSDP2)", "`avgfix apply` rewrites"),
        (lambda: sharded.mean().full_tensor(), "all_reduce (via DTensor)", "To rewrite it, take a sum"),
        (lambda: copy_of_the_plugin(), "all_reduce (via avgfix plugin)", "To avoid it, set AVGFIX_MODE=emulate"),
    ]:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            call()
        place = f"{__file__}:{call.__code__.co_firstlineno}"
        assert said.getvalue().startswith(f"avgfix: {place}: AVG in {way} is sent as SUM and a division. {cure}")


def check_whose_line_an_avg_is():
    standard = os.path.dirname(os.__file__)
    for path, module, expected in [
        ("job.py", "job", os.path.abspath("job.py")),
        ("<string>", "job", "<string>"),
        (f"{standard}/site-packages/job.py", "job", f"{standard}/site-packages/job.py"),
        (f"{standard}/contextlib.py", "contextlib", __file__),
        ("<frozen runpy>", "runpy", __file__),
        ("<eval_with_key>.1", "graph", __file__),
        ("/tmp/torchinductor_me/a.py", "graph", __file__),
        (f"{torch.__path__[0]}/new.py", "renamed", __file__),
        ("<string>", "torch.generated", __file__),
        ("/lib/typing_extensions.py", "typing_extensions", __file__),
        ("/acme/avgfix/plugin.py", "acme.avgfix.plugin", __file__),
    ]:
        with listening() as heard:
            sender_in(path, module)()
        assert [(event[0], event[3]) for event in heard] == [(True, expected)], path


def check_an_avg_on_autograds_own_thread_is_of_the_line_that_waits():
    thread = threading.Thread(target=dist.all_reduce, args=(mine(2), AVG))
    leaf = torch.ones((), requires_grad=True)
    leaf.register_hook(waiting := lambda _: thread.start() or thread.join())
    with listening() as heard:
        leaf.backward()
    assert [event[3:] for event in heard] == [(__file__, waiting.__code__.co_firstlineno)]


def check_an_avg_that_is_only_watched_counts_once():
    with listening() as heard, mock.patch.object(server, "_requests", []), mock.patch.dict(os.environ, AVGFIX_MODE="?"):
        for _ in range(2):
            with contextlib.suppress(RuntimeError):  # the backend's refusal
                funcol.all_reduce(mine(2), "avg", WORLD).wait()
    assert [event[:2] for event in heard] == [(False, "all_reduce")] * 2


def check_a_reduce_on_a_group_that_starts_at_rank_1():
    group = dist.new_group([1, 2])
    for async_op in (False, True) if RANK else ():
        if work := dist.reduce(tensor := mine(2), 2, AVG, group, async_op):
            work.wait()
        holds(tensor, 2.5 if RANK == 2 else 2)


def check_autograd_sees_nothing():
    leaf = torch.nn.Parameter(mine(2))
    dist.all_reduce(loss := leaf * 1, AVG)
    holds(loss, MEAN)
    holds(torch.autograd.grad(loss.sum(), leaf)[0], 1)
    with torch.inference_mode():
        dist.all_reduce(tensor := mine(2), AVG)
    holds(tensor, MEAN)


def check_the_methods_of_groups_and_backends():
    options = dist.AllreduceOptions()
    options.reduceOp, options.timeout = AVG, timedelta(seconds=50)
    waiting = dist.AllreduceOptions()
    waiting.reduceOp, waiting.asyncOp = AVG, False
    for group in (WORLD, WORLD._get_backend(torch.device("cpu")), *gloo_by_hand("methods")):
        for how in (options, options, AVG):  # the options are used twice, so they must not be changed
            group.allreduce([tensor := mine(2)], how).wait()
            holds(tensor, MEAN)
        group.allreduce(tensor=(tensor := mine(2)), op=AVG).wait()
        holds(tensor, MEAN)
        group.reduce(first := mine(2), 2, AVG).wait()
        group.reduce(second := mine(2), root=2, op=AVG).wait()
        holds(torch.cat([first, second]), MEAN if RANK == 2 else RANK + 1)
        for how in (AVG, waiting):
            group.allreduce([tensor := mine(2, dtype=torch.int64)], how).wait()
            holds(tensor, MEAN)
        group.reduce_scatter(output := torch.zeros(2), [mine(2)] * SIZE, AVG).wait()
        holds(output, MEAN)
    WORLD.reduce_scatter(input=[mine(2)] * SIZE, output=output.zero_(), op=AVG).wait()
    holds(output, MEAN)


def check_a_group_whose_class_comes_after_the_guard():
    class Late(dist.ProcessGroup):
        pass

    Late.allreduce = lambda self, tensors, op: WORLD.allreduce(tensors, dist.ReduceOp.SUM if op != AVG else 1 / 0)
    Late.getBackendName = lambda self: "late"
    Late(RANK, SIZE).allreduce([tensor := mine(2)], AVG).wait()
    holds(tensor, MEAN)
    wrapper = Late.allreduce
    assert Late(RANK, SIZE).allreduce.__func__ is wrapper  # a second group adds no second wrapper


def check_from_torch_2_10_on_it_stands_in_the_dispatcher():
    """There it also meets callers in C++."""
    assert hasattr(dist.ProcessGroup.allreduce, "__wrapped__") == (RELEASE < (2, 10))


def check_async_without_wait():
    work = dist.all_reduce(mine(2), AVG, async_op=True)
    holds(work.get_future().then(lambda future: future.value()[0].clone()).wait(), MEAN)


def check_a_synchronous_call_on_the_group_returns_a_work_with_the_mean():
    options = dist.AllreduceOptions()
    options.reduceOp, options.asyncOp = AVG, False
    works = [WORLD.allreduce([mine(2) * scale], options) for scale in (1, 2)]
    for scale, work in enumerate(works, start=1):
        holds(work.get_future().wait()[0], scale * MEAN)


def check_functional_collectives():
    operators, name = torch.ops._c10d_functional, WORLD.group_name
    for dtype in (torch.float32, torch.int64):
        given, mean = mine(SIZE, dtype=dtype), MEAN if dtype.is_floating_point else int(MEAN)
        for result in (
            funcol.all_reduce(given, "avg", MESH),
            funcol.reduce_scatter_tensor(given, "avg", 0, WORLD),
            *funcol.all_reduce_coalesced([given, given], "avg", WORLD),
            *funcol.reduce_scatter_tensor_coalesced([given], "avg", [0], WORLD),
            operators.wait_tensor(operators.all_reduce_(given.clone(), "avg", name)),
        ):
            holds(result + 0, mean)
        holds(given, RANK + 1)


def check_dtensor():
    sharded = distribute_tensor(torch.arange(2.0 * SIZE), MESH, [Shard(0)])
    holds(sharded.mean().full_tensor(), SIZE - 0.5)
    partial = DTensor.from_local(mine(SIZE), MESH, [Partial("avg")])
    holds(partial.redistribute(MESH, [Shard(0)]).to_local(), MEAN)


def check_fsdp2_and_hsdp():
    for mesh in (MESH, dist.init_device_mesh("cpu", (SIZE, 1), mesh_dim_names=("replicate", "shard"))):
        model = fully_shard(torch.nn.Linear(2, SIZE, bias=False), mesh=mesh)
        model(mine(2)).sum().backward()
        holds(model.weight.grad.to_local(), MEAN)


def check_another_thread():
    (thread := threading.Thread(target=dist.all_reduce, args=(tensor := mine(2), AVG))).start()
    thread.join()
    holds(tensor, MEAN)


def check_compiled_code():
    def step(tensor):
        dist.all_reduce(doubled := tensor * 2, AVG)
        return doubled + funcol.all_reduce(tensor, "avg", WORLD)

    def with_a_graph_break(tensor):
        dist.all_reduce(doubled := tensor * 2, AVG, async_op=True).wait()
        return doubled + MEAN

    for compiler in ("eager", "aot_eager", "inductor")[: 3 if BACKEND == "gloo" else 2]:  # Inductor takes long
        holds(torch.compile(step, fullgraph=True, backend=compiler)(mine(2)), 3 * MEAN)
    graphs = []
    compiled = torch.compile(with_a_graph_break, backend=lambda graph, _: graphs.append(graph.code) or graph)
    holds(compiled(mine(2)), 3 * MEAN)
    assert graphs and not any("div" in code for code in graphs), "the guard's own code was compiled"


def check_thousands_of_mixed_collectives_do_not_deadlock():
    def finish(work, tensor, expected):
        assert not work or work.wait()
        assert (tensor - expected).abs().max() < 1e-5

    chance, pending = random.Random(0), []
    groups = [(WORLD, MEAN, TOTAL), (dist.new_group(list(range(SIZE))), MEAN, TOTAL)]
    for _ in range(3000):
        (group, mean, total), async_op = chance.choice(groups), chance.random() < 0.5
        op, expected = chance.choice([(AVG, mean), (dist.ReduceOp.SUM, total)])
        tensor, kind, work = mine(chance.choice([1, 4, 300])), chance.randrange(5), None
        if kind == 0:
            work = dist.all_reduce(tensor, op, group, async_op)
        elif kind == 1:
            work = dist.reduce_scatter_tensor(tensor, tensor.repeat(SIZE), op, group, async_op)
        elif kind == 2:
            tensor = funcol.all_reduce(tensor, op.name, group)
        elif kind == 3:
            work = dist.all_reduce_coalesced([tensor, mine(2)], op, group, async_op)
        else:
            work, expected = dist.broadcast(tensor, 0, group, async_op), 1
        pending.append((work, tensor, expected))
        while len(pending) > chance.randrange(6):
            finish(*pending.pop(0))
    for item in pending:
        finish(*item)
