"""`avgfix doctor`, on healthy, simulated, aborting and hanging backends."""

import json
import signal
import subprocess
import time

import psutil
import pytest

from tests.support.processes import AVGFIX, environment, run, torchrun
from tests.support.trees import write

pytestmark = pytest.mark.slow

# Loaded into every process: rank 1's native all-reduce of AVG does what FAULT says.
FAULTY = """
import os, pathlib, time
import torch.distributed as dist

def all_reduce(tensor, op=dist.ReduceOp.SUM, group=None, async_op=False, original=dist.all_reduce):
    if op == dist.ReduceOp.AVG and dist.get_rank() == 1:
        pathlib.Path("reached").touch()
        {"abort": os.abort, "hang": lambda: time.sleep(600), "raise": lambda: 1 / 0}[os.environ["FAULT"]]()
    return original(tensor, op, group, async_op)

dist.all_reduce = all_reduce
"""


def doctor(*flags, launcher=AVGFIX, expect=0, **variables):
    result = run([*launcher, "doctor", "--format=json", *flags], expect=expect, env=environment(**variables))
    return json.loads(result.stdout)


def statuses(document, side, collective):
    return {case["status"] for case in document["cases"] if (case["side"], case["collective"]) == (side, collective)}


def processes_in(folder):
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] == str(folder) and process != psutil.Process()
    ]


def test_a_healthy_backend():
    document = doctor("--nproc=3", "--device=cpu")
    assert (document["native"], document["plugin"], document["backend"]) == ("ok", "ok", "gloo")
    assert statuses(document, "native", "all_reduce") == {"ok", "overflow"}


def test_the_table_for_a_backend_that_divides_twice():
    output = run([*AVGFIX, "doctor", "--simulate=double"]).stdout
    rows = [" ".join(line.split()) for line in output.splitlines()]
    assert (
        "reduce_scatter async wrong wrong wrong ok ok ok" in rows and "FSDP2 gradients wrong wrong ok ok ok ok" in rows
    )
    assert "0.75 where 1.5 is right (sizes 1, 2, 4, 28, 30, 31, 33)" in output and "torch 2." in output
    assert rows[-1].startswith("Verdict: Native AVG gives WRONG NUMBERS. The plugin is right.")


def test_under_torchrun_with_hsdp():
    document = doctor("--simulate=refuse", launcher=[*torchrun(4), "-m", "avgfix"])
    assert (document["native"], document["plugin"], document["ranks"]) == ("refused", "ok", 4)
    assert statuses(document, "plugin", "HSDP") == {"ok"} and "refused" in statuses(document, "native", "HSDP")


def test_a_wrong_plugin_fails():
    document = doctor("--simulate=double", expect=1, AVGFIX_MODE="native")
    assert document["plugin"] == "wrong" and "Unset AVGFIX_MODE" in document["verdict"]


@pytest.mark.parametrize(
    ("fault", "status", "joins"),
    [("abort", "aborted", False), ("hang", "hung", False), ("raise", "refused", False), ("abort", "aborted", True)],
)
def test_the_report_goes_on_after_a_failure(fault, status, joins, tmp_path):
    launcher = [*torchrun(2), "-m", "avgfix"] if joins else AVGFIX
    write(tmp_path, {"sitecustomize.py": FAULTY})
    document = doctor("--device=cpu", "--timeout=15", launcher=launcher, paths=[tmp_path], FAULT=fault)
    assert (document["native"], document["plugin"]) == ("refused", "ok")
    assert statuses(document, "native", "all_reduce") == {status, "skipped"}
    assert statuses(document, "native", "reduce_scatter") == statuses(document, "native", "FSDP2") == {"ok"}
    assert not processes_in(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_rank_outlives_the_doctor(number, tmp_path):
    variables = environment(paths=[write(tmp_path, {"sitecustomize.py": FAULTY})], FAULT="hang", TMPDIR=str(tmp_path))
    with subprocess.Popen([*AVGFIX, "doctor", "--device=cpu"], env=variables) as process:
        while not (tmp_path / "reached").exists() and process.poll() is None:
            time.sleep(0.1)
        started = processes_in(tmp_path)
        process.send_signal(number)
    deadline = time.monotonic() + 20
    while processes_in(tmp_path) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(started) >= 3 and not processes_in(tmp_path)


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        (["--nproc=1"], {}, "one rank proves nothing"),
        (["--device=cpu", "--backend=nothing"], {}, "could not start"),
        (["--device=abacus"], {}, "no backend for the device 'abacus'"),
        (["--simulate=refuse", "--backend=gloo"], {}, "its own backend"),
        ([], {"AVGFIX_MODE": "sum"}, "AVGFIX_MODE is 'sum'"),
    ],
)
def test_a_test_that_cannot_run(flags, variables, message):
    error = run([*AVGFIX, "doctor", *flags], expect=2, env=environment(**variables)).stderr
    assert message in error and "Traceback" not in error
