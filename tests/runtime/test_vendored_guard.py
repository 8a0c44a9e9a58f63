"""Vendors' copies of the guard, beside each other and beside avgfix's own."""

import json

import pytest

from tests.support.processes import AVGFIX, environment, run, torchrun, with_pythons_own_exit
from tests.support.trees import avgfix, write

JOB = """
import importlib, os, sys
import torch, torch.distributed as dist
from tests.support import below

dist.init_process_group(below.register())
first, second, third = (importlib.import_module(f"{name}.guard") for name in sys.argv[1:])
first.install("xccl", quiet=True)
second.install("gloo", quiet=True)
third.install()
tensor = torch.tensor([2.0 + 4 * dist.get_rank()])
dist.all_reduce(tensor, dist.ReduceOp.AVG)
assert tensor.item() == 4
second.install("gloo", strict=True)
try:
    dist.all_reduce(tensor, dist.ReduceOp.AVG)
except second.GuardError:  # that of the copy which asked
    dist.barrier()
    os._exit(0)
sys.exit("it was not stopped")
"""


@pytest.fixture
def vendors(tmp_path):
    for name in ("acme", "zenith"):
        avgfix("vendor", write(tmp_path / name, {"__init__.py": ""}))
    return write(tmp_path, {"job.py": JOB})


@pytest.mark.slow
def test_three_copies_add_up_and_name_the_jobs_line(vendors):
    said = run([*torchrun(2), "job.py", "acme.avgfix", "zenith.avgfix", "avgfix"], env=with_pythons_own_exit()).stderr
    lines = [line for line in said.splitlines() if line.startswith("avgfix:")]
    assert len(lines) == 2 and all(
        line.startswith(f"avgfix: {vendors}/job.py:11: AVG in all_reduce is") for line in lines
    )


@pytest.mark.slow
def test_audit_counts_each_avg_once(vendors):
    job = [*torchrun(2), "job.py", "avgfix", "acme.avgfix", "zenith.avgfix"]
    document = json.loads(run([*AVGFIX, "audit", "--format=json", "--", *job], env=environment()).stdout)
    caught = [(call["path"], call["line"], call["count"]) for call in document["guarded"]]
    assert caught == [("job.py", 11, 2), ("job.py", 15, 2)] and not document["calls"]
