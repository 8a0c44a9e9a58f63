"""Comments that suppress a finding on the statement that they stand in."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass

from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Source, Span, span_of

_COMMENT = re.compile(r"#\s*avgfix\s*:\s*ignore(?:\s*\[([^\]]*)\])?")


@dataclass
class Suppression:
    code: str  # empty if the comment names none
    span: Span
    used: bool = False


class Suppressions:
    """Remembers, across regions, which suppressions were needed."""

    def __init__(self) -> None:
        self._by_path: dict[str, list[Suppression]] = {}

    def of(self, module: Module) -> list[Suppression]:
        if module.path not in self._by_path:
            self._by_path[module.path] = []  # a file whose comments cannot be read is reported only once
            self._by_path[module.path] = list(_suppressions_in(module.source))
        return self._by_path[module.path]

    def cover(self, module: Module, lines: range, code: str) -> bool:
        """Tell whether a finding is suppressed on one of its statement's lines, and note that this was needed."""
        listed = self.of(module)  # in the order of their lines
        first = bisect_left(listed, lines.start, key=lambda item: item.span.line)
        last = bisect_left(listed, lines.stop, key=lambda item: item.span.line)
        matches = [suppression for suppression in listed[first:last] if suppression.code == code]
        for suppression in matches:
            suppression.used = True
        return bool(matches)


def _suppressions_in(source: Source) -> Iterator[Suppression]:
    if not _COMMENT.search(source.text):  # reading the comments is slow
        return
    for line, column, comment in source.comments:
        text = source.lines[line - 1]
        for match in _COMMENT.finditer(comment):
            start = len(text[: column + match.start()].encode())
            end = len(text[: column + match.end()].encode())
            for code in re.split(r"[\s,]+", (match[1] or "").strip(" ,")):
                yield Suppression(code, Span(line, start, line, end))


def statement_lines(module: Module, where: ast.AST | Span) -> range:
    """Return the lines of the statement around a node; of a compound statement, only those of its header."""
    if isinstance(where, Span):
        return range(where.line, where.end_line + 1)
    owner = next(
        node
        for node in (where, *module.ancestors(where))
        if isinstance(node, (ast.stmt, ast.ExceptHandler, ast.match_case))
    )
    start = owner.pattern if isinstance(owner, ast.match_case) else owner
    first = min(node.lineno for node in (start, *getattr(owner, "decorator_list", ())))
    inner = [case.pattern for case in owner.cases] if isinstance(owner, ast.Match) else getattr(owner, "body", None)
    if not inner:
        return range(first, span_of(start).end_line + 1)
    last = max(inner[0].lineno - 1, getattr(where, "end_lineno", first))
    return range(first, last + 1)
