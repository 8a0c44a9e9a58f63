"""Each file or folder in cases/ marks the lines that must be reported. No other line may be."""

import pytest

from tests.support import ROOT
from tests.support.trees import snapshot

CASES = sorted((ROOT / "tests/cases").glob("[a-z]*"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case, check_marked):
    check_marked(snapshot(case) if case.is_dir() else {case.name: case.read_bytes()})


@pytest.mark.parametrize("case", [case for case in CASES if case.is_file()], ids=lambda case: case.name)
def test_case_inside_a_package(case, check_marked):
    check_marked({"fork/__init__.py": "", f"fork/{case.name}": case.read_bytes()})
