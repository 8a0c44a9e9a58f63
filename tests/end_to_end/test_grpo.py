"""verl 0.9.1's real GRPO trainer under Ray. `make grpo` runs this."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import grpo, sft
from tests.support.trees import sources
from tests.support.wheels import unpack

pytestmark = [pytest.mark.slow, pytest.mark.grpo, pytest.mark.timeout(1200)]


def test_stock_verl_with_the_hook_on_a_refusing_backend_equals_native_training(tmp_path):
    verl, inputs = unpack("verl==0.9.1", tmp_path / "verl"), sft.make_inputs(tmp_path / "inputs")
    stock = sources(verl)
    with ThreadPoolExecutor() as pool:  # side by side, because Ray mostly starts one process at a time
        hooked_run = pool.submit(grpo.train, [verl], inputs, tmp_path / "hooked", "refuse", hook=True)
        native = grpo.train([verl], inputs, tmp_path / "native", "gloo")
    assert native.returncode == 0, native.output[-6000:]
    assert len(native.metrics) > 50 and native.weights and all(map(abs, native.metrics["actor/loss"]))

    hooked_run.result().assert_equals(native)
    assert sources(verl) == stock
