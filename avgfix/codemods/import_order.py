"""Puts an import where an import sorter would: isort's and ruff's default sections and order."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from avgfix.analysis.module import Module
from avgfix.analysis.project import Project
from avgfix.analysis.source import span_of
from avgfix.codemods import edits
from avgfix.codemods.edits import Edit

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
    project: Project
    module: Module
    origin: str  # the module that the helpers come from
    line_length: int

    def section(self, dotted: str) -> Section:
        top = dotted.partition(".")[0]
        if not top or top == "__future__":
            return Section.FUTURE if top else Section.RELATIVE
        if top in sys.stdlib_module_names:
            return Section.STANDARD
        location = self.project.locate(os.path.dirname(self.module.path), top)
        path = location and self.project.file_at(location)
        is_own = self.origin.endswith("._avgfix") and top == self.origin.partition(".")[0]
        return Section.FIRST_PARTY if is_own or (path and self.project.has(path)) else Section.THIRD_PARTY

    def run_around(self, statement: ast.stmt) -> list[Import]:
        """List the unbroken run of imports, each on lines of its own, that a statement is in."""
        run: list[Import] = []
        for node in self.module.block(statement):
            if isinstance(node, Import) and edits.stands_alone(self.module.source, node):
                run.append(node)
            elif statement in run:
                break
            else:
                run = []
        return run if statement in run else []

    def statements(self, names: Sequence[str], indent: str = "", comment: str = "") -> list[str]:
        """Write the import of `names`, which may have the form `name as alias`."""
        groups = [[name for name in sorted(names) if " as " not in name]]
        groups += [[name] for name in sorted(names) if " as " in name]
        lines = []
        for group in sorted(filter(None, groups)):
            line = f"{indent}from {self.origin} import {', '.join(group)}"
            if len(line) <= self.line_length:
                lines.append(line + comment)
            else:
                inner = indent + ("\t" if "\t" in indent else "    ")
                lines += [f"{indent}from {self.origin} import ({comment}", *(f"{inner}{name}," for name in group)]
                lines.append(f"{indent})")
        return lines

    def add_after(self, anchor: ast.stmt, names: Sequence[str]) -> Edit:
        """Import names in the run of imports around an anchor, or else right after it."""
        source, run = self.module.source, self.run_around(anchor)
        if not run:
            end = source.offsets(anchor)[1]
            return edits.replace(end, end, f"; from {self.origin} import {', '.join(sorted(names))}")
        indent = edits.indent_of(source, anchor)
        is_late = any(re.search(r"noqa:.*E402", source.lines[statement.lineno - 1]) for statement in run)
        comment = "  # noqa: E402" if is_late else ""
        for statement in run:
            if (merged := self._merged(statement, names)) is not None:
                lines = self.statements(merged, indent)
                return edits.replace(
                    *source.offsets(statement), edits.newline_near(source, statement.lineno).join(lines).lstrip()
                )
        return self._insert(run, self.statements(names, indent, comment))

    def _merged(self, statement: Import, names: Sequence[str]) -> list[str] | None:
        if not isinstance(statement, ast.ImportFrom) or module_name(statement) != self.origin:
            return None
        present = [ast.unparse(alias) for alias in statement.names]
        has_comment = "#" in self.module.source.segment(statement)
        is_special = any(" as " in name or name == "*" for name in (*present, *names))
        return None if has_comment or is_special else sorted({*present, *names})

    def _insert(self, run: list[Import], lines: list[str]) -> Edit:
        own = self.section(self.origin)
        sections = [self.section(module_name(statement)) for statement in run]
        peers = [index for index, section in enumerate(sections) if section == own]
        later = [
            index
            for index in peers
            if isinstance(run[index], ast.ImportFrom) and _sort_key(module_name(run[index])) > _sort_key(self.origin)
        ]
        earlier = peers or [index for index, section in enumerate(sections) if section < own]
        index = later[0] if later else earlier[-1] + 1 if earlier else 0
        # An import above torch's may be there to set torch up, and the helper imports torch.
        first_torch = next((place for place, statement in enumerate(run) if imports_torch(statement)), 0)
        if index < first_torch:
            index = first_torch
        source = self.module.source
        if index and (index == len(run) or sections[index] != own or sections[index - 1] == own):
            last_line = span_of(run[index - 1]).end_line
            before = [""] if sections[index - 1] != own else []
            touches_next = index < len(run) and run[index].lineno == last_line + 1
            after = [""] if before and touches_next else []
            return edits.lines_after(source, last_line, [*before, *lines, *after])
        line = run[index].lineno - 1
        while index and source.lines[line - 1].lstrip().startswith("#"):  # comments stay with the import below them
            line -= 1
        return edits.lines_after(source, line, lines if sections[index] == own else [*lines, ""])
