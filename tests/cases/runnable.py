"""Every fixable shape, as a program. Each `shape_*` returns 1.5 on two ranks if its average is right."""

import functools

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed import ReduceOp
from torch.distributed._composable.replicate_with_fsdp import replicate
from torch.distributed.fsdp import fully_shard

OPS = {"mean": ReduceOp.AVG, "peak": ReduceOp.MAX}


def mine(size=1):
    return torch.full((size,), dist.get_rank() + 1.0)


def shape_plain():
    dist.all_reduce(x := mine(), op=ReduceOp.AVG)  # expect: AVG001
    return x


def shape_positional_async():
    dist.all_reduce(x := mine(), ReduceOp.AVG, None, True).wait()  # expect: AVG001
    return x


def shape_keywords():
    x, extra = mine(), {"async_op": True}
    return dist.all_reduce(op=ReduceOp.AVG, tensor=x, **extra).get_future().wait()[0]  # expect: AVG001


def shape_name_in_use():
    all_reduce_avg = mine()
    dist.all_reduce(all_reduce_avg, ReduceOp.AVG)  # expect: AVG001
    return all_reduce_avg


def _send(x, op=ReduceOp.AVG):
    dist.all_reduce(x, op)  # expect: AVG002
    return x


def shape_parameter():
    return _send(mine()) + _send(mine(), ReduceOp.MAX) - 2


def shape_table():
    for name, x in (values := {"mean": mine(), "peak": mine()}).items():
        dist.all_reduce(x, **{"op": OPS[name]})  # expect: AVG002
    return values["mean"] + values["peak"] - 2


def shape_picked_by_name(name="avg"):
    dist.all_reduce(x := mine(), getattr(ReduceOp, name.upper()))  # expect: AVG002
    return x


def shape_partial():
    functools.partial(dist.all_reduce, op=ReduceOp.AVG)(x := mine())  # expect: AVG002
    return x


def shape_reduce():
    dist.reduce(x := mine(), 1, ReduceOp.AVG)  # expect: AVG003
    dist.broadcast(x, 1)
    return x


def shape_scatters():
    out = torch.zeros(4).chunk(4)
    dist.reduce_scatter(out[0], [mine(), mine()], ReduceOp.AVG)  # expect: AVG003
    dist.reduce_scatter_tensor(output=out[1], input=mine(2), op=ReduceOp.AVG)  # expect: AVG003
    dist.reduce_scatter_single(out[2], mine(2), ReduceOp.AVG, async_op=True).wait()  # expect: AVG003
    dist._reduce_scatter_base(out[3], mine(2), ReduceOp.AVG)  # expect: AVG003
    return torch.cat(out)


def shape_coalesced():
    dist.all_reduce_coalesced(both := [mine(), mine(2)], ReduceOp.AVG)  # expect: AVG003
    return torch.cat(both)


def shape_functional():
    return funcol.all_reduce(mine(), "avg", dist.group.WORLD) + 0  # expect: AVG006


_scatter = dist.reduce_scatter_tensor


def _accumulate_in_fp32():
    global _scatter
    _scatter = _send


def shape_megatrons_block(average=True):
    op = ReduceOp.AVG if average else ReduceOp.SUM
    buckets, whole = [mine(2), mine(4)], mine(2)
    shards = [bucket.chunk(2)[dist.get_rank()] for bucket in buckets]
    with dist._coalescing_manager(dist.group.WORLD, async_ops=True) as scattering:
        for shard, bucket in zip(shards, buckets):
            _scatter(shard, bucket, op=op, group=dist.group.WORLD, async_op=True)  # expect: AVG002
    scattering.wait()
    with dist._coalescing_manager(dist.group.WORLD):
        dist.all_reduce(whole, op=op, group=dist.group.WORLD)  # expect: AVG002
    return torch.cat([*shards, whole])


def _layer():
    return torch.nn.Linear(1, 2, bias=False)


def _gradient(model):
    model(mine()).sum().backward()
    return model.weight.grad.to_local()


def shape_statement():
    model = _layer()
    fully_shard(model)  # expect: FSDP001
    return _gradient(model)


def shape_assigned():
    model = fully_shard(_layer())  # expect: FSDP001
    return _gradient(model)


def shape_evaluated_once():
    models = [_layer(), model := _layer()]
    if models: fully_shard(models.pop())  # expect: FSDP001
    return _gradient(model) * len(models)


def shape_list():
    models = [_layer()]
    fully_shard(models)  # expect: FSDP001
    return _gradient(models[0])


def shape_lambda():
    return _gradient((lambda model: fully_shard(model))(_layer()))  # expect: FSDP001


def shape_handed_on():
    return _gradient(functools.partial(fully_shard, reshard_after_forward=False)(_layer()))  # expect: FSDP002


def shape_replicate():
    return _gradient(replicate(_layer()))  # expect: FSDP001
