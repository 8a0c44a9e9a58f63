"""When force-sum counts as set, and the names and values by which `fully_shard` is reached."""

import functools

import torch
from torch.distributed import fsdp
from torch.distributed._composable.fsdp import fully_shard as old_shard
from torch.distributed._composable.replicate_with_fsdp import replicate
from torch.distributed.fsdp import fully_shard
from verl.utils.fsdp_utils import fully_shard as from_verl

alias = fully_shard
either = getattr(fsdp, "fully_shard", None) or old_shard
TABLE = {"fsdp2": fully_shard}  # expect: FSDP002


def spellings(m, blocks):
    torch.distributed.fsdp.fully_shard(m)  # expect: FSDP001
    fsdp.fully_shard(m)  # expect: FSDP001
    old_shard(m)  # expect: FSDP001
    from_verl(m)  # expect: FSDP001
    alias(m)  # expect: FSDP001
    either(m)  # expect: FSDP001
    replicate(m)  # expect: FSDP001
    (fully_shard if blocks else replicate)(m)  # expect: FSDP001
    print(); fully_shard(m); print()  # expect: FSDP001
    fully_shard(*blocks)  # expect: FSDP001
    fully_shard(fully_shard(m).inner)  # expect: FSDP001 FSDP001
    return [fully_shard(block) for block in blocks]  # expect: FSDP001


def values(m, blocks, shard=fully_shard):  # expect: FSDP002
    shard(m)
    list(map(fully_shard, blocks))  # expect: FSDP002
    m.apply(fsdp.fully_shard)  # expect: FSDP002
    m.shard = fully_shard  # expect: FSDP002
    functools.partial(replicate, mesh=None)  # expect: FSDP002
    return alias  # expect: FSDP002


def already_set(m, n, context):
    fully_shard(m)
    print("sharded")
    m.set_force_sum_reduction_for_comms(enable=True)
    with context:
        fully_shard(n)
    if hasattr(n, "set_force_sum_reduction_for_comms"):
        n.set_force_sum_reduction_for_comms(True)
    fully_shard(m.head).set_force_sum_reduction_for_comms(True)
    wrapped = fully_shard(m.take())
    wrapped.set_force_sum_reduction_for_comms(True)
    fully_shard([m.a, m.b])
    m.a.set_force_sum_reduction_for_comms(True)
    m.b.set_force_sum_reduction_for_comms(True)


def set_too_early(m):
    m.set_force_sum_reduction_for_comms(True)
    fully_shard(m)  # expect: FSDP001


def set_on_one_path(m, on_xpu):
    fully_shard(m)  # expect: FSDP001
    if on_xpu:
        m.set_force_sum_reduction_for_comms(True)


def set_after_an_exit(m, done):
    fully_shard(m)  # expect: FSDP001
    if done:
        return
    m.set_force_sum_reduction_for_comms(True)


def set_on_the_last_only(blocks):
    for block in blocks:
        fully_shard(block)  # expect: FSDP001
    block.set_force_sum_reduction_for_comms(True)


def set_on_another_by_the_same_name(m):
    fully_shard(m)  # expect: FSDP001
    m = m.inner
    m.set_force_sum_reduction_for_comms(True)


def turned_off(m):
    fully_shard(m)  # expect: FSDP001
    m.set_force_sum_reduction_for_comms(False)


def a_namesake_helper(m, set_force_sum_reduction_for_comms):
    fully_shard(m)  # expect: FSDP001
    set_force_sum_reduction_for_comms(m)


def aliases_in_a_cycle(blocks):
    first = fully_shard
    for block in blocks:
        if block:
            second = first
        if block.inner:
            first = second
        first(block)  # expect: FSDP001
        second(block)  # expect: FSDP001
