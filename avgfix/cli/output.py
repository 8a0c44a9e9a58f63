"""Results go to standard output; progress, notes and errors go to standard error."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TextIO

from avgfix.analysis.findings import Finding, Report
from avgfix.errors import FileError, os_cause, printable
from avgfix.report.terminal import Paint, say_error
from avgfix.report.text import finding_text, problem_text

_DIFF_COLOURS = (("diff ", "bold"), ("--- ", "bold"), ("+++ ", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"{Paint(sys.stderr)('note:', 'cyan')} {printable(note)}", file=sys.stderr)


def say_problems(report: Report) -> None:
    say_notes(report.notes)
    for problem in report.errors:
        say_error(problem_text(problem))


def say_findings(findings: Iterable[Finding], stream: TextIO) -> None:
    for finding in findings:
        print(finding_text(finding, Paint(stream)), file=stream)


def say_patch(patch: bytes) -> None:
    """Print a patch: its exact bytes to a pipe or a file, and a readable form to a terminal."""
    if not sys.stdout.isatty():
        sys.stdout.flush()
        sys.stdout.buffer.write(patch)
        sys.stdout.buffer.flush()
        return
    paint = Paint(sys.stdout)
    for raw in patch.splitlines():
        line = printable(raw.decode(errors="replace").expandtabs())
        colour = next((colour for start, colour in _DIFF_COLOURS if line.startswith(start)), None)
        print(paint(line, colour) if colour else line)


def write_file(path: str, data: bytes) -> None:
    """Replace a file whole or not at all. A device or a pipe is simply written to."""
    from avgfix.tree.transaction import Write, commit, read_if_present

    try:
        if os.path.isfile(path) or not os.path.exists(path):
            real = os.path.realpath(path)
            os.stat(os.path.dirname(real))  # `commit` would make the folder
            commit([Write(real, read_if_present(real), data)])
        else:
            with open(path, "wb") as file:
                file.write(data)
    except OSError as error:
        raise FileError(path, f"cannot write: {os_cause(error)}") from None
