"""Runs the rules over a project, one region at a time."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial

from avgfix.analysis.findings import Finding, Site
from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import OP_NAME_READERS, Trigger, triggers_in
from avgfix.analysis.rules import RULES
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.source import span_of
from avgfix.analysis.syntax.suppressions import Suppressions
from avgfix.errors import FileError

Progress = Callable[[str, int, int], None]  # what is being done, how much of it is done, and its total


def analyse(
    project: Project, codes: frozenset[str], display: Callable[[str], str], progress: Progress | None = None
) -> list[Site]:
    """Return the sites in the project's targets. Files that could not be read end up in `project.errors`."""
    regions = _survey(project, progress)
    by_name = any(OP_NAME_READERS.intersection(found) for files in regions for found in files.values())
    checked = {project.layout.unit(path) for path in project.files.targets}
    suppressions = Suppressions()
    sites: dict[object, Site] = {}
    for last in (False, True):
        rules = [rule for rule in RULES.values() if rule.runs_last == last and rule.code in codes]
        for done, triggered in enumerate(regions):
            if progress:
                project.on_parse = partial(progress, "analysing package", done + 1, len(regions))
            scan = Scan(project, triggered, by_name, checked, codes, suppressions, display)
            for site in _sites(scan, rules):
                finding = site.finding  # the trails of two regions can end at the same call
                sites.setdefault((site.path, finding.code, finding.line, finding.column, finding.end_column), site)
            if len(regions) > 1:
                project.forget()
    return sorted(
        sites.values(), key=lambda site: (site.path, site.finding.line, site.finding.column, site.finding.code)
    )


def _survey(project: Project, progress: Progress | None) -> list[dict[str, list[Trigger]]]:
    total, done, regions = sum(map(len, project.regions.values())), 0, []
    for paths in project.regions.values():
        triggered = {}
        for path in paths:
            if found := triggers_in(project.searchable(path)):
                triggered[path] = found
            if progress:
                progress("reading", done := done + 1, total)
        if triggered:
            regions.append(triggered)
    return regions


def _sites(scan: Scan, rules: list[Rule]) -> Iterator[Site]:
    try:
        hits = [(rule, hit) for rule in rules for hit in rule.find(scan)]
    except RecursionError:
        hits = []
        for path in scan.triggered:
            scan.project.fail(
                FileError(path, "an expression here, or in another file of its package, is nested too deeply")
            )
    for rule, hit in hits:
        try:
            is_target = hit.module.path in scan.project.files.targets
            if is_target and not scan.suppressions.cover(hit.module, hit.where, rule.code):
                yield Site(hit.module.path, _finding(scan, rule, hit), hit.fix)
        except FileError as error:
            scan.project.fail(error)


def _finding(scan: Scan, rule: Rule, hit: Hit) -> Finding:
    source = hit.module.source
    span = span_of(hit.where) if isinstance(hit.where, ast.AST) else hit.where
    return Finding(
        code=rule.code,
        path=scan.display(source.path),
        line=span.line,
        column=source.characters(span.line, span.column) + 1,
        end_line=span.end_line,
        end_column=source.characters(span.end_line, span.end_column) + 1,
        level=hit.level or rule.level,
        fixable=hit.fix is not None,
        message=hit.message,
        advice=hit.advice,
        source_line=source.lines[span.line - 1].rstrip("\r\n"),
    )
