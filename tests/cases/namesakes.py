"""Things with the names of torch's, and uses of AVG that only look at it. Nothing here is a site."""

import logging
from enum import Enum

import torch
import torch.distributed as dist
from metrics_library import Aggregation, Partial
from torch.distributed._composable import replicate
from torch.distributed.fsdp import fully_shard as torch_fully_shard
from torch.nn.parallel import replicate as copy_to_devices

logger = logging.getLogger(__name__)
AVG = "average"
NAMES = {dist.ReduceOp.AVG: "avg", dist.ReduceOp.SUM: "sum"}


class ReduceOp(Enum):
    AVG = 1


def all_reduce(x, op):
    return x


def fully_shard(model):
    return model


def own_names(x, model, meter, op: dist.ReduceOp):
    all_reduce(x, op=ReduceOp.AVG)
    fully_shard(model)
    replicate(model)
    copy_to_devices(model, [0])
    meter.update(x, Aggregation.AVG, AVG, "avg", Partial("avg"))
    meter.log(NAMES[op], isinstance(op, dist.ReduceOp))


def shadowed(x, dist, torch_fully_shard):
    dist.all_reduce(x, op=dist.Mode.AVG)
    torch_fully_shard(x)
    return [torch.all_reduce(x, torch.AVG) for torch in x]


def only_looked_at(op):
    logger.info("%s is not %s", op, dist.ReduceOp.AVG)
    print(f"{dist.ReduceOp.AVG}", hasattr(dist.ReduceOp, "AVG"))
    assert op != dist.ReduceOp.AVG and op not in {dist.ReduceOp.AVG}
    if torch_fully_shard and callable(torch_fully_shard):
        raise ValueError(f"not {dist.ReduceOp.AVG}")


class HoldsTheClass:
    def __init__(self):
        self.table = dist.ReduceOp


class HoldsSomethingElse:
    table = None


def reads_a_namesake(font, name):
    return getattr(font.table, name)
