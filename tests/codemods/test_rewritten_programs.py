"""Rewritten programs, run on the backend that refuses AVG."""

import re

import pytest

from tests.support import ROOT
from tests.support.ranks import results_on_two_ranks
from tests.support.trees import avgfix, write
from tests.support.wheels import unpack

pytestmark = pytest.mark.slow

PROGRAM = (ROOT / "tests/cases/runnable.py").read_text()
FLAGS = {"unpatched": None, "copied": [], "installed": ["--helper=avgfix.plugin"], "vendor": ["--helper=acme.comm"]}


def test_every_shape_with_every_source_of_helpers(tmp_path):
    write(tmp_path, {"acme/comm.py": "from avgfix.plugin import *\n"})
    for package, flags in FLAGS.items():
        write(tmp_path, {f"{package}/__init__.py": "", f"{package}/m.py": PROGRAM})
        if flags is not None:
            avgfix("apply", package, *flags)
    assert results_on_two_ranks(tmp_path, *(f"{package}.m" for package in FLAGS)) == {
        f"{package}.m.{shape}": "refused" if package == "unpatched" else [1.5]
        for package in FLAGS
        for shape in re.findall(r"def (shape_\w+)", PROGRAM)
    }


def test_verls_reduce_timing(tmp_path):
    program = """
        from unittest import mock
        import torch, torch.distributed as dist
        from verl.utils.profiler import performance

        def timing(*op):
            with mock.patch.object(performance, "get_device_id", lambda: "cpu"):
                return torch.tensor(performance.reduce_timing({"step": dist.get_rank() + 1.0}, *op)["step"])

        shape_mean = timing
        shape_maximum = lambda: timing(dist.ReduceOp.MAX)
    """
    avgfix("apply", write(unpack("verl==0.9.1", tmp_path), {"timing.py": program}) / "verl")
    assert results_on_two_ranks(tmp_path, "timing") == {"timing.shape_mean": [1.5], "timing.shape_maximum": [2.0]}
