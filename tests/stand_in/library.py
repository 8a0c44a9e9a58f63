"""Stands for another library, which avgfix is not run on."""

import torch.distributed as dist


def average(tensor, op):
    dist.all_reduce(tensor, op)


def for_each(function, layers):
    for layer in layers:
        function(layer)


class Communicator:
    reduce = staticmethod(average)
