"""Intel's own oneCCL, through the adapter in oneccl/. `make oneccl` runs this."""

import json

import pytest

from tests import oneccl
from tests.support.processes import AVGFIX, run

pytestmark = [pytest.mark.slow, pytest.mark.oneccl]


def test_doctor_says_refused():
    document = json.loads(run([*oneccl.launcher(), *AVGFIX, "doctor", "--backend=oneccl", "--format=json"]).stdout)
    assert (document["native"], document["plugin"]) == ("refused", "ok")
    assert any(oneccl.REFUSAL in case["detail"] for case in document["cases"])


def test_unpatched_verl_dies_of_oneccls_error(train):
    training = train("stock", "oneccl", prefix=oneccl.launcher())
    assert training.returncode != 0 and oneccl.REFUSAL in training.output


@pytest.mark.parametrize(("tree", "guard"), [("patched", False), ("stock", True)], ids=["apply", "guard"])
def test_each_cure_equals_native_gloo(tree, guard, train, native):
    train(tree, "oneccl", prefix=oneccl.launcher(), guard=guard).assert_equals(native)
