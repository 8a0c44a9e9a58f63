"""What only may be AVG gets a warning where it leaves the tree."""

import torch.distributed as dist
import vendor


def retried(function):
    return lambda *arguments: function(*arguments)


@retried
def send(x, op):
    dist.all_reduce(x, op)  # expect: AVG002


def through_a_decorator(x):
    send(x, dist.ReduceOp.AVG)  # expect: AVG004


class Mean:
    how = dist.ReduceOp.AVG

    def flush(self, x):
        dist.all_reduce(x, self.how)  # expect: AVG002


class Peak:
    how = dist.ReduceOp.MAX


def either(meter):
    vendor.keep(meter.how)  # expect: AVG004
    vendor.keep_too(meter.how)  # expect: AVG004
