"""Runs the rules over a project, one region at a time."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import partial

from avgfix.analysis.findings import Action, Finding, Site
from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import Trigger, matcher
from avgfix.analysis.rules.registry import RULES
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.source import span_of
from avgfix.analysis.syntax.suppressions import Suppressions, statement_lines
from avgfix.errors import FileError
from avgfix.tree.layout import torch_around

Progress = Callable[[str, int, int], None]  # what is being done, how much of it is done, and its total


def analyse(
    project: Project, codes: frozenset[str], display: Callable[[str], str], progress: Progress | None = None
) -> list[Site]:
    """Return the sites in the project's targets. Files that could not be read end up in `project.errors`."""
    rules = [rule for rule in RULES.values() if rule.code in codes]
    regions = _survey(project, rules, progress)
    checked = {project.layout.unit(path) for path in project.files.targets}
    selected = {code: code in codes for code in RULES}
    suppressions = Suppressions()
    first_rules = [rule for rule in rules if not rule.runs_last]
    last_rules = [rule for rule in rules if rule.runs_last]
    sites: dict[object, Site] = {}  # by place and code, since the flows of two regions can end at the same call
    for rules_of_this_pass in (first_rules, last_rules):
        for done, triggered in enumerate(regions):
            if progress:
                project.on_parse = partial(progress, "analysing package", done + 1, len(regions))
            scan = Scan(project, triggered, checked, selected, suppressions, display)
            for site in _sites(scan, rules_of_this_pass):
                sites.setdefault((_position(site), site.finding.end_column), site)
            if len(regions) > 1:
                project.forget_contents()
    return sorted(sites.values(), key=_position)


def _position(site: Site) -> tuple[str, int, int, str]:
    return site.path, site.finding.line, site.finding.column, site.finding.code


def _survey(project: Project, rules: list[Rule], progress: Progress | None) -> list[dict[str, list[Trigger]]]:
    """List, for each region that has any, the files that hold a trigger."""
    triggers_in = matcher(trigger for rule in rules for trigger in rule.triggers)
    total = sum(map(len, project.regions.values()))
    done = 0
    regions = []
    for paths in project.regions.values():
        triggered = {}
        for path in paths:
            if found := triggers_in(project.searchable(path)):
                triggered[path] = found
            done += 1
            if progress:
                progress("reading", done, total)
        if triggered:
            regions.append(triggered)
    return regions


def _sites(scan: Scan, rules: list[Rule]) -> Iterator[Site]:
    try:
        hits = [(rule, hit) for rule in rules for hit in rule.find(scan)]
    except RecursionError:
        hits = []
        cause = "an expression here, or in another file of its package, is nested too deeply"
        for path in scan.triggered:
            scan.project.fail(FileError(path, cause))
    for rule, hit in hits:
        try:
            lines = statement_lines(hit.module, hit.where)
            is_target = hit.module.path in scan.project.files.targets
            if not is_target or scan.is_trusted(hit.module, hit.where):
                continue
            if not scan.suppressions.cover(hit.module, lines, rule.code):
                hit = _if_it_may_be_rewritten(scan, hit)
                yield Site(hit.module.path, _finding(scan, rule, hit), hit.fixes, lines)
        except FileError as error:
            scan.project.fail(error)


def _if_it_may_be_rewritten(scan: Scan, hit: Hit) -> Hit:
    if torch_around(hit.module.path):  # torch is never rewritten
        return hit._replace(fixes=())
    if any(scan.holds_helpers(fix.path) and fix.action is not Action.COPY for fix in hit.fixes):
        return hit._replace(fixes=(), advice=f"{hit.advice}. `apply` does not rewrite the helpers' own module")
    return hit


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
        fixable=bool(hit.fixes),
        message=hit.message,
        advice=hit.advice,
        source_line=source.lines[span.line - 1].rstrip("\r\n"),
    )
