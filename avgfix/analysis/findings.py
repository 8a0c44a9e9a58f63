"""What a scan produces: findings for people, and fixes for the codemods."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import Literal

from avgfix.analysis.syntax.source import Span

Level = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    """One report about one place. Lines and columns count from 1, and columns count characters."""

    code: str
    path: str
    line: int
    column: int
    end_line: int
    end_column: int
    level: Level
    fixable: bool
    message: str
    advice: str
    source_line: str


@dataclass(frozen=True)
class Problem:
    """Something that may hold a site, and could not be checked."""

    path: str
    message: str
    line: int | None = None


@dataclass(frozen=True)
class Report:
    """The result of a scan."""

    files_scanned: int
    findings: tuple[Finding, ...]
    errors: tuple[Problem, ...]
    notes: tuple[str, ...] = ()

    def exit_code(self, strict: bool = False) -> int:
        """Give the verdict, for every command and format. 0 means that all was checked, and no AVG is known of."""
        if self.errors:
            return 2
        fails = any(strict or finding.level == "error" for finding in self.findings)
        return 1 if fails else 0


NOTHING = Report(0, (), ())


def combined(*reports: Report) -> Report:
    return Report(
        sum(report.files_scanned for report in reports),
        tuple(dict.fromkeys(finding for report in reports for finding in report.findings)),
        tuple(dict.fromkeys(error for report in reports for error in report.errors)),
        tuple(dict.fromkeys(note for report in reports for note in report.notes)),
    )


class Action(Enum):
    DROP_OP = "call the helper instead, without the op argument"
    SWAP = "put the helper in the place of this function"
    FOLLOW = "call the helper on the module that this call shards"
    WRAP = "pass this expression through the helper"
    COPY = "write the plugin to a file"


@dataclass(frozen=True)
class Fix:
    """A change that a rule asks for. The codemods decide how to write it."""

    action: Action
    path: str  # the file to edit, or the copy to write
    span: Span = Span(0, 0, 0, 0)  # noqa: RUF009
    helper: str = ""
    op: Span | None = None  # for DROP_OP
    fallback: str = ""  # for DROP_OP: the helper with torch's own arguments, for when the op must stay


@dataclass(frozen=True)
class Site:
    """A finding with its fixes, of which it has none if it needs a person."""

    path: str  # absolute
    finding: Finding
    fixes: tuple[Fix, ...]
    lines: range  # those on which a suppression would cover it
