"""After a clean `check`, no AVG is sent."""

import json
import sys

import pytest

from tests.support import ROOT
from tests.support.processes import environment, run
from tests.support.programs import STAND_IN
from tests.support.ranks import results_on_two_ranks
from tests.support.trees import avgfix, report, write

PROGRAMS = {path.stem: path.read_text() for path in sorted((ROOT / "tests/false_cleans").glob("*.py"))}
ENTRY = "\n\ndef shape_main():\n    main()\n    return torch.ones(1)\n"


@pytest.mark.slow
def test_each_program_is_fixed_or_still_reported(tmp_path):
    for package in ("before", "after"):
        write(
            tmp_path / package, {"__init__.py": "", **{f"{name}.py": text + ENTRY for name, text in PROGRAMS.items()}}
        )
    reported = set()
    for name in PROGRAMS:  # each by itself, so that no program's doubt covers another's
        alone = write(tmp_path / "alone" / name, {"__init__.py": "", f"{name}.py": PROGRAMS[name] + ENTRY})
        findings = report(alone)["findings"]
        needs_a_person = not all(finding["fixable"] for finding in findings)
        assert findings
        avgfix("apply", alone, "--helper=avgfix.plugin", "--strict", expect=int(needs_a_person))
        write(tmp_path / "after", {f"{name}.py": (alone / f"{name}.py").read_bytes()})
        reported |= {name} if any(finding["level"] == "error" for finding in report(alone)["findings"]) else set()
    modules = [f"{package}.{name}" for package in ("before", "after") for name in PROGRAMS]
    refused = {
        key.removesuffix(".shape_main")
        for key, result in results_on_two_ranks(tmp_path, *modules).items()
        if result != [1]
    }
    assert refused == {f"before.{name}" for name in PROGRAMS} | {f"after.{name}" for name in reported}
    assert len(reported) <= 3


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
