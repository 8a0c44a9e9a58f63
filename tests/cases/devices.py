"""Averages under tests of the device."""

import torch
import torch.distributed as dist

from avgfix.plugin import all_reduce_avg, safe_all_reduce
from device import get_device_name, is_cuda_available, is_npu_available


def skipped(x, op=dist.ReduceOp.AVG):
    if is_cuda_available:
        dist.all_reduce(x, op)  # expect: AVG002 AVG005
    if is_npu_available:
        dist.all_reduce(x)
    elif x.is_cuda and x.numel():
        with torch.no_grad():
            all_reduce_avg(x)  # expect: AVG005
    if get_device_name() in ("cuda", "npu"):
        safe_all_reduce(x, op)  # expect: AVG005
    else:
        pass
    if dist.get_backend() == dist.Backend.NCCL or torch.xpu.is_available():
        dist.reduce(x, 0, dist.ReduceOp.AVG)  # expect: AVG003 AVG005


def has_an_else(x):
    if is_cuda_available:
        all_reduce_avg(x)
    elif is_npu_available:
        dist.all_reduce(x)
    else:
        raise NotImplementedError


def is_the_else(x):
    if is_npu_available:
        dist.all_reduce(x)
    else:
        all_reduce_avg(x)


def falls_through(x):
    if is_cuda_available:
        all_reduce_avg(x)
        return x
    dist.all_reduce(x)
    return x / dist.get_world_size()


def not_a_device_test(x, cuda_graphs):
    if dist.is_available() and not is_npu_available:
        all_reduce_avg(x)
    if cuda_graphs or is_cuda_available:
        all_reduce_avg(x)
    if is_cuda_available:
        dist.all_reduce(x)
