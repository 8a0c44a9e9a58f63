"""Turns each fix into edits of the text, and says what those edits should do to the syntax tree."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.force_sum import names_for_module
from avgfix.analysis.module import Module
from avgfix.analysis.source import Span, span_of, split_lines
from avgfix.codemods import edits
from avgfix.codemods.arguments import Room, drop_argument, reflow
from avgfix.codemods.edits import Edit

_PRAGMA = re.compile(r"\s*#\s*(?:noqa|type:|pylint:|pyright:|avgfix:).*")


@dataclass
class SiteEditor:
    module: Module
    line_length: int
    edits: list[Edit] = field(default_factory=list)
    removed: list[ast.expr] = field(default_factory=list)  # expressions that are gone from the new text
    substitutes: dict[ast.AST, ast.AST] = field(default_factory=dict)
    insertions: dict[ast.AST, ast.stmt] = field(default_factory=dict)  # by the statement that each follows

    @cached_property
    def _expressions(self) -> dict[Span, ast.expr]:
        # Before Python 3.12 the parts of an f-string share its span.
        skipped = (ast.Constant, ast.JoinedStr, ast.FormattedValue)
        nodes = (node for node in self.module.parent if isinstance(node, ast.expr) and not isinstance(node, skipped))
        return {span_of(node): node for node in nodes}

    def node(self, fix: Fix) -> ast.expr:
        return self._expressions[fix.span]

    def feasible(self, fix: Fix) -> Fix:
        """Keep the op argument where dropping it would lose a comment inside it."""
        call = self.node(fix)
        if fix.action is not Action.DROP_OP or not isinstance(call, ast.Call):
            return fix
        can_drop = drop_argument(self.module.source.segment(call), self._op_index(call, fix))
        return fix if can_drop else Fix(Action.SWAP, span_of(call.func), "safe_all_reduce")

    def add(self, fix: Fix, helper: str) -> None:
        """Plan a fix. `helper` is the name under which this file imports it."""
        node = self.node(fix)
        if fix.action is Action.SWAP:
            self._swap(node, helper)
        elif fix.action is Action.DROP_OP and isinstance(node, ast.Call):
            self._swap(node.func, helper)
            self._drop_op(node, fix)
        elif not (fix.action is Action.FOLLOW and isinstance(node, ast.Call) and self._follow(node, helper)):
            self._wrap(node, helper)

    def _op_index(self, call: ast.Call, fix: Fix) -> int:
        values = sorted(map(span_of, (*call.args, *(keyword.value for keyword in call.keywords))))
        assert fix.op
        return values.index(fix.op)

    def _drop_op(self, call: ast.Call, fix: Fix) -> None:
        assert fix.op
        op, index = self._expressions[fix.op], self._op_index(call, fix)
        self.edits.append(Edit(*self.module.source.offsets(call), lambda text: drop_argument(text, index) or text))
        self.removed.append(op)
        arguments = [argument for argument in call.args if argument is not op]
        keywords = [keyword for keyword in call.keywords if keyword.value is not op]
        self.substitutes[call] = ast.Call(call.func, arguments, keywords)

    def _swap(self, callee: ast.expr, helper: str) -> None:
        source, span = self.module.source, span_of(callee)
        inside = range(span.line, span.end_line)
        comments = [(line, text) for line, _, text in source.comments if line in inside] if inside else []
        text = helper + "".join(f"  {comment}{edits.newline_near(source, line)}" for line, comment in comments)
        start, end = source.offsets(callee)
        if call := self.module.call_of(callee):
            if room := self._room(call):
                self.edits.append(Edit(*source.offsets(call), lambda text: reflow(text, room)))
            self.edits += self._realigned(call, len(helper) - (end - start))
        self.edits.append(edits.replace(start, end, text))
        self.removed.append(callee)
        self.substitutes[callee] = ast.Name(helper)

    def _realigned(self, call: ast.Call, shift: int) -> Iterator[Edit]:
        """Move the arguments that are lined up under the first one."""
        source = self.module.source
        arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        first, *others = sorted(arguments, key=span_of)
        column = len(edits.text_before(source, first))
        for argument in others if first.lineno == call.lineno else ():
            if edits.text_before(source, argument) == " " * column:
                start = source.line_start(argument.lineno)
                yield edits.replace(start, start + column, " " * (column + shift))

    def _room(self, value: ast.expr) -> Room | None:
        """Measure the space for an expression, if it is the whole value of a statement that may be laid out anew."""
        source, statement = self.module.source, self.module.parent[value]
        if not isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign, ast.Return)):
            return None
        own, whole = span_of(value), span_of(statement)
        if own.line != whole.line or own[2:] != whole[2:] or not edits.stands_alone(source, statement):
            return None
        if own.line == own.end_line and len(source.lines[own.line - 1].rstrip()) > self.line_length:
            return None  # its author does not break long lines
        # A pragma applies to its own line, so formatters do not break a line to make room for it.
        used = len(edits.text_before(source, value)) + len(_PRAGMA.sub("", edits.text_after(source, value)))
        return Room(used, self.line_length, edits.indent_of(source, statement), edits.newline_near(source, own.line))

    def _follow(self, call: ast.Call, helper: str) -> bool:
        """Add the helper's call as the next statement, if there is a place and a name for it."""
        source, statement = self.module.source, self.module.statement(call)
        names = [name for name in names_for_module(self.module, call) if name.lineno == name.end_lineno]
        names = [name for name in names if not isinstance(name, ast.Tuple)]
        if not names or not edits.stands_alone(source, statement):
            return False
        indent, last_line = edits.indent_of(source, statement), span_of(statement).end_line
        room = Room(len(indent), self.line_length, indent, edits.newline_near(source, last_line))
        text = reflow(f"{helper}({source.segment(names[-1])})", room)
        self.edits.append(edits.lines_after(source, last_line, [indent + text]))
        self.insertions[statement] = ast.Expr(ast.Call(ast.Name(helper), [names[-1]], []))
        return True

    def _wrap(self, node: ast.expr, helper: str) -> None:
        room = self._room(node)
        strings = (part for part in ast.walk(node) if isinstance(part, (ast.Constant, ast.JoinedStr)))
        can_indent = all(string.lineno == string.end_lineno for string in strings)

        def render(text: str) -> str:
            lines = split_lines(text)
            if room and len(lines) > 1 and can_indent:
                step = room.inner_indent.removeprefix(room.indent)
                body = "".join(step + line if line.strip() else line for line in lines)
                return f"{helper}({room.newline}{room.indent}{body}{room.newline}{room.indent})"
            return reflow(f"{helper}({text})", room) if room else f"{helper}({text})"

        self.edits.append(Edit(*self.module.source.offsets(node), render))
        self.substitutes[node] = ast.Call(ast.Name(helper), [node], [])
