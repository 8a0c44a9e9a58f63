import torch.distributed as dist

from verl.utils.comm import from_a_recipe
from verl.utils.sharding import fully_shard


def main(m, x):
    fully_shard(m)  # expect: FSDP001
    from_a_recipe(x, dist.ReduceOp.AVG)
