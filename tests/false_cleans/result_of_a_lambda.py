import torch
import torch.distributed as dist


def main():
    op = (lambda: dist.ReduceOp.AVG)()
    dist.all_reduce(torch.ones(1), op)
