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
library.impl("all_reduce", lambda *args: None, "BackendSelect")
"""
SPAWNING = """
import multiprocessing, sys

def child():
    import torch, torch.distributed as dist
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1), dist.ReduceOp.AVG)

if __name__ == "__main__":
    import avgfix.guard
    avgfix.guard.install("gloo", strict=True)
    assert not [name for name in sys.modules if name.startswith(("avgfix.analysis", "libcst", "torch._dynamo"))]
    (process := multiprocessing.get_context("spawn").Process(target=child)).start()
    process.join()
    sys.exit(process.exitcode)
"""


@pytest.mark.parametrize(
    ("code", "paths", "cause"),
    [
        (f"import sys; sys.modules['torch'] = None; {INSTALL}()", [], "needs torch 2.8"),
        (f"{INSTALL}()", [STAND_IN], "needs torch 2.8"),
        (f"{INSTALL}('cpu:gloo,xpu:xccl')", [STAND_IN], "given by its name"),
        (f"{INSTALL}(['xccl'])", [STAND_IN], "given by its name"),
        pytest.param(f"{OTHER_TOOL}{INSTALL}()", [], "another tool has", marks=pytest.mark.slow),
    ],
)
def test_where_it_cannot_work_it_says_so_and_raises(code, paths, cause):
    lines = run([sys.executable, "-c", code], expect=1, env=environment(paths=paths)).stderr.splitlines()
    assert lines[0].startswith("avgfix: error: the guard is NOT installed") and cause in lines[0] and cause in lines[-1]


@pytest.mark.slow
def test_it_imports_no_analysis_and_reaches_spawned_ranks(tmp_path):
    write(tmp_path, {"job.py": SPAWNING})
    assert "job.py:6: AVG in all_reduce was stopped" in run([sys.executable, "job.py"], expect=1).stderr
