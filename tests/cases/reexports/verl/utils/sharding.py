import torch

if torch.__version__ >= "2.6":
    from torch.distributed.fsdp import fully_shard
else:
    fully_shard = None

wrap = fully_shard
