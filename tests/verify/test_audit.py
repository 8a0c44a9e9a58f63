"""`avgfix audit`, on real jobs."""

import json
import re
import signal
import subprocess
import sys

import pytest

from tests.support import ROOT
from tests.support.processes import AVGFIX, environment, forked, run, torchrun
from tests.support.trees import write

JOB = ROOT / "tests/ranks/audited_job.py"
ONE_RANK = """
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
"""
AVERAGES = f"{ONE_RANK}dist.all_reduce(torch.ones(1), dist.ReduceOp.AVG)"


def audit(*command, expect, **options):
    return json.loads(run([*AVGFIX, "audit", "--format=json", "--", *command], expect=expect, **options).stdout)


def calls(document, key="calls"):
    return sorted((call["line"], call["count"], call["collective"], call["via"]) for call in document[key])


def marked_calls():
    marks = enumerate((re.search(r"# audit: (\d) (\w+) ?(.*)", line) for line in JOB.read_text().splitlines()), 1)
    return [(number, 2 * int(mark[1]), mark[2], mark[3]) for number, mark in marks if mark]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["gloo", "double"])
def test_every_route_is_listed_and_no_result_changes(backend, tmp_path):
    run([*forked(2, libraries=["torch._dynamo"]), "-m", "tests.ranks.audited_job", backend, "plain.json"])
    document = audit(*torchrun(2), JOB, backend, "audited.json", expect=1)
    assert calls(document) == marked_calls()
    assert {call["path"] for call in document["calls"]} == {str(JOB)} and not document["errors"]
    assert document["torch_processes"] >= 3 and document["group_processes"] == 2
    assert (tmp_path / "audited.json").read_text() == (tmp_path / "plain.json").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["gloo", "refuse"])
def test_what_the_guard_catches_is_counted_apart(backend):
    document = audit(*torchrun(2), JOB, backend, "unused", "guarded", expect=0)
    assert calls(document, "guarded") == marked_calls() and not document["calls"] and not document["errors"]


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
    assert [document[f"{kind}processes"] for kind in ("", "torch_", "group_")] == [2, 1, 1]
    assert [(call["path"], call["line"]) for call in document["calls"]] == [("job.py", 10)]


def test_an_existing_sitecustomize_still_runs(tmp_path):
    write(tmp_path, {"own/sitecustomize.py": "VALUE = 'mine'\n"})
    child = "import sitecustomize, sys; print(sitecustomize.VALUE, any('avgfix-audit' in path for path in sys.path))"
    job = ["sh", "-c", f'"$0" -c "{child}"; "$0" -c pass', sys.executable]
    output = run([*AVGFIX, "audit", "--", *job], expect=2, env=environment(paths=[tmp_path / "own"])).stdout
    assert output.startswith("mine False\navgfix audit: watched 2 Python processes, of which 0 loaded torch and")
    assert "this proves nothing" in output


def test_with_ranks_a_job_that_made_no_group_fails():
    job = ["--ranks=1", "--", sys.executable, "-c", "pass"]
    assert "--ranks is 1, but only 0 of" in run([*AVGFIX, "audit", *job], expect=2).stdout
    [error] = json.loads(run([*AVGFIX, "audit", "--format=json", *job], expect=2).stdout)["errors"]
    assert error.startswith("--ranks is 1")


@pytest.mark.slow
def test_ranks_counts_processes_and_not_groups():
    job = [sys.executable, "-c", f"{ONE_RANK}dist.new_group()"]
    assert "--ranks is 2, but only 1 of" in run([*AVGFIX, "audit", "--ranks=2", "--", *job], expect=2).stdout


@pytest.mark.slow
def test_a_group_with_ranks_elsewhere_needs_their_number_here():
    one_of_two = """
import os, torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore
if child := os.fork():  # the same rank twice, as after a restart
    os.waitpid(child, 0)
dist.init_process_group("fake", store=FakeStore(), rank=1, world_size=2)
"""
    job = ["--", sys.executable, "-c", one_of_two]
    assert "only 1 of a group's 2 ranks were watched" in run([*AVGFIX, "audit", *job], expect=2).stdout
    run([*AVGFIX, "audit", "--ranks=1", *job])


def test_a_job_that_cannot_start():
    assert "nowhere: cannot run" in run([*AVGFIX, "audit", "--", "nowhere"], expect=2).stderr


# In short steps, because a signal that one of gloo's threads receives does not end a sleep.
WAITS_FOR_A_SIGNAL = """
import time
print("ready", flush=True)
for _ in range(600):
    time.sleep(0.1)
print("no signal came")
"""


def interrupted(number, program=""):
    job = [sys.executable, "-c", program + WAITS_FOR_A_SIGNAL]
    options = {"stdout": subprocess.PIPE, "text": True, "env": environment(), "start_new_session": True}
    with subprocess.Popen([*AVGFIX, "audit", "--", *job], **options) as process:
        assert "ready\n" in process.stdout
        process.send_signal(number)
        lines = process.stdout.read().splitlines()
        assert "no signal came" not in lines
        return lines[-1], process.wait()


def test_a_job_that_is_terminated_has_failed():
    assert interrupted(signal.SIGTERM) == ("The job failed (signal 15), so this covers only the part that ran.", 2)


@pytest.mark.parametrize(
    ("program", "status"),
    [("", 2), pytest.param(ONE_RANK, 0, marks=pytest.mark.slow), pytest.param(AVERAGES, 1, marks=pytest.mark.slow)],
)
def test_after_ctrl_c_the_exit_code_follows_what_was_found(program, status):
    last_line, exit_code = interrupted(signal.SIGINT, program)
    assert last_line.startswith("The job was stopped") and exit_code == status


@pytest.mark.parametrize(
    "start",
    [
        "os.environ['PYTHONPATH'] = 'own'; os.execvp('sh', ['sh', '-c', 'exec ' + shlex.join(child)])",  # as Ray does
        "os.environ['PYTHONPATH'] = 'own'; subprocess.run(child, env=os.environ.copy())",
        "os.environ.clear(); os.chdir('own'); os.system(shlex.join(child))",
        "os.execve(child[0], child, {b'PYTHONPATH': b'own'})",
        "subprocess.run(child, env={}, cwd='own')",
        "subprocess.run(args=child, env={'PYTHONPATH': 'own'}, close_fds=False)",
        "os.waitpid(os.posix_spawn(child[0], child, {'PYTHONPATH': 'own'}), 0)",
    ],
)
def test_a_child_with_another_pythonpath_gets_the_probe_back_and_keeps_its_path(start, tmp_path):
    write(tmp_path, {"own/mine.py": "print('found')"})
    job = f"import os, shlex, subprocess, sys; child = [sys.executable, '-c', 'import mine']; {start}"
    output = run([*AVGFIX, "audit", "--", sys.executable, "-c", job], expect=2).stdout
    assert output.startswith("found\navgfix audit: watched 2 Python processes")


@pytest.mark.parametrize(
    ("flags", "blamed"),
    [("-I", "-I"), ("-u -W ignore -sE", "-sE"), ("-X utf8 -S", "-S"), ("-WIgnore", None), ("-u", None)],
)
def test_a_child_whose_options_shut_out_the_probe_fails_the_audit(flags, blamed):
    job = f"import subprocess, sys; subprocess.run([sys.executable, *{flags.split()}, '-c', 'pass', '-I'])"
    *errors, no_rank = audit(sys.executable, "-c", job, expect=2)["errors"]
    assert no_rank.startswith("no rank was watched")
    assert [error.split("with ")[1].split(",")[0] for error in errors] == [blamed] * bool(blamed)


@pytest.mark.slow
def test_a_script_that_overwrites_pythonpath_fails_the_audit(tmp_path):
    write(tmp_path, {"job.py": AVERAGES})
    error, _ = audit("sh", "-c", f"export PYTHONPATH=.; {sys.executable} job.py; true", expect=2)["errors"]
    assert "job.py` loaded torch without the probe" in error
