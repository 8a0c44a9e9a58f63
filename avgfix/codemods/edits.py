"""The lines around a node, and edits that add whole lines."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from avgfix.analysis.syntax.source import Edit, Source, span_of

_LINE_END = re.compile(r"(?:\r\n|\r|\n)\Z")


def newline_near(source: Source, line: int) -> str:
    """Return a line's own ending, or the previous line's if it has none."""
    for text in reversed(source.lines[max(line - 2, 0) : line]):
        if ending := _LINE_END.search(text):
            return ending[0]
    return "\n"


def text_before(source: Source, node: ast.AST) -> str:
    return source.text[source.line_start(span_of(node).line) : source.offsets(node)[0]]


def text_after(source: Source, node: ast.AST) -> str:
    return source.text[source.offsets(node)[1] : source.line_start(span_of(node).end_line + 1)].rstrip("\r\n")


def indent_of(source: Source, statement: ast.AST) -> str:
    return text_before(source, statement).rpartition("\f")[2]


def indent_step(indent: str) -> str:
    return "\t" if "\t" in indent else "    "


def starts_a_line(source: Source, statement: ast.stmt) -> bool:
    previous = source.lines[statement.lineno - 2].rstrip("\r\n") if statement.lineno > 1 else ""
    is_continuation = previous.endswith("\\") and not previous.lstrip().startswith("#")
    return not (is_continuation or text_before(source, statement).strip())


def stands_alone(source: Source, statement: ast.stmt) -> bool:
    """Tell whether a simple statement has its lines to itself, so that a line can go before or after it."""
    return starts_a_line(source, statement) and text_after(source, statement).strip()[:1] in ("", "#")


def lines_after(source: Source, line: int, lines: Iterable[str]) -> Edit:
    """Insert lines after a line. Line 0 stands for the top of the file."""
    newline = newline_near(source, max(line, 1))
    position = source.line_start(line + 1)
    if line and not _LINE_END.search(source.lines[line - 1]):  # a file without a final newline stays so
        return Edit(position, position, "".join(newline + text for text in lines))
    return Edit(position, position, "".join(text + newline for text in lines))
