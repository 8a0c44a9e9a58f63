"""The guard in a process of its own. Its numbers are checked on real ranks, in ranks/guard.py."""

import sys

import pytest

from tests.support.packages import old_release
from tests.support.processes import environment, forked, run, with_pythons_own_exit
from tests.support.programs import STAND_IN
from tests.support.trees import write

INSTALL = "import avgfix.guard; avgfix.guard.install"
OTHER_TOOL = """
import torch
library = torch.library.Library("_c10d_functional", "IMPL")
library.impl("all_reduce", lambda *args: None, "BackendSelect", allow_override=True)
"""
SPAWNING = """
import multiprocessing, sys

def grandchild():
    import torch, torch.distributed as dist
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1), dist.ReduceOp.AVG)

def spawn(target, *args):
    (process := multiprocessing.get_context("spawn").Process(target=target, args=args)).start()
    process.join()
    sys.exit(process.exitcode)

if __name__ == "__main__":
    import avgfix.guard
    avgfix.guard.install("gloo", strict=True)
    avgfix.guard.install("xccl")  # a child gets both
    assert not [name for name in sys.modules if name.startswith(("avgfix.analysis", "libcst", "torch._dynamo"))]
    spawn(spawn, grandchild)
"""
AT_EXIT = """
import atexit
atexit.register(lambda: dist.all_reduce(torch.ones(1), dist.ReduceOp.AVG))  # first in, so it runs after torch's own
import torch, torch.distributed as dist, avgfix.guard
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
avgfix.guard.install(strict=True)
"""
AFTER_REVISION_4 = """
import os, torch, torch.distributed as dist
import avgfix.guard, old.avgfix.guard

dist.init_process_group("gloo")
old.avgfix.guard.install("gloo")
avgfix.guard.install("xccl", quiet=True)
old.avgfix.guard.install("hccl", quiet=True)
tensor = torch.tensor([2.0 + 4 * dist.get_rank()])
if work := dist.all_reduce(tensor, dist.ReduceOp.AVG, async_op=dist.get_rank() == 0):
    work.wait()
assert tensor.item() == 4
dist.barrier()
os._exit(0)
"""


@pytest.mark.parametrize(
    ("code", "paths", "cause"),
    [
        (f"import sys; sys.modules['torch'] = None; {INSTALL}()", [], "needs torch 2.8"),
        (f"{INSTALL}()", [STAND_IN], "needs torch 2.8"),
        (f"{INSTALL}('cpu:gloo,xpu:xccl')", [STAND_IN], "given by its name"),
        (f"{INSTALL}(['xccl'])", [STAND_IN], "given by its name"),
        (f"{INSTALL}('')", [STAND_IN], "given by its name"),
        pytest.param(f"{OTHER_TOOL}{INSTALL}()", [], "another tool has", marks=pytest.mark.slow),
        pytest.param(f"{INSTALL}(){OTHER_TOOL}{INSTALL}()", [], "another tool", marks=pytest.mark.slow),
    ],
)
def test_where_it_cannot_work_it_says_so_and_raises(code, paths, cause):
    variables = environment(paths=paths, PYTHONWARNINGS="ignore", TORCH_CPP_LOG_LEVEL="ERROR")
    lines = run([sys.executable, "-c", code], expect=1, env=variables).stderr.splitlines()
    assert lines[0].startswith("avgfix: error: the guard is NOT installed") and cause in lines[0] and cause in lines[-1]


@pytest.mark.slow
def test_it_imports_no_analysis_and_reaches_spawned_ranks(tmp_path):
    write(tmp_path, {"job.py": SPAWNING})
    assert "job.py:6: AVG in all_reduce was stopped" in run([sys.executable, "job.py"], expect=1).stderr


@pytest.mark.slow
def test_it_still_stands_in_an_exit_handler():
    said = run([sys.executable, "-c", AT_EXIT], env=with_pythons_own_exit()).stderr
    assert "<string>:3: AVG in all_reduce was stopped" in said


@pytest.mark.slow
def test_it_takes_over_from_a_guard_of_revision_4(tmp_path):
    old_release("146918b", tmp_path / "old")
    write(tmp_path, {"job.py": AFTER_REVISION_4})
    assert run([*forked(2), "-m", "job"]).stderr.count("job.py:9: AVG in all_reduce is sent as SUM") == 2


@pytest.mark.slow
def test_it_names_a_guard_of_revision_3(tmp_path):
    both = f"""
import sys
sys.path.insert(0, {str(old_release("5953511", tmp_path / "old"))!r})
{INSTALL}()
del sys.path[0]
for name in [name for name in sys.modules if name.startswith("avgfix")]:
    del sys.modules[name]
{INSTALL}()
"""
    said = run([sys.executable, "-c", both], expect=1).stderr
    assert f"upgrade the avgfix guard in {tmp_path}/old/avgfix/" in said and "revision 3" in said
