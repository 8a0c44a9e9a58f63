"""LibCST transformers that lay an edited call out as black and ruff would."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

import libcst as cst

from avgfix.codemods.sites.transformers import Gap, SiteTransformer, comments_in

_NONE = cst.SimpleWhitespace("")


class Room(NamedTuple):
    """The space that a call has, as the value of a statement."""

    columns: int
    step: str  # one level of indentation


class Reflow(SiteTransformer):
    """Joins a call that now fits on one line, or breaks one that no longer does."""

    def __init__(self, target: cst.BaseExpression, room: Room) -> None:
        super().__init__(target)
        self.room = room

    def leave_Call(self, original_node: cst.BaseExpression, updated_node: cst.BaseExpression) -> cst.Call:
        return reflowed(cst.ensure_type(updated_node, cst.Call), self.room)

    # `Wrap` has made a call of these.
    leave_Name = leave_Attribute = leave_Subscript = leave_IfExp = leave_BooleanOperation = leave_Call


class Hang(SiteTransformer):
    """Moves a wrapped call of several lines to lines of its own, one level deeper."""

    def __init__(self, target: cst.BaseExpression, room: Room) -> None:
        super().__init__(target)
        self.room = room

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        return _hanging(cst.ensure_type(updated_node.visit(_Indent(self.room.step)), cst.Call), self.room)


class Realign(SiteTransformer):
    """Keeps arguments lined up under the first, when the callee's length changes."""

    def __init__(self, target: cst.Call, indices: Collection[int], shift: int) -> None:
        super().__init__(target)
        self.indices = indices
        self.shift = shift

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        arguments = list(updated_node.args)
        for index in self.indices:
            previous = arguments[index - 1]
            gap = cst.ensure_type(previous.comma, cst.Comma).whitespace_after
            if isinstance(gap, cst.ParenthesizedWhitespace):
                spaces = " " * (len(gap.last_line.value) + self.shift)
                arguments[index - 1] = previous.with_deep_changes(gap, last_line=cst.SimpleWhitespace(spaces))
        return updated_node.with_changes(args=arguments)


class _Indent(cst.CSTTransformer):
    def __init__(self, step: str) -> None:
        super().__init__()
        self.step = step

    def leave_ParenthesizedWhitespace(
        self, original_node: cst.ParenthesizedWhitespace, updated_node: cst.ParenthesizedWhitespace
    ) -> cst.ParenthesizedWhitespace:
        return updated_node.with_changes(last_line=cst.SimpleWhitespace(self.step + updated_node.last_line.value))

    def leave_EmptyLine(self, original_node: cst.EmptyLine, updated_node: cst.EmptyLine) -> cst.EmptyLine:
        step = self.step if updated_node.comment else ""
        return updated_node.with_changes(whitespace=cst.SimpleWhitespace(step + updated_node.whitespace.value))


def reflowed(call: cst.Call, room: Room) -> cst.Call:
    if not call.args:
        return call
    lines = _lines(call)
    if len(lines) == 1:
        return _hanging(call, room) if len(lines[0]) > room.columns else call
    is_hanging = isinstance(call.whitespace_before_args, cst.ParenthesizedWhitespace)
    if not is_hanging or comments_in(call) or isinstance(call.args[-1].comma, cst.Comma):
        return call  # a trailing comma asks for the breaks
    joined = _with_gaps(call, _NONE, _NONE)
    lines = _lines(joined)
    return joined if len(lines) == 1 and len(lines[0]) <= room.columns else call


def _lines(call: cst.Call) -> list[bytes]:
    return cst.Module([]).code_for_node(call).encode("ascii", "replace").splitlines()


def _hanging(call: cst.Call, room: Room) -> cst.Call:
    opening = cst.ParenthesizedWhitespace(indent=True, last_line=cst.SimpleWhitespace(room.step))
    return _with_gaps(call, opening, cst.ParenthesizedWhitespace(indent=True))


def _with_gaps(call: cst.Call, opening: Gap, closing: Gap) -> cst.Call:
    comma = cst.Comma(whitespace_after=cst.SimpleWhitespace(" "))
    arguments = [argument.with_changes(comma=comma) for argument in call.args[:-1]]
    last = call.args[-1].with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=closing)
    return call.with_changes(args=[*arguments, last], whitespace_before_args=opening)
