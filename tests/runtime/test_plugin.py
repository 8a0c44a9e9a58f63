"""The plugin, the guard and the hook on real processes. The checks themselves are in ranks/."""

import functools
import sys

import pytest

from tests import xccl_rules
from tests.support.processes import run
from tests.support.ranks import checks_in, launch

pytestmark = pytest.mark.slow

LAUNCHES = [
    ("collectives", 2, "refuse"),
    ("collectives", 3, "gloo"),
    ("devices", 1, "gloo"),
    ("fsdp", 3, "refuse"),
    ("fsdp", 4, "refuse"),
    ("guard", 3, "below"),
    ("guard", 3, "double"),
    ("mixed_calls", 3, "below"),
    ("strict_backend", 3, "gloo"),
    ("hook", 2, "refuse"),
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    @functools.cache
    def of(*settings):
        try:
            if settings[0] == "strict_backend":
                xccl_rules.build()
            return launch(*settings, tmp_path_factory.mktemp("ranks"))
        except Exception as error:  # remembered, so that a failed launch is not tried again for every check
            return dict.fromkeys(checks_in(settings[0]), repr(error))

    return of


def on_one_worker(name, ranks, backend):
    """So that each launch happens once, and the backend with xccl's rules is compiled once."""
    return pytest.mark.xdist_group("xccl_rules" if name == "strict_backend" else f"{name}-{ranks}-{backend}")


@pytest.mark.parametrize(
    ("name", "ranks", "backend", "check"),
    [
        pytest.param(*settings, check, marks=on_one_worker(*settings))
        for settings in LAUNCHES
        for check in checks_in(settings[0])
    ],
)
def test_on_ranks(name, ranks, backend, check, results):
    failure = results(name, ranks, backend)[check]
    assert not failure, failure


UNIT_TEST = """
from unittest import mock
import torch, torch.distributed as dist
from avgfix import plugin

for group in (None, "data parallel", object(), mock.Mock(), mock.MagicMock()):
    with mock.patch.multiple(dist, all_reduce=mock.DEFAULT, get_world_size=lambda group=None: 2) as mocks:
        plugin.all_reduce_avg(loss := torch.tensor(4.0), group)
    mocks["all_reduce"].assert_called_once_with(loss, op=dist.ReduceOp.AVG, group=group, async_op=False)
    plugin.with_safe_avg(functional := mock.Mock())(loss, "avg", group)
    functional.assert_called_once_with(loss, "avg", group)
    assert loss.item() == 4
"""


def test_a_unit_test_that_replaces_the_collective_needs_no_process_group():
    run([sys.executable, "-c", UNIT_TEST])
