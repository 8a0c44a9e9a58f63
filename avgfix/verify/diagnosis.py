"""What `doctor` tests, and what it concludes. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

SIDES = ("native", "plugin")
DTYPES = ("fp32", "bf16", "fp16")
LARGE_VALUES = "large values"

# From harmless to worst. An overflow is what a healthy backend gives when it sums large fp16 values first.
STATUSES = ("ok", "overflow", "refused", "hung", "aborted", "wrong")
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
    rows = [(collective, form) for collective in ("all_reduce", "reduce_scatter") for form in ("sync", "async")]
    rows.append(("FSDP2", "gradients"))
    if ranks >= 4 and ranks % 2 == 0:
        rows.append(("HSDP", "gradients"))
    tests = [(*row, dtype) for row in rows for dtype in DTYPES] + [("all_reduce", LARGE_VALUES, "fp16")]
    return [Case(side, *test) for side in ("plugin", "native") for test in tests]


@dataclass(frozen=True)
class Diagnosis:
    device: str
    backend: str
    ranks: int
    mode: str
    versions: dict[str, str]
    outcomes: dict[Case, Outcome]

    def verdict(self, side: str) -> str:
        statuses = {outcome.status for case, outcome in self.outcomes.items() if case.side == side}
        return "wrong" if "wrong" in statuses else "ok" if statuses <= {"ok", "overflow"} else "refused"
