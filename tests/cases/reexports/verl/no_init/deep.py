import verl
import verl.utils.comm
from verl import DEFAULT_OP, wrap
from verl.utils import override
from verl.utils.comm import Meter, Ops, dist
from verl.utils.cycle_a import cyclic, loop

from ..utils.comm import combine as renamed


class Child(Meter):
    def flush(self, x):
        dist.all_reduce(x, self.how)  # expect: AVG002


def step(m, x, name):
    wrap(m)  # expect: FSDP001
    verl.utils.sharding.fully_shard(m)  # expect: FSDP001
    cyclic(m)  # expect: FSDP001
    dist.all_reduce(x, DEFAULT_OP)  # expect: AVG002
    dist.all_reduce(x, verl.utils.comm.MEAN)  # expect: AVG002
    dist.all_reduce(x, getattr(Ops, name))  # expect: AVG002
    renamed(x, Ops.AVG)
    override.all_reduce(x, override.ReduceOp.AVG)
    loop(x, Ops.AVG)  # expect: AVG004
