from textwrap import wrap

from megatron_fsdp import *

from verl.utils.private import *


def build(m):
    wrap(m)
    fully_shard(m)
