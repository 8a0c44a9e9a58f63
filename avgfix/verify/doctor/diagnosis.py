"""What `doctor` tests, and what it concludes. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from avgfix.analysis.torch_api.table import COLLECTIVES, FORCE_SUM

SIDES = ("native", "plugin")
DTYPES = ("fp32", "bf16", "fp16")
LARGE_VALUES = "large values"
LARGE_TENSORS = "large tensors"
DIVIDE_FACTOR = "divide factor"


def _helpers_for(name: str) -> list[str]:
    return sorted({collective.helper for collective in COLLECTIVES if collective.main_name == name})


# The helpers that each collective's cases call, as far as the module under test has them.
HELPERS = {
    "all_reduce": ["all_reduce_avg", *_helpers_for("all_reduce")],
    "reduce": _helpers_for("reduce"),
    "reduce_scatter": _helpers_for("reduce_scatter_tensor"),
    "FSDP2": [FORCE_SUM],
    "HSDP": [FORCE_SUM],
}

# From harmless to worst. An overflow is what a healthy backend gives when it sums large fp16 values first.
STATUSES = ("absent", "ok", "overflow", "refused", "hung", "aborted", "wrong")
SKIPPED = "skipped"


class Case(NamedTuple):
    side: str
    collective: str
    form: str
    dtype: str


class Outcome(NamedTuple):
    status: str
    detail: str = ""


def worst(outcomes: list[Outcome]) -> Outcome:
    return max(outcomes, key=lambda outcome: STATUSES.index(outcome.status))


def cases(ranks: int) -> list[Case]:
    """List the cases, with the plugin's first: a failed native AVG can leave a device in a bad state."""
    forms = ("sync", "async", LARGE_TENSORS)
    rows = [(collective, form) for collective in ("all_reduce", "reduce", "reduce_scatter") for form in forms]
    kinds = ("FSDP2", "HSDP") if ranks >= 4 and ranks % 2 == 0 else ("FSDP2",)
    rows += [(kind, form) for kind in kinds for form in ("gradients", DIVIDE_FACTOR)]
    tests = [(*row, dtype) for row in rows for dtype in DTYPES] + [("all_reduce", LARGE_VALUES, "fp16")]
    return [Case(side, *test) for side in ("plugin", "native") for test in tests]


@dataclass(frozen=True)
class Diagnosis:
    """The outcome of every case, and the stack that they ran on."""

    device: str
    backend: str
    ranks: int
    mode: str
    helper: str
    versions: dict[str, str]
    settings: dict[str, str]  # oneCCL's variables
    outcomes: dict[Case, Outcome]

    def statuses(self, side: str) -> set[str]:
        found = set()
        for case, outcome in self.outcomes.items():
            # With a divide factor FSDP2 sends PREMUL_SUM, so a refusal there says nothing about AVG.
            is_premul_sum = case.side == "native" and case.form == DIVIDE_FACTOR
            if case.side == side and (outcome.status == "wrong" or not is_premul_sum):
                found.add(outcome.status)
        return found

    def verdict(self, side: str) -> str:
        statuses = self.statuses(side)
        if "wrong" in statuses:
            return "wrong"
        return "ok" if statuses <= {"ok", "overflow", "absent"} else "refused"
