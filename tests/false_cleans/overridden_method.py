import torch
import torch.distributed as dist


class Total:
    def pick(self):
        return dist.ReduceOp.SUM

    def reduce(self, tensor):
        dist.all_reduce(tensor, self.pick())


class Mean(Total):
    def pick(self):
        return [dist.ReduceOp.AVG].copy().pop()


def main():
    Mean().reduce(torch.ones(1))
