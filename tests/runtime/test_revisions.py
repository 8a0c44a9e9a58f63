"""Revision 5 of the plugin and of the guard, beside today's in one job."""

import pytest

from tests import xccl_rules
from tests.support.packages import old_release
from tests.support.processes import forked, run
from tests.support.trees import write

JOB = """
import importlib, itertools, os, sys
from datetime import timedelta
import torch, torch.distributed as dist
from tests import xccl_rules

dist.init_process_group("gloo")
rank = dist.get_rank()
mine, other = ("avgfix", "old.avgfix") if rank == 0 else ("old.avgfix", "avgfix")
for package in (mine, other):  # the first does the work, so each revision does on one rank
    importlib.import_module(f"{package}.guard").install(quiet=True)
assert sys.modules["_avgfix_guard"].cover.__module__.startswith(mine)
plugin = importlib.import_module(f"{mine}.plugin")
cures = [(dist.all_reduce, dist.reduce_scatter_tensor), (plugin.safe_all_reduce, plugin.safe_reduce_scatter_tensor)]
ways = list(itertools.product(cures, (False, True)))
for group, dtype in itertools.product((None, xccl_rules.new_group()), (torch.float32, torch.float16)):
    for pair in itertools.product(ways, repeat=2):
        (all_reduce, reduce_scatter), later = pair[rank]
        whole, part = torch.full((2,), 2 + 4 * rank, dtype=dtype), torch.zeros(1, dtype=dtype)
        for call in (lambda *rest: reduce_scatter(part, whole, *rest), lambda *rest: all_reduce(whole, *rest)):
            if work := call(dist.ReduceOp.AVG, group, later):
                work.wait(timedelta(seconds=20))
        assert whole.tolist() == [4, 4] and part.tolist() == [4]
dist.barrier()
os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.xdist_group("xccl_rules")
def test_ranks_and_guards_of_both_get_the_mean(tmp_path):
    xccl_rules.build()
    old_release("e1a21c5", tmp_path / "old")
    write(tmp_path, {"job.py": JOB})
    run([*forked(2), "-m", "job"])
