from torch.distributed import ReduceOp, all_reduce
