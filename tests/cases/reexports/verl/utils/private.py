from torch.distributed.fsdp import fully_shard

__all__ = ["other"]
other = 1
