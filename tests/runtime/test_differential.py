"""Drawn programs of collectives against the exact mean. `python -m tests.differential 0 20000` runs many more."""

import pytest

from tests.differential import programs, run_programs


@pytest.mark.slow
@pytest.mark.xdist_group("xccl_rules")
def test_every_rank_gets_the_mean_or_a_documented_error():
    failures, tally = run_programs(0, 500)
    assert not failures, "\n".join(failures[:10])
    assert tally["outcome: the mean"] > 400
    drawn = {
        "backend": programs.BACKENDS,
        "cure": programs.CURES,
        "members": programs.GROUPS,
        "collective": [*programs.IN_PLACE, *programs.SCATTERS],
        "block": ["", *programs.MANAGERS, *programs.RAW_BLOCKS],
        "dtype": [*programs.FLOATS, *programs.INTEGERS, "bool", "complex64"],
        "aliasing": ["same", "tied", "within", "overlapping", "in place"],
        "call": programs.CALLS,
        "wait": programs.WAITS,
        "order": programs.ORDERS,
        "mode": ["inference", "inference throughout"],
        "compiler": ["eager", "aot_eager"],
        "ways of calling at once": [1, 2, 3],
    }
    assert [f"{name}: {value}" for name in drawn for value in drawn[name] if f"{name}: {value}" not in tally] == []
