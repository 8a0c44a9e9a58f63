"""verl 0.9.1's real SFT trainer, with FSDP2 on two CPU ranks. Each cure must equal native AVG, bit for bit."""

import pytest

from tests.sft.audits import AUDIT, SENDERS, audited
from tests.support.processes import torchrun

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("training")]


def test_unpatched_it_logs_half_its_loss_and_audit_sees_why(train, native):
    training = train("stock", "double", prefix=AUDIT)
    assert training.returncode == 1 and audited(training) == SENDERS
    assert training.metrics["train/loss"] == [loss / 2 for loss in native.metrics["train/loss"]]


def test_patched_under_torchrun(train, native):
    training = train("patched", "refuse", prefix=AUDIT, launcher=torchrun)
    training.assert_equals(native)
    assert "No AVG reached a process group" in training.output


def test_a_hook_that_comes_after_verls_engine(train, native):
    training = train("stock", "double", modules=["verl.workers.engine_workers", "avgfix.autoload"])
    training.assert_equals(native)
    assert "already. Install the hook earlier" in training.output


def test_fsdp1_which_is_verls_default(train):
    native = train("stock", "gloo", engine="fsdp1")
    train("patched", "refuse", engine="fsdp1").assert_equals(native)
    assert "refuses ReduceOp.AVG in allreduce" in train("stock", "refuse", engine="fsdp1").output
