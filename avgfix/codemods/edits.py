"""Edits to stretches of a file's text, which may nest, and the layout of the lines around them."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from avgfix.analysis.source import Source, span_of

_LINE_END = re.compile(r"(?:\r\n|\r|\n)\Z")


class Edit(NamedTuple):
    start: int
    end: int
    render: Callable[[str], str]  # is given the stretch, with the edits inside it already made


def replace(start: int, end: int, text: str) -> Edit:
    return Edit(start, end, lambda _: text)


def splice(text: str, edits: Iterable[Edit]) -> str:
    """Make the edits. Of two with the same stretch, the first is the outer one."""
    pending = deque(sorted(edits, key=lambda edit: (edit.start, edit.start != edit.end, -edit.end)))

    def stretch(start: int, end: int, is_whole: bool = False) -> str:
        parts = []
        while pending and (is_whole or pending[0].start < end):
            edit = pending.popleft()
            parts += [text[start : edit.start], edit.render(stretch(edit.start, edit.end))]
            start = edit.end
        return "".join(parts) + text[start:end]

    return stretch(0, len(text), is_whole=True)


def newline_near(source: Source, line: int) -> str:
    """Return a line's own ending, or the previous line's if it has none."""
    endings = (_LINE_END.search(text) for text in reversed(source.lines[max(line - 2, 0) : line]))
    return next((ending[0] for ending in endings if ending), "\n")


def text_before(source: Source, node: ast.AST) -> str:
    return source.text[source.line_start(span_of(node).line) : source.offsets(node)[0]]


def text_after(source: Source, node: ast.AST) -> str:
    return source.text[source.offsets(node)[1] : source.line_start(span_of(node).end_line + 1)].rstrip("\r\n")


def indent_of(source: Source, statement: ast.AST) -> str:
    return text_before(source, statement).rpartition("\f")[2]


def stands_alone(source: Source, statement: ast.stmt) -> bool:
    """Tell whether a simple statement has its lines to itself, so that a line can go before or after it."""
    previous = source.lines[statement.lineno - 2].rstrip("\r\n") if statement.lineno > 1 else ""
    is_continuation = previous.endswith("\\") and not previous.lstrip().startswith("#")
    rest = text_after(source, statement).strip()
    return not (is_continuation or text_before(source, statement).strip() or (rest and not rest.startswith("#")))


def lines_after(source: Source, line: int, lines: Iterable[str]) -> Edit:
    """Insert lines after a line. Line 0 stands for the top of the file."""
    newline, position = newline_near(source, max(line, 1)), source.line_start(line + 1)
    if line and not _LINE_END.search(source.lines[line - 1]):  # a file without a final newline stays so
        return replace(position, position, "".join(newline + text for text in lines))
    return replace(position, position, "".join(text + newline for text in lines))
