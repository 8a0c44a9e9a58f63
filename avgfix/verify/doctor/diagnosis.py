"""What `doctor` tests, and what it concludes. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from avgfix.analysis.torch_api.table import Takes

SIDES = ("native", "plugin")
DTYPES = ("fp32", "bf16", "fp16")
LARGE_VALUES = "large values"
LARGE_TENSORS = "large tensors"
DIVIDE_FACTOR = "divide factor"

# The row in which each of the table's collectives is tried, by what it takes.
ROWS = {
    Takes.TENSOR: "all_reduce",
    Takes.TENSORS: "all_reduce",
    Takes.TENSOR_AND_ROOT: "reduce",
    Takes.WHOLE: "reduce_scatter",
    Takes.WHOLES: "reduce_scatter",
    Takes.PARTS: "reduce_scatter",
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
    rows = [(collective, form) for collective in dict.fromkeys(ROWS.values()) for form in forms]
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
    is_guard: bool = False  # `helper` is a guard, and the plugin's side holds torch's own calls under it

    def statuses(self, side: str) -> set[str]:
        found = set()
        for case, outcome in self.outcomes.items():
            # With a divide factor FSDP2 sends PREMUL_SUM, so a refusal there says nothing about AVG.
            is_premul_sum = (case.side == "native" or self.is_guard) and case.form == DIVIDE_FACTOR
            if case.side == side and (outcome.status == "wrong" or not is_premul_sum):
                found.add(outcome.status)
        return found

    def verdict(self, side: str) -> str:
        statuses = self.statuses(side)
        if "wrong" in statuses:
            return "wrong"
        return "ok" if statuses <= {"ok", "overflow", "absent"} else "refused"
