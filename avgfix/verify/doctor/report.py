"""`doctor`'s diagnosis, as text to paste into a bug report and as JSON."""

from __future__ import annotations

import json
import re

from avgfix.errors import printable
from avgfix.report.terminal import Paint
from avgfix.tree.stamp import PLUGIN
from avgfix.verify.doctor.diagnosis import DIVIDE_FACTOR, DTYPES, SIDES, SKIPPED, Case, Diagnosis

_LABEL = 30
_WIDTH = 9
_COLOURS = {"ok": "green", "overflow": "dim", "absent": "dim", SKIPPED: "dim", "": "dim"}


def verdict(diagnosis: Diagnosis) -> str:
    """Say what was found, and end with what this stack needs."""
    if diagnosis.verdict("plugin") != "ok":
        advice = _if_helpers_fail(diagnosis)
    elif diagnosis.verdict("native") != "ok":
        advice = _if_avg_fails(diagnosis)
    else:
        advice = _if_all_is_right(diagnosis)
    name = "The plugin" if diagnosis.helper == PLUGIN else diagnosis.helper
    return f"Native AVG {_how_avg_fares(diagnosis)}. {name} {_how_helpers_fare(diagnosis)}. {advice}"


def _how_avg_fares(diagnosis: Diagnosis) -> str:
    if diagnosis.verdict("native") == "ok":
        return "is right in every case tried"
    statuses = diagnosis.statuses("native")
    if "wrong" in statuses:
        return "gives WRONG NUMBERS"
    if "hung" in statuses:
        return "hangs"
    return "aborts the process" if "aborted" in statuses else "is refused"


def _how_helpers_fare(diagnosis: Diagnosis) -> str:
    statuses = diagnosis.statuses("plugin")
    if diagnosis.verdict("plugin") == "ok":
        return "is right in the helpers that it has" if "absent" in statuses else "is right"
    return "gives WRONG NUMBERS" if "wrong" in statuses else "fails"


def _passes_for_nccl(diagnosis: Diagnosis) -> bool:
    is_nccl = "nccl" in re.split("[:,]", diagnosis.backend) and "ROCm" not in diagnosis.versions
    return diagnosis.helper == PLUGIN and is_nccl


def _if_helpers_fail(diagnosis: Diagnosis) -> str:
    if diagnosis.is_guard and diagnosis.mode == "auto" and "nccl" in diagnosis.backend:
        return "By default a guard leaves a backend called nccl alone. Try again with `AVGFIX_MODE=emulate`."
    if diagnosis.mode != "emulate" and _passes_for_nccl(diagnosis):
        return "It keeps native AVG on a backend called nccl. Try again with `AVGFIX_MODE=emulate`."
    return "Unset AVGFIX_MODE and try again." if diagnosis.mode == "native" else "Do not rely on it here."


def _if_avg_fails(diagnosis: Diagnosis) -> str:
    if diagnosis.is_guard:
        return (
            "This backend needs that guard on every rank. FSDP2's divide factor is no AVG, and may need patched code."
        )
    target = "--installed verl"
    if diagnosis.helper != PLUGIN:
        target += f" --helper {diagnosis.helper}"
    need = "This backend needs SUM and a division in the place of AVG"
    if _passes_for_nccl(diagnosis):
        need += ", and `AVGFIX_MODE=emulate` on every rank"
    return f"{need}. `avgfix check {target}` tells whether verl is patched for that."


def _if_all_is_right(diagnosis: Diagnosis) -> str:
    collectives = ", ".join(dict.fromkeys(case.collective for case in diagnosis.outcomes))
    text = (
        f"That covers {collectives}; {', '.join(DTYPES)}; from one element to over 2 MiB; {diagnosis.ranks} ranks. "
        "Other sizes, ranks and backend settings may take other paths."
    )
    with_factor = (case for case in diagnosis.outcomes if (case.side, case.form) == ("native", DIVIDE_FACTOR))
    if any(diagnosis.outcomes[case].status != "ok" for case in with_factor):
        text += " FSDP2 with a gradient divide factor works here only patched, and without AVGFIX_MODE=native."
    if diagnosis.device == "cpu":
        return f"{text} It tested only CPUs. For an accelerator, run `avgfix doctor` on a node that has one."
    return f"{text} If yours are like these, you need no avgfix. In a patched tree, set `AVGFIX_MODE=native`."


def as_text(diagnosis: Diagnosis, paint: Paint) -> str:
    def cell(case: Case) -> str:
        status = diagnosis.outcomes[case].status if case in diagnosis.outcomes else ""
        return paint(status.ljust(_WIDTH), _COLOURS.get(status, "red"))

    lines = [
        f"avgfix doctor: {diagnosis.ranks} ranks, device {diagnosis.device}, backend {diagnosis.backend}, "
        f"AVGFIX_MODE {diagnosis.mode}",
        ", ".join(f"{name} {version}" for name, version in diagnosis.versions.items()),
        *(printable(f"{name}={value}") for name, value in diagnosis.settings.items()),
        "",
        " " * _LABEL + "native AVG".ljust(3 * _WIDTH + 2) + diagnosis.helper.removeprefix("avgfix."),
        " " * _LABEL + "  ".join("".join(dtype.ljust(_WIDTH) for dtype in DTYPES) for _ in SIDES),
    ]
    for collective, form in dict.fromkeys((case.collective, case.form) for case in diagnosis.outcomes):
        sides = ("".join(cell(Case(side, collective, form, dtype)) for dtype in DTYPES) for side in SIDES)
        lines.append(f"{collective} {form}".ljust(_LABEL) + "  ".join(sides))
    details: dict[tuple[str, ...], str] = {}  # only the first of each kind is shown
    for case, outcome in diagnosis.outcomes.items():
        if outcome.detail:
            kind = (case.side, case.collective, outcome.status)
            label = case._replace(side="guard") if diagnosis.is_guard and case.side == "plugin" else case
            details.setdefault(kind, f"{' '.join(label)}: {printable(outcome.detail)}")
    if details:
        lines += ["", *details.values()]
    lines += ["", paint(f"Verdict: {verdict(diagnosis)}", "bold")]
    return "\n".join(line.rstrip() for line in lines)


def as_json(diagnosis: Diagnosis) -> str:
    document = {
        "schema": 1,
        **{side: diagnosis.verdict(side) for side in SIDES},
        "verdict": verdict(diagnosis),
        "device": diagnosis.device,
        "backend": diagnosis.backend,
        "ranks": diagnosis.ranks,
        "mode": diagnosis.mode,
        "helper": diagnosis.helper,
        "is_guard": diagnosis.is_guard,
        "versions": diagnosis.versions,
        "settings": diagnosis.settings,
        "cases": [case._asdict() | outcome._asdict() for case, outcome in diagnosis.outcomes.items()],
    }
    return json.dumps(document, indent=2)
