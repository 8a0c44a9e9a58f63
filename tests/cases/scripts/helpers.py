import torch.distributed as dist
from torch.distributed.fsdp import fully_shard as shard


def send(x, op):
    dist.all_reduce(x, op)  # expect: AVG002
