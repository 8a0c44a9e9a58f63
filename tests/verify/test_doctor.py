"""`avgfix doctor`, on healthy, simulated, aborting and hanging backends."""

import json
import re
import signal
import subprocess
import sys
import textwrap
import time
from importlib.metadata import version
from types import SimpleNamespace

import psutil
import pytest

from avgfix.analysis.torch_api.table import Takes
from avgfix.tree.stamp import helper_names
from avgfix.verify.doctor.diagnosis import ROWS, Diagnosis, Outcome, cases
from avgfix.verify.doctor.launch import _default_device
from avgfix.verify.doctor.report import verdict
from tests.support.processes import AVGFIX, QUICK_IMPORTS, environment, run, torchrun
from tests.support.trees import avgfix, write

# On one worker, so that a test with a short --timeout never runs beside the one with four ranks.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("doctor")]


# Rank 1's native all-reduce of AVG does what FAULT says.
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


def in_every_process(code, folder):
    """Return a folder for PYTHONPATH. Its `sitecustomize` hides the tests' usual one, so it starts with that."""
    usual = (QUICK_IMPORTS / "sitecustomize.py").read_text()
    return write(folder, {"sitecustomize.py": usual + textwrap.dedent(code)})


def gloo_sums_for_avg():
    return version("torch").startswith("2.8.")  # in its reduce-scatter, and for PREMUL_SUM too


def statuses(document, side, collective, form=None):
    found = [case for case in document["cases"] if (case["side"], case["collective"]) == (side, collective)]
    return {case["status"] for case in found if form in (None, case["form"])}


def processes_in(folder):
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] == str(folder) and process != psutil.Process()
    ]


def test_a_healthy_backend(tmp_path):
    header = "".join(f"#define CCL_{part}_VERSION {n}\n" for part, n in (("MAJOR", 2022), ("MINOR", 1), ("UPDATE", 0)))
    metadata = "Name: oneccl\nVersion: 2021.17.2\n"
    write(tmp_path, {"include/oneapi/ccl/config.h": header, "oneccl-2021.17.2.dist-info/METADATA": metadata})
    settings = {"CCL_ALLREDUCE": "ring", "CCL_ROOT": str(tmp_path), "USE_CCL_V2": "1", "ZE_AFFINITY_MASK": "0"}
    document = doctor("--nproc=3", "--device=cpu", paths=[tmp_path], **settings)
    assert (document["plugin"], document["backend"], document["settings"]) == ("ok", "gloo", settings)
    assert document["versions"]["oneCCL"] == "2021.17.2 and 2022.1.0 in CCL_ROOT"
    assert statuses(document, "native", "all_reduce") == {"ok", "overflow"}
    if gloo_sums_for_avg():
        assert document["native"] == "wrong" and "wrong" in statuses(document, "native", "reduce_scatter")
    else:
        assert document["native"] == "ok" and "refused" in statuses(document, "native", "FSDP2", "divide factor")
        for words in ("all_reduce, reduce, reduce_scatter, FSDP2", "3 ranks", "only CPUs", "divide factor"):
            assert words in document["verdict"]
        assert "need no avgfix" not in document["verdict"]


def test_faults_that_only_a_reduce_a_large_tensor_or_a_half_precision_gradient_shows(tmp_path):
    picky = """
        import torch, torch.distributed as dist

        def refusing(original, is_refused):
            def collective(*args, **kwargs):
                if kwargs.get("op") == dist.ReduceOp.AVG and is_refused(args[0] if args else kwargs["output"]):
                    raise RuntimeError("no kernel")
                return original(*args, **kwargs)
            return collective

        dist.reduce = refusing(dist.reduce, lambda tensor: True)
        dist.all_reduce = refusing(dist.all_reduce, lambda tensor: tensor.nbytes > 2**21)
        for name in {"reduce_scatter_tensor", "reduce_scatter_single"} & vars(dist).keys():
            setattr(dist, name, refusing(getattr(dist, name), lambda tensor: tensor.dtype == torch.bfloat16))
    """
    document = doctor("--device=cpu", paths=[in_every_process(picky, tmp_path)])
    refused = {(c["collective"], c["form"], c["dtype"]) for c in document["cases"] if "no kernel" in c["detail"]}
    assert {
        ("reduce", "sync", "fp32"),
        ("all_reduce", "large tensors", "fp16"),
        ("FSDP2", "gradients", "bf16"),
    } < refused
    assert not {("all_reduce", "sync", "fp32"), ("FSDP2", "gradients", "fp32")} & refused and document["plugin"] == "ok"


def test_a_vendors_helpers_in_an_environment_without_avgfix(tmp_path):
    vendor = """
        import torch.distributed as dist
        print("loading")

        def all_reduce_avg(tensor, group=None, async_op=False):
            return dist.all_reduce(tensor, group=group, async_op=async_op)

        def set_force_sum_reduction_for_comms(module):
            module.set_force_sum_reduction_for_comms(True)
    """
    python = f'#!/bin/sh\nPYTHONPATH={tmp_path}/hide exec {sys.executable} "$@"\n'
    hidden = {f"hide/{name}.py": "raise ImportError" for name in ("avgfix", "click", "libcst")}
    (write(tmp_path, {"acme.py": vendor, "python": python, **hidden}) / "python").chmod(0o755)
    document = doctor("--simulate=refuse", "--helper=acme", "--python=./python", expect=1)
    assert document["plugin"] == "wrong" and "acme gives WRONG NUMBERS" in document["verdict"]
    assert statuses(document, "plugin", "all_reduce", "sync") == {"wrong"}
    assert statuses(document, "plugin", "reduce") == {"absent"}
    assert statuses(document, "plugin", "FSDP2", "gradients") == {"ok"}


def test_every_helper_is_tried_and_the_worst_rank_counts(tmp_path):
    """Each of these helpers is right on rank 0, and a twentieth too large on rank 1."""
    vendor = """
        import torch.distributed as dist
        from avgfix import plugin

        def spoiled(helper):
            def call(result, *args, **kwargs):
                work = helper(result, *args, **kwargs)
                if work:
                    work.wait()
                plugin._listed(result)[0].mul_(1 + dist.get_rank() / 20)
                return work
            return call

        for name in plugin.__all__:
            if name.startswith(("safe_", "all_")):
                globals()[name] = spoiled(getattr(plugin, name))

        def with_safe_avg(collective):
            def call(*args):
                return plugin._each(lambda mean: mean + dist.get_rank(), plugin.with_safe_avg(collective)(*args))
            return call

        def with_force_sum(fully_shard):
            def shard(layer, **options):
                plugin.with_force_sum(fully_shard)(layer, **options)
                layer.set_all_reduce_hook(lambda gradient: gradient.add_(dist.get_rank()))
            return shard
    """
    write(tmp_path, {"acme.py": vendor})
    document = doctor("--simulate=refuse", "--helper=acme", expect=1)
    details = " ".join(case["detail"] for case in document["cases"] if case["status"] == "wrong")
    assert helper_names() - set(re.findall(r"\w+", details)) == {"set_force_sum_reduction_for_comms"}


def test_every_kind_of_collective_in_the_table_has_a_row():
    assert set(ROWS) == set(Takes)


def test_a_vendors_guard_is_tried_on_torchs_own_calls(tmp_path):
    avgfix("vendor", write(tmp_path / "acme", {"__init__.py": ""}))
    document = doctor("--simulate=refuse", "--guard=acme.avgfix.guard")
    assert (document["native"], document["plugin"]) == ("wrong" if gloo_sums_for_avg() else "refused", "ok")
    assert statuses(document, "plugin", "FSDP2", "gradients") == statuses(document, "plugin", "reduce") == {"ok"}


def test_a_guard_that_does_nothing_fails(tmp_path):
    write(tmp_path, {"idle.py": "def install():\n    pass\n"})
    assert doctor("--simulate=refuse", "--guard=idle", expect=1)["plugin"] != "ok"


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
    native = "wrong" if gloo_sums_for_avg() else "refused"
    assert (document["native"], document["plugin"], document["ranks"]) == (native, "ok", 4)
    assert statuses(document, "plugin", "HSDP") == {"ok"} and "refused" in statuses(document, "native", "HSDP")


def test_an_avg_that_does_nothing_one_that_leaves_a_nan_and_a_device_that_then_gives_no_name(tmp_path):
    idle = """
        import torch, torch.distributed as dist

        def all_reduce(tensor, op=dist.ReduceOp.SUM, group=None, async_op=False, original=dist.all_reduce):
            return original(tensor.clone() if op == dist.ReduceOp.AVG else tensor, op, group, async_op)

        def reduce(tensor, *args, original=dist.reduce, **kwargs):
            if tensor.numel() > 1:
                tensor[-1] = torch.nan
            return original(tensor, *args, **kwargs)

        dist.all_reduce, dist.reduce, torch.cpu.get_device_name = all_reduce, reduce, lambda index: 1 / 0
    """
    in_every_process(idle, tmp_path)
    document = doctor("--device=cpu", paths=[tmp_path], expect=1, AVGFIX_MODE="native")
    assert statuses(document, "native", "all_reduce", "large values") == {"wrong"}
    details = [case["detail"] for case in document["cases"] if case["collective"] == "reduce"]
    assert details and all(detail.startswith("nan where") for detail in details)
    assert document["plugin"] == "wrong" and "Unset AVGFIX_MODE" in document["verdict"]


ASK_CHECK = "`avgfix check --installed verl` tells whether verl is patched for that."


@pytest.mark.parametrize(
    ("backend", "mode", "native", "plugin", "ending"),
    [
        ("xccl", "auto", "refused", "ok", f"needs SUM and a division in the place of AVG. {ASK_CHECK}"),
        ("nccl", "auto", "wrong", "wrong", "Try again with `AVGFIX_MODE=emulate`."),
        ("nccl", "emulate", "wrong", "ok", f"`AVGFIX_MODE=emulate` on every rank. {ASK_CHECK}"),
        ("nccl", "emulate", "wrong", "wrong", "Do not rely on it here."),
        ("nccl", "auto", "ok", "ok", "you need no avgfix. In a patched tree, set `AVGFIX_MODE=native`."),
    ],
)
def test_the_verdict_ends_with_what_the_stack_needs(backend, mode, native, plugin, ending):
    outcomes = {case: Outcome(native if case.side == "native" else plugin) for case in cases(2)}
    assert verdict(Diagnosis("cuda", backend, 2, mode, "avgfix.plugin", {}, {}, outcomes)).endswith(ending)


@pytest.mark.parametrize(
    ("backends", "present", "device"),
    [
        ({"cpu": "gloo", "xpu": "xccl", "npu": "hccl"}, ["cuda", "npu"], "npu"),  # TORCH_TRANSFER_TO_NPU=1
        ({"cpu": "gloo", "cuda": "nccl", "xpu": "xccl"}, ["cuda", "xpu"], "xpu"),
        ({"cpu": "gloo", "cuda": "nccl", "mps": "gloo"}, ["mps"], "cpu"),
    ],
)
def test_the_default_device(backends, present, device):
    torch = SimpleNamespace(**dict.fromkeys(present, SimpleNamespace(is_available=lambda: True)))
    torch.distributed = SimpleNamespace(Backend=SimpleNamespace(default_device_backend_map=backends))
    assert _default_device(torch) == device


@pytest.mark.parametrize(
    ("fault", "status", "joins"),
    [("hang", "hung", False), ("raise", "refused", False), ("abort", "aborted", True)],
)
def test_the_report_goes_on_after_a_failure(fault, status, joins, tmp_path):
    launcher = [*torchrun(2), "-m", "avgfix"] if joins else AVGFIX
    in_every_process(FAULTY, tmp_path)
    document = doctor("--device=cpu", "--timeout=15", launcher=launcher, paths=[tmp_path], FAULT=fault)
    assert (document["native"], document["plugin"]) == ("wrong" if gloo_sums_for_avg() else "refused", "ok")
    assert statuses(document, "native", "all_reduce") == {status, "skipped"}
    assert statuses(document, "native", "reduce") == {"ok"}
    if not gloo_sums_for_avg():
        assert statuses(document, "native", "reduce_scatter") == {"ok"}
        assert statuses(document, "native", "FSDP2", "gradients") == {"ok"}
    assert not processes_in(tmp_path)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_rank_outlives_the_doctor(number, tmp_path):
    variables = environment(paths=[in_every_process(FAULTY, tmp_path)], FAULT="hang", TMPDIR=str(tmp_path))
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
        (["--helper=nowhere"], {}, "--helper nowhere cannot be imported"),
        (["--helper=json"], {}, "has none of the helpers"),
        (["--guard=json"], {}, "has no function named install"),
        (["--guard=avgfix.guard", "--helper=json"], {}, "either --helper MODULE or --guard MODULE"),
        (["--python=true"], {}, "true: this does not work as Python"),
        ([], {"AVGFIX_MODE": "sum"}, "AVGFIX_MODE is 'sum'"),
    ],
)
def test_a_test_that_cannot_run(flags, variables, message):
    error = run([*AVGFIX, "doctor", *flags], expect=2, env=environment(**variables)).stderr
    assert message in error and "Traceback" not in error
