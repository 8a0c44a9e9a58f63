"""A whole environment's findings, summed up by distribution."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from avgfix.environment import Checked
from avgfix.report.terminal import plural, printable
from avgfix.report.text import summary


def as_rows(results: Sequence[Checked]) -> list[dict[str, object]]:
    return [
        {
            "name": distribution.name,
            "version": distribution.version,
            "files_scanned": report.files_scanned,
            "findings": len(report.findings),
            "fixable": sum(finding.fixable for finding in report.findings),
        }
        for distribution, report, _ in results
    ]


def as_text(results: Sequence[Checked], python: str | None) -> str:
    """Sum up by distribution. `python` is the interpreter that a command must name, if any."""
    flagged = [result for result in results if result.report.findings or result.report.errors]
    titles = [printable(f"{result.distribution.name} {result.distribution.version}") for result in flagged]
    lines = [
        f"{title.ljust(max(map(len, titles)))}  {summary(result.report)}"
        for title, result in zip(titles, flagged, strict=True)
    ]
    ending = ["--python", python] if python else []

    def command(verb: str, names: Iterable[str]) -> str:
        return "  " + printable(
            shlex.join(["avgfix", verb, *(word for name in names for word in ("--installed", name)), *ending])
        )

    if commands := [command("apply", result.fixable) for result in flagged if result.fixable]:
        lines += ["", "To fix them:", *commands]
    by_hand = [result for result in flagged if not all(finding.fixable for finding in result.report.findings)]
    if by_hand:
        lines += [
            "",
            "To see what needs a person:",
            *(command("check", [result.distribution.name]) for result in by_hand),
        ]
    return "\n".join(
        [*lines, *[""] * bool(lines), f"Checked {plural(len(results), 'distribution')}, leaving out torch and avgfix."]
    )
