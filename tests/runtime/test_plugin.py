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
            xccl_rules.build()
            return launch(*settings, tmp_path_factory.mktemp("ranks"))
        except Exception as error:  # remembered, so that a failed launch is not tried again for every check
            return dict.fromkeys(checks_in(settings[0]), repr(error))

    return of


@pytest.mark.parametrize(
    ("name", "ranks", "backend", "check"),
    [
        pytest.param(*settings, check, marks=pytest.mark.xdist_group(f"launch{index}"))  # so that it happens once
        for index, settings in enumerate(LAUNCHES)
        for check in checks_in(settings[0])
    ],
)
def test_on_ranks(name, ranks, backend, check, results):
    failure = results(name, ranks, backend)[check]
    assert not failure, failure
