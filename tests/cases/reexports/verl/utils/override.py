from torch.distributed import *


def all_reduce(x, op):
    reduce(x, 0, op)  # expect: AVG002
