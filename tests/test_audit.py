"""`avgfix audit`, on real jobs."""

import json
import re
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.processes import AVGFIX, environment, run, torchrun
from tests.support.trees import write

JOB = ROOT / "tests/ranks/audited_job.py"
ONE_RANK = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
"""


def audit(*command, expect, **options):
    return json.loads(run([*AVGFIX, "audit", "--format=json", "--", *command], expect=expect, **options).stdout)


def calls(document):
    return sorted((call["line"], call["count"], call["collective"], call["via"]) for call in document["calls"])


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["gloo", "double"])
def test_every_route_is_listed_and_no_result_changes(backend, tmp_path):
    run([*torchrun(2), JOB, backend, "plain.json"])
    document = audit(*torchrun(2), JOB, backend, "audited.json", expect=1)
    marks = [
        (number, re.search(r"# audit: (\d) (\w+) ?(.*)", line))
        for number, line in enumerate(JOB.read_text().splitlines(), 1)
    ]
    assert calls(document) == [(number, 2 * int(mark[1]), mark[2], mark[3]) for number, mark in marks if mark]
    assert {call["path"] for call in document["calls"]} == {str(JOB)} and document["torch_processes"] >= 3
    assert (tmp_path / "audited.json").read_text() == (tmp_path / "plain.json").read_text()


@pytest.mark.slow
def test_a_refused_avg_is_listed_although_the_job_fails():
    output = run([*AVGFIX, "audit", "--", *torchrun(2), JOB, "refuse", "unused"], expect=2).stdout
    assert re.search(r"all_reduce +\S+audited_job.py:\d+\n", output) and "The job failed (exit status 1)" in output


@pytest.mark.slow
def test_forks_kills_and_the_backward_thread(tmp_path):
    job = """
import functools, os, threading
if child := os.fork():
    os.waitpid(child, 0)
else:
    exec(os.environ["ONE_RANK"])
    average = functools.partial(dist.all_reduce, torch.ones(1), dist.ReduceOp.AVG)
    # As on an accelerator: a thread with no line of the job's, while the job waits in `backward`.
    thread = threading.Thread(target=average)
    x = torch.ones((), requires_grad=True)
    x.register_hook(lambda _: thread.start() or thread.join())
    x.backward()
    os.kill(os.getpid(), 9)
"""
    write(tmp_path, {"job.py": job})
    document = audit(sys.executable, "job.py", expect=1, env=environment(ONE_RANK=ONE_RANK))
    assert (document["processes"], document["torch_processes"]) == (2, 1)
    assert [(call["path"], call["line"]) for call in document["calls"]] == [("job.py", 10)]


def test_an_existing_sitecustomize_still_runs(tmp_path):
    write(tmp_path, {"own/sitecustomize.py": "VALUE = 'mine'\n"})
    child = "import sitecustomize, sys; print(sitecustomize.VALUE, any('avgfix-audit' in path for path in sys.path))"
    job = ["sh", "-c", f'"$0" -c "{child}"; "$0" -c pass', sys.executable]
    output = run([*AVGFIX, "audit", "--", *job], env=environment(paths=[tmp_path / "own"])).stdout
    assert output.startswith("mine False\navgfix audit: watched 2 Python processes, of which 0 loaded torch.")
    assert "this proves nothing" in output


def test_a_job_that_cannot_start():
    assert "nowhere: cannot run" in run([*AVGFIX, "audit", "--", "nowhere"], expect=2).stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_job_and_the_report_still_comes(number):
    job = [sys.executable, "-c", "import time; print(flush=True); time.sleep(60)"]
    options = {"stdout": subprocess.PIPE, "text": True, "env": environment(), "start_new_session": True}
    with subprocess.Popen([*AVGFIX, "audit", "--", *job], **options) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert f"The job failed (signal {number})" in process.stdout.read()
    assert process.returncode == 2
