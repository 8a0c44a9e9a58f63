"""Averages on devices for which torch can record no events, through a group that is written in Python, as XLA's is."""

import types
from unittest import mock

import torch
import torch._lazy.ts_backend
import torch.distributed as dist
from torch._subclasses import FakeTensorMode

from avgfix import guard, plugin
from tests.support.tensors import AVG

torch._lazy.ts_backend.init()
guard.install(quiet=True)


class Unfunctional(torch.Tensor):
    """As an XLA tensor under XLA_DISABLE_FUNCTIONALIZATION=1: not functional, and its storage names the device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls):
        return torch.Tensor._make_wrapper_subclass(cls, (2,), device="lazy:0")

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return args[0] if function._schema.is_mutable else cls()


class LikeXla(dist.ProcessGroup):
    def __init__(self):
        super().__init__(0, 2)
        self.ops = []

    def getBackendName(self):
        return "likexla"

    def allreduce(self, tensors, options):
        self.ops.append(options.reduceOp)
        future = torch.futures.Future()
        future.set_result(tensors)
        return torch._C._distributed_c10d._create_work_from_future(future)


def tensors_without_events():
    yield Unfunctional()
    yield torch.ones(2, device="meta")
    with FakeTensorMode():
        yield torch.empty(2, device="cuda:0")
        yield torch.empty(2, device="xpu:0")


def assert_that_it_ends_with(work, tensor):
    assert work.wait() and work.get_future().then(lambda done: done.value()).wait()[0] is tensor


def check_an_asynchronous_average():
    for tensor in tensors_without_events():
        group = LikeXla()
        for all_reduce in (plugin.safe_all_reduce, dist.all_reduce):
            assert_that_it_ends_with(all_reduce(tensor, AVG, group, async_op=True), tensor)
        assert group.ops == [dist.ReduceOp.SUM] * 2


def check_a_synchronous_average():
    options = dist.AllreduceOptions()
    options.reduceOp, options.asyncOp = AVG, False
    for tensor in tensors_without_events():
        group = LikeXla()
        plugin.all_reduce_avg(tensor, group)
        dist.all_reduce(tensor, AVG, group)
        assert_that_it_ends_with(group.allreduce([tensor], options), tensor)
        assert group.ops == [dist.ReduceOp.SUM] * 3


def check_the_future_names_a_device_that_has_events():
    """There is no such device here, so a meta tensor takes its name, and torch's future is only watched."""
    named = {"cuda": True, "xpu": True, "npu": True, "mlu": True, "musa": True, "xla": False, "hpu": False}
    for name, has_events in named.items():

        class OnThatDevice(torch.Tensor):
            device = types.SimpleNamespace(type=name)
            is_cuda = name == "cuda"

        tensor = torch.ones(2, device="meta").as_subclass(OnThatDevice)
        with mock.patch.object(torch.futures, "Future") as future:
            plugin._finished_future([tensor])
        future.assert_called_once_with(devices=[tensor.device] if has_events else [])


def check_a_wait_goes_through_the_future():
    """On a device, that is what makes the waiting stream follow the division."""
    with mock.patch.object(plugin, "_finished_future") as future:
        work = plugin.safe_all_reduce(torch.ones(2, device="meta"), AVG, LikeXla(), async_op=True)
    future.return_value.wait.assert_not_called()
    assert work.wait()
    future.return_value.wait.assert_called_once_with()
