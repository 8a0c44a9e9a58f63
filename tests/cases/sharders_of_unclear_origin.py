"""A `fully_shard` that cannot be resolved is fixed, since the helper does nothing to any other module."""

import pydoc

import acme.fsdp
import torch_npu.distributed.fsdp as npu
from megatron.core.utils import safe_import_from
from torch.distributed import fsdp

NAME = "fully_shard"
loaded, HAVE_FSDP2 = safe_import_from("torch.distributed.fsdp", "fully_shard")
CONFIG = {"_target_": "torch.distributed.fsdp.fully_shard"}  # expect: FSDP002


def calls(m, backend, fully_shard):
    npu.fully_shard(m)  # expect: FSDP001
    acme.fsdp.fully_shard(m)  # expect: FSDP001
    backend.fully_shard(m)  # expect: FSDP001
    fully_shard(m)  # expect: FSDP001
    loaded(m)  # expect: FSDP001
    getattr(fsdp, NAME)(m)  # expect: FSDP001
    pydoc.locate("torch.distributed.fsdp.fully_shard")(m)  # expect: FSDP001


def mere_words(m, config, parallelize):
    parallelize(m, mode="fully_shard")(m)
    parallelize(m, config.fully_shard, config["fully_shard"])
