"""A whole environment's findings, summed up by distribution."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from avgfix.errors import printable
from avgfix.report.terminal import plural
from avgfix.report.text import summary
from avgfix.runs.environment import Checked
from avgfix.tree.installed import Installed


def as_json_keys(results: Sequence[Checked], installed: Installed) -> dict[str, object]:
    rows = [
        {
            "name": result.name,
            "version": result.version,
            "files_scanned": result.report.files_scanned,
            "findings": len(result.report.findings),
            "fixable": sum(finding.fixable for finding in result.report.findings),
        }
        for result in results
    ]
    return {"distributions": rows, "python": installed.python, "has_torch": installed.has_torch}


def as_text(results: Sequence[Checked], installed: Installed, flags: Sequence[str]) -> str:
    flagged = [result for result in results if result.report.findings or result.report.errors]
    checked = f"Checked {plural(len(results), 'distribution')} of {printable(installed.python)}"
    last = f"{checked}, leaving out torch and avgfix."
    return "\n".join([*with_commands(flagged, flags, flags), "", last]) if flagged else last


def with_commands(results: Sequence[Checked], apply_flags: Sequence[str], check_flags: Sequence[str]) -> list[str]:
    """List each distribution's tally, and then the commands for them."""
    titles = [printable(f"{result.name} {result.version}".strip()) for result in results]
    width = max(map(len, titles))
    lines = [f"{title.ljust(width)}  {summary(result.report)}" for title, result in zip(titles, results, strict=True)]
    if commands := [_command("apply", result.fixable, apply_flags) for result in results if result.fixable]:
        lines += ["", "To fix them:", *commands]
    if commands := [_command("check", result.by_hand, check_flags) for result in results if result.by_hand]:
        lines += ["", "To see what needs a person:", *commands]
    return lines


def _command(verb: str, names: Sequence[str], flags: Sequence[str]) -> str:
    targets = [word for name in names for word in ("--installed", name)]
    return "  " + printable(shlex.join(["avgfix", verb, *targets, *flags]))
