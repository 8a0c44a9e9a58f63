"""After a clean `check`, no AVG is sent."""

import json
import sys

import pytest

from tests.support import ROOT
from tests.support.processes import environment, run
from tests.support.programs import STAND_IN
from tests.support.ranks import results_on_two_ranks
from tests.support.trees import avgfix, write

PROGRAMS = {path.stem: path.read_text() for path in sorted((ROOT / "tests/false_cleans").glob("*.py"))}
# The AVG of these is lost, so a person must look. The wide fix cures them all the same.
LOST = {"class_made_by_type", "field_with_a_namesake", "overridden_method", "rest_of_a_mapping", "result_of_a_lambda"}
NOT_CURED = {"force_sum_off_after_if"}
ENTRY = "\n\ndef shape_main():\n    main()\n    return torch.ones(1)\n"


@pytest.mark.slow
def test_each_program_is_fixed_or_still_reported(tmp_path):
    for package in ("before", "after"):
        write(
            tmp_path / package, {"__init__.py": "", **{f"{name}.py": text + ENTRY for name, text in PROGRAMS.items()}}
        )
    for name in PROGRAMS:  # each by itself, so that no program's doubt covers another's
        alone = write(tmp_path / "alone" / name, {"__init__.py": "", f"{name}.py": PROGRAMS[name] + ENTRY})
        avgfix("check", alone, expect=1)
        avgfix("apply", alone, "--helper=avgfix.plugin", expect=int(name in LOST | NOT_CURED))
        write(tmp_path / "after", {f"{name}.py": (alone / f"{name}.py").read_bytes()})
    modules = [f"{package}.{name}" for package in ("before", "after") for name in PROGRAMS]
    refused = {
        key.removesuffix(".shape_main")
        for key, result in results_on_two_ranks(tmp_path, *modules).items()
        if result != [1]
    }
    assert refused == {f"before.{name}" for name in PROGRAMS} | {f"after.{name}" for name in NOT_CURED}


def test_a_name_that_an_unknown_operator_may_have_unpacked(check_marked):
    check_marked("""
        import torch.distributed._functional_collectives as funcol

        def mean(x, picker, group):
            return funcol.all_reduce(x, picker + ["avg"], group)  # expect: AVG006
    """)


@pytest.mark.parametrize("first_seed", [0, 200])
def test_generated_programs(first_seed):
    command = [sys.executable, "-m", "tests.oracle", first_seed, first_seed + 200]
    result = run(command, cwd=ROOT, env=environment(paths=[STAND_IN]))
    outcomes = json.loads(result.stdout)
    assert outcomes.keys() == {"fixed", "reported"} and outcomes["fixed"] > 60, result.stderr
