"""The LibCST transformers, which are given one call at a time: LibCST does not print every file back unchanged."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import libcst as cst

from avgfix.analysis.source import split_lines

_Gap = cst.BaseParenthesizableWhitespace


class _Comments(cst.CSTVisitor):
    def __init__(self) -> None:
        self.count = 0

    def visit_Comment(self, node: cst.Comment) -> None:
        self.count += 1


def _count_comments(node: cst.CSTNode) -> int:
    node.visit(counter := _Comments())
    return counter.count


def _transform(text: str, change: Callable[[cst.Call], cst.Call]) -> str | None:
    """Change the text of a call, or return None if LibCST cannot do so without disturbing the rest of it."""
    code = f"({text})"  # a call may rely on the brackets around it to span lines
    try:
        module = cst.parse_module(code)
        call = cst.ensure_type(cst.ensure_type(module.body[0], cst.SimpleStatementLine).body[0], cst.Expr).value
        if module.code != code or not isinstance(call, cst.Call):
            return None
        changed = change(call)
        return module.code_for_node(changed)[1:-1] if _count_comments(changed) == _count_comments(call) else None
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        return None


def _gap_after(argument: cst.Arg) -> _Gap:
    comma = argument.comma
    has_gap = isinstance(comma, cst.Comma) and not comma.whitespace_after.empty
    return comma.whitespace_after if has_gap and isinstance(comma, cst.Comma) else argument.whitespace_after_arg


def _merge(before: _Gap, after: _Gap, is_last: bool) -> _Gap:
    """Join the gaps on both sides of an argument that goes, keeping their comments."""
    if not isinstance(before, cst.ParenthesizedWhitespace):
        return after if is_last or isinstance(after, cst.ParenthesizedWhitespace) else before
    if not isinstance(after, cst.ParenthesizedWhitespace):
        return after if is_last and not _count_comments(before) else before
    comment = after.first_line.comment
    own_line = [cst.EmptyLine(False, before.last_line, comment, after.first_line.newline)] if comment else []
    return before.with_changes(
        empty_lines=[*before.empty_lines, *own_line, *after.empty_lines], last_line=after.last_line
    )


def drop_argument(text: str, index: int) -> str | None:
    def change(call: cst.Call) -> cst.Call:
        arguments = list(call.args)
        dropped = arguments.pop(index)
        is_last = index == len(arguments)
        if index == 0:
            gap = _merge(call.whitespace_before_args, _gap_after(dropped), is_last)
            return call.with_changes(args=arguments, whitespace_before_args=gap)
        previous = arguments[index - 1]
        gap = _merge(_gap_after(previous), _gap_after(dropped), is_last)
        if isinstance(dropped.comma, cst.Comma):
            comma = cst.ensure_type(previous.comma, cst.Comma).with_changes(whitespace_after=gap)
            arguments[index - 1] = previous.with_changes(comma=comma)
        else:
            arguments[index - 1] = previous.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=gap)
        return call.with_changes(args=arguments)

    return _transform(text, change)


class Room(NamedTuple):
    """The space that a call has, as the value of a statement."""

    used: int  # columns before and after the call
    limit: int
    indent: str
    newline: str

    @property
    def inner_indent(self) -> str:
        return self.indent + ("\t" if "\t" in self.indent else "    ")


def _with_gaps(call: cst.Call, opening: _Gap, closing: _Gap) -> cst.Call:
    comma = cst.Comma(whitespace_after=cst.SimpleWhitespace(" "))
    arguments = [argument.with_changes(comma=comma) for argument in call.args[:-1]]
    last = call.args[-1].with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=closing)
    return call.with_changes(args=[*arguments, last], whitespace_before_args=opening)


def reflow(text: str, room: Room) -> str:
    """Join a call that now fits on one line, or break one that no longer does, as black and ruff would."""

    def join(call: cst.Call) -> cst.Call:
        is_hanging = call.args and isinstance(call.whitespace_before_args, cst.ParenthesizedWhitespace)
        if not is_hanging or isinstance(call.args[-1].comma, cst.Comma):  # a trailing comma asks for the breaks
            return call
        return _with_gaps(call, cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))

    def hang(call: cst.Call) -> cst.Call:
        first_line = cst.TrailingWhitespace(newline=cst.Newline(room.newline))
        gaps = [
            cst.ParenthesizedWhitespace(first_line, last_line=cst.SimpleWhitespace(indent))
            for indent in (room.inner_indent, room.indent)
        ]
        return _with_gaps(call, *gaps) if call.args else call

    if len(split_lines(text)) == 1:
        return (_transform(text, hang) or text) if room.used + len(text) > room.limit else text
    joined = _transform(text, join) or text
    return joined if len(split_lines(joined)) == 1 and room.used + len(joined) <= room.limit else text
