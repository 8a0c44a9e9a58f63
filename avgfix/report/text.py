"""Findings for people."""

from __future__ import annotations

from collections.abc import Sequence

from avgfix.analysis.findings import Finding, Problem, Report
from avgfix.errors import located, printable
from avgfix.report.terminal import Paint, plural

_MAX_SHOWN = 160  # characters of a source line


def finding_text(finding: Finding, paint: Paint) -> str:
    colour = "red" if finding.level == "error" else "yellow"
    line = finding.source_line
    start = finding.column - 1
    end = finding.end_column - 1 if finding.end_line == finding.line else len(line)
    skipped = len(line) - len(line.lstrip()) if start < _MAX_SHOWN else start
    line = line.replace("\t", " ")
    before = printable(line[skipped:start])
    marked = printable(line[start:end])
    after = printable(line[end:])
    shown = (before + marked + after)[:_MAX_SHOWN]
    carets = " " * len(before) + "^" * max(min(len(marked), _MAX_SHOWN - len(before)), 1)
    number = str(finding.line)
    place = f"{printable(finding.path)}:{finding.line}:{finding.column}"
    label = "fix" if finding.fixable else "fix by hand"
    return (
        f"{paint(place, 'bold')}: {paint(f'{finding.level} {finding.code}', colour)} {printable(finding.message)}\n"
        f"  {paint(f'{number} |', 'dim')} {shown}\n"
        f"  {paint(' ' * len(number) + ' |', 'dim')} {paint(carets, colour)}\n"
        f"  {paint(f'{label}:', 'cyan')} {printable(finding.advice)}\n"
    )


def problem_text(problem: Problem) -> str:
    return printable(located(problem.path, problem.line, problem.message))


def tally(findings: Sequence[Finding]) -> str:
    counts = {level: sum(finding.level == level for finding in findings) for level in ("error", "warning")}
    return " and ".join(plural(count, level) for level, count in counts.items() if count)


def summary(report: Report) -> str:
    scanned = plural(report.files_scanned, "file")
    unread = f" {plural(len(report.errors), 'file')} could not be checked." if report.errors else ""
    if not report.findings:
        return f"Nothing found in {scanned}.{unread}" if unread else f"Clean: nothing found in {scanned}."
    fixable = sum(finding.fixable for finding in report.findings)
    return f"Found {tally(report.findings)} in {scanned}; `avgfix apply` can fix {fixable or 'none'}.{unread}"
