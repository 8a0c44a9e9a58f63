"""`check --environment`: every installed distribution, each scanned by itself, as `apply --installed` would."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from avgfix.analysis.engine import Progress
from avgfix.analysis.findings import Report
from avgfix.analysis.torch_api import triggers
from avgfix.config import Options
from avgfix.run import Run, settings_of
from avgfix.targets import opened
from avgfix.tree.discovery import absolute
from avgfix.tree.installed import Distribution
from avgfix.tree.layout import is_within


class Checked(NamedTuple):
    distribution: Distribution
    report: Report
    fixable: list[str]  # the import names of the packages in which `apply` has work


def check_environment(distributions: list[Distribution], options: Options, progress: Progress) -> Iterator[Checked]:
    for done, distribution in enumerate(distributions):
        progress("checking distribution", done + 1, len(distributions))
        # torch's AVG must keep its meaning, and avgfix's `doctor` sends AVG on purpose.
        if distribution.packages and {"torch", "avgfix"}.isdisjoint(distribution.packages):
            with opened(sorted(distribution.packages.values())) as targets:
                run = Run(targets, settings_of(targets, options), may_be_empty=True)
                if not any(map(_may_reach_torch, run.files.targets)) and not run.files.errors:
                    yield Checked(distribution, Report(len(run.files.targets), (), (), tuple(run.notes)), [])
                    continue
                _, sites, report = run.scan()
            paths = {fix.path for site in sites for fix in site.fixes}
            names = (
                name
                for name, root in distribution.packages.items()
                if any(is_within(path, absolute(root)) for path in paths)
            )
            yield Checked(distribution, report, sorted(names))


def _may_reach_torch(path: str) -> bool:
    try:
        with open(path, "rb", buffering=0) as file:
            data = file.read()
    except OSError:
        return True  # the scan will say why
    return any(trigger.is_in(data) for trigger in triggers.NEAR_TORCH)


def combined(results: Iterable[Checked]) -> Report:
    reports = [result.report for result in results]
    return Report(
        sum(report.files_scanned for report in reports),
        tuple(dict.fromkeys(finding for report in reports for finding in report.findings)),
        tuple(dict.fromkeys(error for report in reports for error in report.errors)),
        tuple(dict.fromkeys(note for report in reports for note in report.notes)),
    )
