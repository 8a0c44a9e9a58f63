"""The plugin, the guard and the hook on real processes. The checks themselves are in ranks/."""

import functools

import pytest

from tests import xccl_rules
from tests.support.ranks import checks_in, launch

pytestmark = pytest.mark.slow

LAUNCHES = [
    ("collectives", 2, "refuse"),
    ("collectives", 3, "gloo"),
    ("fsdp", 3, "refuse"),
    ("fsdp", 4, "refuse"),
    ("guard", 3, "below"),
    ("guard", 3, "double"),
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
