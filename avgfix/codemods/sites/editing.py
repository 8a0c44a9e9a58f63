"""Picks the transformers for a file's fixes, and runs them on each statement that holds a site."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import libcst as cst

from avgfix.analysis.findings import Action
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Edit, span_of
from avgfix.codemods import edits
from avgfix.codemods.sites.excerpt import Excerpt, UnfitError
from avgfix.codemods.sites.reflow import Hang, Realign, Reflow, Room, reflowed
from avgfix.codemods.sites.steps import Step, written_arguments
from avgfix.codemods.sites.transformers import DropOp, Follow, SiteTransformer, SwapCallee, Wrap
from avgfix.errors import FileError

_PRAGMA = re.compile(r"\s*#\s*(?:noqa|type:|pylint:|pyright:|avgfix:).*")
_FORMATTER_SWITCH = re.compile(r"#\s*(?:fmt|yapf):\s*(off|disable|on|enable|skip)\b")


class Edited(NamedTuple):
    edits: list[Edit]
    steps: list[Step]  # as they were carried out


class SiteEditor:
    """Turns one file's steps into text edits, by giving LibCST one statement or expression at a time."""

    def __init__(self, module: Module, line_length: int) -> None:
        self.module = module
        self.source = module.source
        self.line_length = line_length

    def edit(self, steps: Iterable[Step]) -> Edited:
        by_statement = defaultdict(list)
        for step in steps:
            by_statement[self.module.statement(step.node)].append(step)
        result = Edited([], [])
        for statement, group in by_statement.items():
            made = self._edit_statement(statement, group) or self._edit_expressions(group)
            result.edits.extend(made.edits)
            result.steps.extend(made.steps)
        return result

    def _edit_statement(self, statement: ast.stmt, steps: list[Step]) -> Edited | None:
        is_compound = hasattr(statement, "body") or isinstance(statement, ast.Match)
        if not is_compound and edits.stands_alone(self.source, statement):
            with suppress(UnfitError, RecursionError):
                return Edited([self._transform(statement, steps, self._room(statement))], steps)
        return None

    def _edit_expressions(self, steps: Sequence[Step]) -> Edited:
        """Edit each outermost site by itself. No line can follow an expression, so it is wrapped."""
        steps = [step.without_a_next_line() for step in steps]
        sites = {self._call_or_node(step) for step in steps}
        groups = defaultdict(list)
        for step in steps:
            around = [node for node in (step.node, *self.module.ancestors(step.node)) if node in sites]
            groups[around[-1]].append(step)
        made = []
        for outermost, group in groups.items():
            assert isinstance(outermost, ast.expr)
            try:
                made.append(self._transform(outermost, group, None))
            except UnfitError:
                cause = "LibCST cannot edit this expression without disturbing it. Simplify it, or suppress the finding"
                raise FileError(self.source.path, cause, outermost.lineno) from None
        return Edited(made, steps)

    def _call_or_node(self, step: Step) -> ast.expr:
        """Return the call whose callee a step changes, or else the step's own node."""
        if step.action in (Action.SWAP, Action.WRAP):
            return self.module.call_of(step.node) or step.node
        return step.node

    def _transform(self, node: ast.stmt | ast.expr, steps: Iterable[Step], room: Room | None) -> Edit:
        excerpt = Excerpt(self.source, node)
        return excerpt.transformed(item for step in steps for item in self._transformers(excerpt, step, room))

    def _transformers(self, excerpt: Excerpt, step: Step, room: Room | None) -> Iterator[SiteTransformer]:
        site = self._call_or_node(step)
        target = excerpt.find(site)
        if step.action is Action.FOLLOW:
            yield Follow(excerpt.line, self._next_call(step))
            return
        changed = site.func if isinstance(site, ast.Call) and step.action is Action.DROP_OP else step.node
        is_wrap = step.action is Action.WRAP
        if is_wrap:
            yield Wrap(excerpt.find(changed), step.helper)
            growth = len(f"{step.helper}()")
        else:
            yield SwapCallee(excerpt.find(changed), step.helper)
            growth = len(step.helper) - len(self.source.segment(changed))
        if isinstance(site, ast.Call) and isinstance(target, cst.Call) and site.func is changed:
            yield Realign(target, self._lined_up(site), growth)
            if step.action is Action.DROP_OP and step.operand:
                yield DropOp(target, written_arguments(site).index(step.operand))
        elif not is_wrap:
            return
        if room and isinstance(self.module.parent[site], ast.stmt):
            if site is changed and isinstance(site, ast.Call) and _is_broken(site):
                yield Hang(target, room)
            else:
                yield Reflow(target, room)

    def _next_call(self, step: Step) -> cst.Call:
        assert step.operand
        call = cst.Call(cst.Name(step.helper), [cst.Arg(cst.parse_expression(self.source.segment(step.operand)))])
        indent = edits.indent_of(self.source, self.module.statement(step.node))
        return reflowed(call, Room(self.line_length - len(indent), edits.indent_step(indent)))

    def _lined_up(self, call: ast.Call) -> list[int]:
        """List the indices of the arguments that stand under the first one."""
        arguments: list[ast.expr | ast.keyword] = sorted([*call.args, *call.keywords], key=span_of)
        if not arguments or arguments[0].lineno != call.lineno or call.end_lineno == call.lineno:
            return []
        indent = " " * len(edits.text_before(self.source, arguments[0]))
        return [index for index, node in enumerate(arguments) if edits.text_before(self.source, node) == indent]

    def _room(self, statement: ast.stmt) -> Room | None:
        """Measure the space for a statement's value, if it may be laid out anew."""
        value = statement.value if isinstance(statement, (ast.Expr, ast.Assign, ast.AnnAssign, ast.Return)) else None
        if not value:
            return None
        source = self.source
        own = span_of(value)
        whole = span_of(statement)
        if own.line != whole.line or own.end != whole.end or self._unformatted.intersection((own.line, own.end_line)):
            return None
        if own.line == own.end_line and len(source.lines[own.line - 1].rstrip()) > self.line_length:
            return None  # its author does not break long lines
        # A pragma applies to its own line, so formatters do not break a line to make room for it.
        used = len(edits.text_before(source, value)) + len(_PRAGMA.sub("", edits.text_after(source, value)))
        return Room(self.line_length - used, edits.indent_step(edits.indent_of(source, statement)))

    @cached_property
    def _unformatted(self) -> set[int]:
        """The lines that `# fmt: off` or `# fmt: skip` keeps from formatters."""
        if not _FORMATTER_SWITCH.search(self.source.text):
            return set()
        switches = {}
        for line, _, text in self.source.comments:
            if match := _FORMATTER_SWITCH.search(text):
                switches[line] = match[1]
        lines = set()
        is_off = False
        for line in range(1, len(self.source.lines) + 1):
            switch = switches.get(line)
            if switch in ("off", "disable"):
                is_off = True
            elif switch in ("on", "enable"):
                is_off = False
            if is_off or switch == "skip":
                lines.add(line)
        return lines


def _is_broken(call: ast.Call) -> bool:
    """Tell whether a call has a line break outside its strings."""
    strings = {span_of(node) for node in ast.walk(call) if isinstance(node, (ast.Constant, ast.JoinedStr))}
    breaks_in_strings = sum(span.end_line - span.line for span in strings)
    return span_of(call).end_line - call.lineno > breaks_in_strings
