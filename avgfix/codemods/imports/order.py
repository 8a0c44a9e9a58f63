"""Puts an import where an import sorter would: isort's and ruff's default sections and order."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from avgfix.analysis.project.project import Project
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Edit, span_of
from avgfix.codemods import edits
from avgfix.config import lines_after_imports

Import = ast.Import | ast.ImportFrom


class Section(IntEnum):
    FUTURE = 0
    STANDARD = 1
    THIRD_PARTY = 2
    FIRST_PARTY = 3
    RELATIVE = 4


def module_name(statement: Import) -> str:
    if isinstance(statement, ast.Import):
        return statement.names[0].name
    return "." * statement.level + (statement.module or "")


def imports_torch(statement: ast.AST) -> bool:
    if isinstance(statement, ast.Import):
        return any(alias.name.partition(".")[0] == "torch" for alias in statement.names)
    return isinstance(statement, ast.ImportFrom) and module_name(statement).partition(".")[0] == "torch"


def _sort_key(dotted: str) -> tuple[int, str]:
    name = dotted.lstrip(".")
    return len(name) - len(dotted), name.lower()


@dataclass
class ImportWriter:
    """Writes the text of a helper's import, and finds its place in a run of imports."""

    project: Project
    module: Module
    origins: tuple[str, ...]  # the module that the helpers come from, or two to try in turn
    line_length: int

    @property
    def origin(self) -> str:
        return self.origins[0]

    def section(self, dotted: str) -> Section:
        top = dotted.partition(".")[0]
        if not top:
            return Section.RELATIVE
        if top == "__future__":
            return Section.FUTURE
        if top in sys.stdlib_module_names:
            return Section.STANDARD
        location = self.project.locate(os.path.dirname(self.module.path), top)
        path = location and self.project.file_at(location)
        is_own = self.origin.endswith("._avgfix") and top == self.origin.partition(".")[0]
        return Section.FIRST_PARTY if is_own or (path and self.project.has(path)) else Section.THIRD_PARTY

    def run_around(self, statement: ast.stmt) -> list[Import]:
        """List the unbroken run of imports, each on lines of its own, that a statement is in."""
        block, index = self.module.position(statement)

        def run_of(statements: Iterable[ast.stmt]) -> Iterator[Import]:
            for node in statements:
                if not (isinstance(node, Import) and edits.stands_alone(self.module.source, node)):
                    return
                yield node

        onwards = list(run_of(block[index:]))
        return [*reversed(list(run_of(reversed(block[:index])))), *onwards] if onwards else []

    def lines(self, names: Collection[str], indent: str, comment: str = "") -> list[str]:
        """Write the import of `names`, which may have the form `name as alias`."""
        if len(self.origins) == 1:
            return self._statements(self.origin, names, indent, comment)
        inner = indent + edits.indent_step(indent)
        first = self._statements(self.origins[0], names, inner)
        second = self._statements(self.origins[1], names, inner)
        return [f"{indent}try:", *first, f"{indent}except ImportError:", *second]

    def inline(self, names: Collection[str]) -> str:
        return f"from {self.origin} import {', '.join(sorted(names))}"

    def _statements(self, origin: str, names: Collection[str], indent: str, comment: str = "") -> list[str]:
        groups = [[name for name in sorted(names) if " as " not in name]]
        groups += [[name] for name in sorted(names) if " as " in name]
        lines = []
        for group in sorted(filter(None, groups)):
            line = f"{indent}from {origin} import {', '.join(group)}"
            if len(line) <= self.line_length:
                lines.append(line + comment)
            else:
                inner = indent + edits.indent_step(indent)
                lines += [f"{indent}from {origin} import ({comment}", *(f"{inner}{name}," for name in group)]
                lines.append(f"{indent})")
        return lines

    def add_to_run(self, run: list[Import], earliest: int, names: Collection[str]) -> Edit:
        """Import names in a run of imports, at an index no lower than `earliest`."""
        source = self.module.source
        indent = edits.indent_of(source, run[0])
        if len(self.origins) > 1:
            # The `try` is the first statement after the imports now, so it needs the gap that a sorter wants there.
            gap = None if indent else lines_after_imports(os.path.dirname(self.module.path), self.project.overlay)
            blank_lines = [""] if gap is None else [""] * gap
            return edits.lines_after(source, span_of(run[-1]).end_line, [*blank_lines, *self.lines(names, indent)])
        for statement in run:
            if (merged := self._merged(statement, names)) is not None:
                text = edits.newline_near(source, statement.lineno).join(self.lines(merged, indent))
                return Edit(*source.offsets(statement), text.lstrip())
        is_late = any(re.search(r"noqa:.*E402", source.lines[statement.lineno - 1]) for statement in run)
        return self._insert(run, earliest, self.lines(names, indent, "  # noqa: E402" if is_late else ""))

    def _merged(self, statement: Import, names: Collection[str]) -> list[str] | None:
        if not isinstance(statement, ast.ImportFrom) or module_name(statement) != self.origin:
            return None
        present = [ast.unparse(alias) for alias in statement.names]
        has_comment = "#" in self.module.source.segment(statement)
        is_special = any(" as " in name or name == "*" for name in (*present, *names))
        return None if has_comment or is_special else sorted({*present, *names})

    def _sorted_index(self, run: list[Import], sections: list[Section]) -> int:
        """Return where a sorter would put the helper's import in a run."""
        own = self.section(self.origin)
        peers = [index for index, section in enumerate(sections) if section == own]
        for index in peers:
            if isinstance(run[index], ast.ImportFrom) and _sort_key(module_name(run[index])) > _sort_key(self.origin):
                return index
        earlier = peers or [index for index, section in enumerate(sections) if section < own]
        return earlier[-1] + 1 if earlier else 0

    def _insert(self, run: list[Import], earliest: int, lines: list[str]) -> Edit:
        """Insert lines in a run, with a blank line towards each neighbour of another section."""
        source = self.module.source
        own = self.section(self.origin)
        sections = [self.section(module_name(statement)) for statement in run]
        index = max(earliest, self._sorted_index(run, sections))
        follows_a_peer = index > 0 and sections[index - 1] == own
        precedes_a_peer = index < len(run) and sections[index] == own
        if follows_a_peer:
            return edits.lines_after(source, span_of(run[index - 1]).end_line, lines)
        if index > 0 and not precedes_a_peer:
            last_line = span_of(run[index - 1]).end_line
            touches_next = index < len(run) and run[index].lineno == last_line + 1
            return edits.lines_after(source, last_line, ["", *lines, ""] if touches_next else ["", *lines])
        line = run[index].lineno - 1
        while index and source.lines[line - 1].lstrip().startswith("#"):  # comments stay with the import below them
            line -= 1
        return edits.lines_after(source, line, lines if precedes_a_peer else [*lines, ""])
