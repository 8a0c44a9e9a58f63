import torch


def all_reduce(self, reduceOp, group, tag=""):
    result = torch.Tensor(self.value)
    torch.distributed.all_reduce(result, torch.distributed.ReduceOp[reduceOp.upper()])
    return result


def _resolve_group_name(group, tag):
    return "world"
