"""The guard in a process of its own. Its numbers are checked on real ranks, in ranks/guard.py."""

import sys

import pytest

from tests.support.processes import environment, run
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
    assert "<string>:3: AVG in all_reduce was stopped" in run([sys.executable, "-c", AT_EXIT]).stderr
