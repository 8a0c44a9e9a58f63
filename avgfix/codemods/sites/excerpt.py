"""One statement or expression of a file as a LibCST tree. LibCST cannot parse every file, or print it back."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from itertools import accumulate

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from avgfix.analysis.syntax.source import Edit, Source, span_of, split_lines
from avgfix.codemods import edits
from avgfix.codemods.sites.transformers import SiteTransformer, Together


class UnfitError(Exception):
    """LibCST cannot take this excerpt, or would disturb it."""


class Excerpt:
    """The whole lines of a simple statement, or else an expression, with just enough around it to parse."""

    def __init__(self, source: Source, node: ast.stmt | ast.expr) -> None:
        self._source = source
        self._start, self._end = source.offsets(node)
        newline = edits.newline_near(source, span_of(node).end_line)
        if isinstance(node, ast.stmt):
            indent = edits.indent_of(source, node)
            self._start = self._start - len(indent)
            self._end = self._end + len(edits.text_after(source, node))
            self._head = ("if 1:" if indent else "pass") + newline
            self._tail = f"{newline}pass"
        else:
            # An expression may rely on the brackets around it to span lines.
            self._head = f"pass{newline}("
            self._tail = ")"
        code = self._head + source.text[self._start : self._end] + self._tail
        try:
            self._tree = cst.parse_module(code)
        except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
            raise UnfitError from error
        if self._tree.code != code:
            raise UnfitError
        starts = list(accumulate(map(len, split_lines(code)), initial=self._start - len(self._head)))
        self._nodes: dict[tuple[int, int], cst.BaseExpression] = {}  # by their offsets in the file
        for found, span in MetadataWrapper(self._tree, unsafe_skip_copy=True).resolve(PositionProvider).items():
            if isinstance(found, cst.BaseExpression):
                start = starts[span.start.line - 1] + span.start.column
                end = starts[span.end.line - 1] + span.end.column
                self._nodes[start, end] = found

    @property
    def line(self) -> cst.SimpleStatementLine:
        first, second = self._tree.body[:2]
        line = first.body.body[0] if isinstance(first, cst.If) else second
        return cst.ensure_type(line, cst.SimpleStatementLine)

    def find(self, node: ast.expr) -> cst.BaseExpression:
        """Return LibCST's node for one of `ast`'s."""
        if (found := self._nodes.get(self._source.offsets(node))) is None:
            raise UnfitError
        return found

    def transformed(self, transformers: Iterable[SiteTransformer]) -> Edit:
        try:
            text = self._tree.visit(Together(transformers)).code[len(self._head) : -len(self._tail)]
        except cst.CSTValidationError as error:
            raise UnfitError from error
        touches_keyword = re.fullmatch(r"\w\w", self._source.text[self._start - 1 : self._start] + text[:1])
        return Edit(self._start, self._end, f" {text}" if touches_keyword else text)
