"""`doctor`'s diagnosis, as text to paste into a bug report and as JSON."""

from __future__ import annotations

import json

from avgfix.report.terminal import Paint, printable
from avgfix.verify.diagnosis import DTYPES, SIDES, SKIPPED, Case, Diagnosis

_WIDTH = 9
_COLOURS = {"ok": "green", "overflow": "dim", SKIPPED: "dim", "": "dim"}


def verdict(diagnosis: Diagnosis) -> str:
    native, plugin = map(diagnosis.verdict, SIDES)
    statuses = {outcome.status for case, outcome in diagnosis.outcomes.items() if case.side == "native"}
    failure = "hangs" if "hung" in statuses else "aborts the process" if "aborted" in statuses else "is refused"
    first = {"ok": "is right in every case tried", "wrong": "gives WRONG NUMBERS", "refused": failure}[native]
    if plugin != "ok":
        fault = "gives WRONG NUMBERS" if plugin == "wrong" else "fails"
        hint = "Unset AVGFIX_MODE and try again." if diagnosis.mode == "native" else "Do not rely on it here."
        return f"Native AVG {first}. The plugin {fault}. {hint}"
    if native == "ok":
        return f"Native AVG {first}, and so is the plugin. This stack does not seem to need avgfix."
    return f"Native AVG {first}. The plugin is right. This stack needs avgfix: run `avgfix apply`."


def as_text(diagnosis: Diagnosis, paint: Paint) -> str:
    def cell(case: Case) -> str:
        status = diagnosis.outcomes[case].status if case in diagnosis.outcomes else ""
        return paint(status.ljust(_WIDTH), _COLOURS.get(status, "red"))

    lines = [
        f"avgfix doctor: {diagnosis.ranks} ranks, device {diagnosis.device}, backend {diagnosis.backend}, "
        f"AVGFIX_MODE {diagnosis.mode}",
        ", ".join(f"{name} {version}" for name, version in diagnosis.versions.items()),
        "",
        " " * 25 + "native AVG".ljust(3 * _WIDTH + 2) + "plugin",
        " " * 25 + "  ".join("".join(dtype.ljust(_WIDTH) for dtype in DTYPES) for _ in SIDES),
    ]
    for row in dict.fromkeys(case[1:3] for case in diagnosis.outcomes):
        sides = ("".join(cell(Case(side, row[0], row[1], dtype)) for dtype in DTYPES) for side in SIDES)
        lines.append(" ".join(row).ljust(25) + "  ".join(sides))
    details: dict[tuple[str, ...], str] = {}
    for case, outcome in diagnosis.outcomes.items():
        if outcome.detail:
            details.setdefault((*case[:2], outcome.status), f"{' '.join(case)}: {printable(outcome.detail)}")
    lines += ["", *details.values()] if details else []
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
        "versions": diagnosis.versions,
        "cases": [case._asdict() | outcome._asdict() for case, outcome in diagnosis.outcomes.items()],
    }
    return json.dumps(document, indent=2)
