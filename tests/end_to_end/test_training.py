"""verl 0.9.1's real SFT trainer, with FSDP2 on two CPU ranks. Each cure must equal native AVG, bit for bit."""

import re

import pytest

from tests.support.processes import AVGFIX

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("training")]

AUDIT = [*AVGFIX, "audit", "--"]
SENDERS = [
    ("240", "reduce_scatter_tensor", "transformer_impl.py", " (via FSDP2)"),
    ("12", "all_reduce", "engine_workers.py", ""),
    ("4", "all_reduce", "sft_trainer.py", ""),
]


def audited(training):
    return re.findall(r"(\d+)  (\w+) +\S*/(\w+\.py):\d+(.*)", training.output.split("avgfix audit:")[1])


def test_unpatched_it_logs_half_its_loss_and_audit_sees_why(train, native):
    training = train("stock", "double", prefix=AUDIT)
    assert training.returncode == 1 and audited(training) == SENDERS
    assert training.metrics["train/loss"] == [loss / 2 for loss in native.metrics["train/loss"]]


def test_patched(train, native):
    training = train("patched", "refuse", prefix=AUDIT)
    training.assert_equals(native)
    assert "No AVG reached a process group" in training.output


def test_with_nothing_but_the_guard_in_the_platforms_constructor(train, native):
    training = train("stock", "refuse", guard=True, prefix=AUDIT)
    training.assert_equals(native)
    assert audited(training) == SENDERS and "The guard caught AVG 256 times" in training.output


def test_a_hook_that_comes_after_verls_engine(train, native):
    training = train("stock", "double", modules=["verl.workers.engine_workers", "avgfix.autoload"])
    training.assert_equals(native)
    assert "already. Install the hook earlier" in training.output


def test_fsdp1_which_is_verls_default(train):
    native = train("stock", "gloo", engine="fsdp1")
    train("patched", "refuse", engine="fsdp1").assert_equals(native)
    assert "refuses ReduceOp.AVG in allreduce" in train("stock", "refuse", engine="fsdp1").output
