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


@pytest.mark.parametrize("jump", ["return", "break", "continue", "yield", "yield from others", "await others"])
def test_force_sum_after_a_jump_does_not_count(jump, check_marked):
    check_marked(f"""
        from torch.distributed.fsdp import fully_shard


        {"async " if "await" in jump else ""}def shard(layers, others):
            for layer in layers:
                fully_shard(layer)  # expect: FSDP001
                if others:
                    {jump}
                layer.set_force_sum_reduction_for_comms(True)
    """)
