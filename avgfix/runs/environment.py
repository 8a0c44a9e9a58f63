"""Checks what an interpreter would import, one distribution at a time, as `apply --installed` would take each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from avgfix.analysis.engine import Progress
from avgfix.analysis.findings import Report
from avgfix.analysis.torch_api import triggers
from avgfix.config import Options
from avgfix.runs.run import Run, settings_of
from avgfix.runs.targets import opened
from avgfix.tree.discovery import absolute, discover
from avgfix.tree.finder import Package
from avgfix.tree.installed import EVERYTHING, Installed, ask
from avgfix.tree.layout import Layout, is_within

_IMPORTED = re.compile(rb"(?m)^[ \t]*(?:from|import)[ \t]+(\w+)")


class Checked(NamedTuple):
    name: str  # the distribution's or, if no metadata claims it, the package's
    version: str
    report: Report
    fixable: list[str]  # the import names of the packages in which `apply` has work
    by_hand: list[str]  # and of those that need a person


def check_environment(installed: Installed, options: Options, progress: Progress) -> Iterator[Checked]:
    groups = defaultdict(list)
    for package in installed.packages:
        groups[package.distribution or package.name.partition(".")[0], package.version].append(package)
    for done, ((name, version), packages) in enumerate(sorted(groups.items(), key=lambda item: item[0][0].lower())):
        progress("checking distribution", done + 1, len(groups))
        # torch's AVG must keep its meaning, and avgfix's `doctor` sends AVG on purpose.
        if {"torch", "avgfix"}.isdisjoint(package.name for package in packages):
            yield Checked(name, version, *_check(packages, options, installed))


def _check(packages: list[Package], options: Options, installed: Installed) -> tuple[Report, list[str], list[str]]:
    with opened([package.path for package in packages]) as targets:
        run = Run(targets, settings_of(targets, options), search_path=installed.search_path, may_be_empty=True)
        if not any(map(_may_reach_torch, run.files.targets)) and not run.files.errors:
            return run.report([], []), [], []
        _, sites, report = run.scan()

    def names_around(paths: set[str]) -> list[str]:
        return [item.name for item in packages if any(is_within(path, absolute(item.path)) for path in paths)]

    fixable = {fix.path for site in sites for fix in site.fixes}
    by_hand = names_around({site.path for site in sites if not site.fixes})
    is_stale = len(report.findings) > len(sites)
    return report, names_around(fixable), [item.name for item in packages] if is_stale else by_hand


def check_neighbours(target: Installed, copies: str | None, options: Options, progress: Progress) -> list[Checked]:
    """Check the other installed packages that a target imports, such as verl's engines, and keep those with sites.

    Patched copies in the folder `copies` hide their installs.
    """
    files = discover(target.paths, (), Layout()).targets
    imported = {name.decode() for path in files for name in _IMPORTED.findall(_read(path))}
    everything = ask(target.python, [EVERYTHING], first=[absolute(copies)] if copies else [])
    own = {package.name for package in target.packages}
    others = [item for item in everything.packages if item.name.partition(".")[0] in imported and item.name not in own]
    results = check_environment(everything._replace(packages=others), options, progress)
    return [result for result in results if result.report.exit_code() == 1]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b"torch.distributed"  # so that it is scanned, and the scan says why it cannot be read


def _may_reach_torch(path: str) -> bool:
    data = _read(path)
    return any(trigger.is_in(data) for trigger in triggers.NEAR_TORCH)


def combined(results: Iterable[Checked]) -> Report:
    reports = [result.report for result in results]
    return Report(
        sum(report.files_scanned for report in reports),
        tuple(dict.fromkeys(finding for report in reports for finding in report.findings)),
        tuple(dict.fromkeys(error for report in reports for error in report.errors)),
        tuple(dict.fromkeys(note for report in reports for note in report.notes)),
    )
