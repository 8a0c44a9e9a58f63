import torch.distributed as dist

import helpers


def main(m, x):
    helpers.shard(m)  # expect: FSDP001
    helpers.send(x, dist.ReduceOp.AVG)
