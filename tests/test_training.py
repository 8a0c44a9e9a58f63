"""verl 0.9.1's real SFT trainer, with FSDP2 on two CPU ranks."""

import re

import pytest

from tests import sft
from tests.support.processes import AVGFIX
from tests.support.trees import avgfix
from tests.support.wheels import unpack

pytestmark = pytest.mark.slow


def test_patched_training_on_a_refusing_backend_equals_native_training(tmp_path):
    verl, inputs = unpack("verl==0.9.1", tmp_path / "verl"), sft.make_inputs(tmp_path / "inputs")
    audit = [*AVGFIX, "audit", "--"]
    native = sft.train(verl, inputs, tmp_path / "native", "gloo")
    assert native.returncode == 0, native.output
    assert list(map(len, native.metrics.values())) == [4, 4, 2] and native.weights

    refused = sft.train(verl, inputs, tmp_path / "refused", "refuse")
    assert refused.returncode != 0 and "refuses ReduceOp.AVG in reduce_scatter" in refused.output

    audited = sft.train(verl, inputs, tmp_path / "audited", "gloo", prefix=audit)
    assert (audited.returncode, audited.metrics, audited.weights) == (1, native.metrics, native.weights)
    assert re.findall(r"(\d+)  (\w+) +\S*/(\w+\.py):\d+(.*)", audited.output.split("avgfix audit:")[1]) == [
        ("240", "reduce_scatter_tensor", "transformer_impl.py", " (via FSDP2)"),
        ("12", "all_reduce", "engine_workers.py", ""),
        ("4", "all_reduce", "sft_trainer.py", ""),
    ]

    avgfix("apply", verl / "verl")
    patched = sft.train(verl, inputs, tmp_path / "patched", "refuse", prefix=audit)
    assert patched.returncode == 0 and "No AVG reached a process group" in patched.output, patched.output
    assert (patched.metrics, patched.weights) == (native.metrics, native.weights)
