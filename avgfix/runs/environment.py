"""Checks what an interpreter would import, one distribution at a time, as `apply --installed` would take each."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from avgfix.analysis.engine import Progress
from avgfix.analysis.findings import Finding, Report, combined
from avgfix.config import Options
from avgfix.runs.run import Run, settings_of
from avgfix.runs.surroundings import surroundings
from avgfix.runs.targets import opened
from avgfix.tree.discovery import absolute, discover
from avgfix.tree.finder import Package
from avgfix.tree.installed import EVERYTHING, Installed, InstalledPaths, ask
from avgfix.tree.layout import Layout, folders_of_copies, is_within

_IMPORTED = re.compile(rb"(?m)^[ \t]*(?:from|import)[ \t]+(\w+)")


class Checked(NamedTuple):
    """The result for one distribution."""

    name: str  # the distribution's or, if no metadata claims it, the package's
    version: str
    report: Report
    fixable: list[Package]  # those in which `apply` has work
    by_hand: list[Package]  # and those that need a person
    sending: list[Package]  # of those, the ones that can send AVG once `apply` has run


def check_environment(installed: Installed, options: Options, progress: Progress) -> Iterator[Checked]:
    groups = defaultdict(list)
    for package in installed.packages:
        groups[package.distribution or package.name.partition(".")[0], package.version].append(package)
    for done, (name, version) in enumerate(sorted(groups, key=lambda label: label[0].lower()), 1):
        packages = groups[name, version]
        progress("checking distribution", done, len(groups))
        # torch's AVG must keep its meaning, and avgfix's `doctor` sends AVG on purpose.
        if {"torch", "avgfix"}.isdisjoint(package.name for package in packages):
            yield _check(name, version, packages, options, installed)


def _check(name: str, version: str, packages: list[Package], options: Options, installed: Installed) -> Checked:
    with opened(InstalledPaths([package.path for package in packages], installed)) as targets:
        _, sites, report = Run(targets, settings_of(targets, options), may_be_empty=True).scan()

    def packages_around(paths: Sequence[str]) -> list[Package]:
        return [package for package in packages if any(is_within(path, absolute(package.path)) for path in paths)]

    fixed_files = [fix.path for site in sites for fix in site.fixes]
    fixable = packages_around(fixed_files + [site.path for site in sites if site.fixes])
    by_hand = packages_around([site.path for site in sites if not site.fixes])
    if len(report.findings) > len(sites):  # a patched copy is out of date
        by_hand += [item for item in packages if item not in by_hand and folders_of_copies(absolute(item.path))]
    sending = packages_around([site.path for site in sites if not site.fixes and _sends_avg(site.finding)])
    return Checked(name, version, report, fixable, by_hand, sending)


def _sends_avg(finding: Finding) -> bool:
    return finding.level == "error" and not finding.code.startswith("FIX")


def with_siblings(target: Installed, names: Sequence[str], options: Options, *, is_copied: bool = False) -> Installed:
    """Add the other packages of a distribution that was asked for by name, if they have findings. Name any others."""
    packages = list(target.packages)
    left_behind = []
    notes = list(target.notes)
    for sibling in _siblings_with_findings(target, options):
        can_be_taken = os.path.isdir(sibling.path) or not is_copied  # a copy cannot hold a lone module
        is_asked_for = sibling in target.named_siblings(names)
        if is_asked_for and can_be_taken:
            packages.append(sibling)
        else:
            if is_asked_for:
                left_behind.append(sibling)
            notes.append(
                f"{sibling.path if sibling.is_script else sibling.name} was left out. "
                f"It is a part of {sibling.distribution} too, and has findings: "
                f"see them with `avgfix check --installed {sibling.name}`"
            )
    return target._replace(packages=packages, notes=notes, left_behind=left_behind)


def _siblings_with_findings(target: Installed, options: Options) -> list[Package]:
    """List those that have any by themselves. If an AVG passes from one part to another, all are needed to see it."""

    def report_on(*packages: Package) -> Report:
        return _check("", "", list(packages), options, target).report

    chosen = [sibling for sibling in target.siblings if report_on(sibling).exit_code(strict=True)]
    if chosen == target.siblings:
        return chosen
    of_all = set(report_on(*target.packages, *target.siblings).findings)
    is_enough = not of_all or of_all.issubset(report_on(*target.packages, *chosen).findings)
    return chosen if is_enough else target.siblings


def check_neighbours(target: Installed, copies: str | None, options: Options, progress: Progress) -> list[Checked]:
    """Check the other installed packages that a target imports, such as verl's engines, and keep those with sites.

    Patched copies in the folder `copies` hide their installs.
    """
    files = discover(target.paths, (), Layout()).targets
    imported: set[str] = set()
    for path in files:
        imported.update(map(bytes.decode, _IMPORTED.findall(_read(path))))
    everything = ask(target.python, [EVERYTHING], first=[absolute(copies)] if copies else [])
    own = {package.name for package in (*target.packages, *target.siblings)}
    others = []
    for package in everything.packages:
        if package.name.partition(".")[0] in imported and package.name not in own and not package.is_script:
            others.append(package)
    results = check_environment(everything._replace(packages=others), options, progress)
    return [result for result in results if any(item.level == "error" for item in result.report.findings)]


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""  # the scan has reported it


def whole_report(results: Sequence[Checked], installed: Installed, options: Options) -> tuple[Report, Report]:
    """Return the report on the whole environment, and the part of it that belongs to no distribution."""
    around = surroundings(installed, options)
    return combined(around, *(result.report for result in results)), around
