"""Writes a suppression on each finding that needs a person."""

from __future__ import annotations

import ast
import tokenize
from collections import defaultdict
from collections.abc import Iterable, Iterator

from avgfix.analysis.findings import Site
from avgfix.analysis.project.project import Project
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Edit, Source
from avgfix.codemods.edits import text_before
from avgfix.errors import FileError, failed_check
from avgfix.tree.change import Change

_CODE = (tokenize.NAME, tokenize.OP, tokenize.NUMBER, tokenize.STRING)


def with_ignores(project: Project, sites: Iterable[Site]) -> Iterator[Change]:
    by_path = defaultdict(list)
    for site in sites:
        if not site.fixes:
            by_path[site.path].append(site)
    for path, file_sites in by_path.items():
        module = project.load(path)
        source = module.source
        after = source.edited(_comments(module, file_sites))
        if _code_of(after) != _code_of(source):
            raise failed_check(path, "a suppression changed the code")
        yield Change(path, source.data, after.data, project.layout.region(path))


def _code_of(source: Source) -> list[tuple[str, tuple[int, int]]]:
    return [(token.string, token.start) for token in source.tokens(*_CODE)]


def _comments(module: Module, sites: list[Site]) -> Iterator[Edit]:
    source = module.source
    # A line that ends inside a string, or in a backslash, has no such token, and cannot take a comment.
    open_lines = {token.start[0] for token in source.tokens(tokenize.NL, tokenize.NEWLINE)}
    # A formatter splits a line that has several statements, and leaves the comment with the last.
    statements = (node for node in module.parent if isinstance(node, ast.stmt))
    open_lines -= {node.lineno for node in statements if text_before(source, node).strip()}
    codes = defaultdict(set)
    for site in sites:
        finding = site.finding
        usable = sorted(open_lines.intersection(site.lines), key=lambda line: (line < finding.line, line))
        if not usable:
            raise FileError(source.path, "no line of this statement can take a comment. Split it", finding.line)
        codes[usable[0]].add(finding.code)
    for line, listed in codes.items():
        text = source.lines[line - 1]
        start = source.line_start(line) + len(text.rstrip())
        end = source.line_start(line) + len(text.rstrip("\r\n"))
        yield Edit(start, end, f"  # avgfix: ignore[{', '.join(sorted(listed))}]")
