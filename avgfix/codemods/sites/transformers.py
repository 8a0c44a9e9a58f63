"""The four edits that avgfix makes at a site. Each is a LibCST transformer that changes one node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import libcst as cst

Gap = cst.BaseParenthesizableWhitespace


class SiteTransformer(cst.CSTTransformer):
    """A transformer whose `leave_*` methods see only its target, a node of the tree that it is run on."""

    def __init__(self, target: cst.CSTNode) -> None:
        super().__init__()
        self.target = target

    def on_leave(self, original_node: cst.CSTNodeT, updated_node: cst.CSTNodeT) -> Any:
        return super().on_leave(original_node, updated_node) if original_node is self.target else updated_node


class Together(cst.CSTTransformer):
    """Runs several in one pass, since a pass copies the nodes that later ones would look for."""

    def __init__(self, transformers: Iterable[SiteTransformer]) -> None:
        super().__init__()
        self._by_target: defaultdict[cst.CSTNode, list[SiteTransformer]] = defaultdict(list)
        for transformer in transformers:
            self._by_target[transformer.target].append(transformer)

    def on_leave(self, original_node: cst.CSTNodeT, updated_node: cst.CSTNodeT) -> Any:
        for transformer in self._by_target.get(original_node, ()):
            updated_node = transformer.on_leave(original_node, updated_node)
        return updated_node


class SwapCallee(SiteTransformer):
    """`dist.reduce` becomes `safe_reduce`."""

    def __init__(self, target: cst.BaseExpression, helper: str) -> None:
        super().__init__(target)
        self.helper = helper

    def leave_Name(self, original_node: cst.BaseExpression, updated_node: cst.BaseExpression) -> cst.Name:
        name = cst.Name(self.helper, lpar=updated_node.lpar, rpar=updated_node.rpar)
        comments = comments_in(updated_node.with_changes(lpar=(), rpar=()))
        if not comments:
            return name
        # Brackets of its own give the name a place for the comments that stood between the callee's parts.
        first_line = cst.TrailingWhitespace(cst.SimpleWhitespace("  "), comments[0])
        gap = cst.ParenthesizedWhitespace(first_line, _own_lines(comments[1:]), indent=True)
        return name.with_changes(lpar=[*name.lpar, cst.LeftParen()], rpar=[cst.RightParen(gap), *name.rpar])

    leave_Attribute = leave_Call = leave_Subscript = leave_Name


class DropOp(SiteTransformer):
    """`f(x, op=ReduceOp.AVG, group=g)` becomes `f(x, group=g)`."""

    def __init__(self, target: cst.Call, index: int) -> None:
        super().__init__(target)
        self.index = index

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        arguments = list(updated_node.args)
        dropped = arguments.pop(self.index)
        is_last = self.index == len(arguments)
        if self.index == 0:
            gap = _merge(updated_node.whitespace_before_args, gap_after(dropped), is_last)
            return updated_node.with_changes(args=arguments, whitespace_before_args=gap)
        previous = arguments[self.index - 1]
        gap = _merge(gap_after(previous), gap_after(dropped), is_last)
        if isinstance(dropped.comma, cst.Comma):
            comma = cst.ensure_type(previous.comma, cst.Comma).with_changes(whitespace_after=gap)
            arguments[self.index - 1] = previous.with_changes(comma=comma)
        else:
            arguments[self.index - 1] = previous.with_changes(comma=cst.MaybeSentinel.DEFAULT, whitespace_after_arg=gap)
        return updated_node.with_changes(args=arguments)


class Follow(SiteTransformer):
    """`fully_shard(m)` gains a next line, such as `set_force_sum_reduction_for_comms(m)`."""

    def __init__(self, target: cst.SimpleStatementLine, call: cst.Call) -> None:
        super().__init__(target)
        self.call = call

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.FlattenSentinel[cst.SimpleStatementLine]:
        return cst.FlattenSentinel([updated_node, cst.SimpleStatementLine([cst.Expr(self.call)])])


class Wrap(SiteTransformer):
    """`fully_shard` becomes `with_force_sum(fully_shard)`, and likewise for a call."""

    def __init__(self, target: cst.BaseExpression, helper: str) -> None:
        super().__init__(target)
        self.helper = helper

    def leave_Name(self, original_node: cst.BaseExpression, updated_node: cst.BaseExpression) -> cst.Call:
        argument = cst.Arg(updated_node.with_changes(lpar=(), rpar=()))
        return cst.Call(cst.Name(self.helper), [argument], lpar=updated_node.lpar, rpar=updated_node.rpar)

    leave_Attribute = leave_Call = leave_Subscript = leave_IfExp = leave_BooleanOperation = leave_Name


def comments_in(node: cst.CSTNode) -> list[cst.Comment]:
    if isinstance(node, cst.Comment):
        return [node]
    return [comment for child in node.children for comment in comments_in(child)]


def gap_after(argument: cst.Arg) -> Gap:
    comma = argument.comma
    if isinstance(comma, cst.Comma) and not comma.whitespace_after.empty:
        return comma.whitespace_after
    return argument.whitespace_after_arg


def _own_lines(comments: Sequence[cst.Comment]) -> list[cst.EmptyLine]:
    return [cst.EmptyLine(comment=comment) for comment in comments]


def _merge(before: Gap, after: Gap, is_last: bool) -> Gap:
    """Join the gaps on both sides of an argument that goes, keeping their comments."""
    if not isinstance(before, cst.ParenthesizedWhitespace):
        return after if is_last or isinstance(after, cst.ParenthesizedWhitespace) else before
    if not isinstance(after, cst.ParenthesizedWhitespace):
        return after if is_last and not comments_in(before) else before
    comment = after.first_line.comment
    newline = after.first_line.newline
    own_line = [cst.EmptyLine(before.indent, before.last_line, comment, newline)] if comment else []
    lines = [*before.empty_lines, *own_line, *after.empty_lines]
    return before.with_changes(empty_lines=lines, indent=after.indent, last_line=after.last_line)
