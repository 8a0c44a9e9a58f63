"""From a user's paths and options to a run. Every command and the API start here, so all come to the same verdict."""

from __future__ import annotations

from collections.abc import Sequence

from avgfix.analysis.engine import Progress
from avgfix.analysis.findings import NOTHING
from avgfix.config import Options
from avgfix.errors import AvgfixError
from avgfix.runs.run import Plan, Run, settings_of, work_of
from avgfix.runs.targets import Paths, Targets, opened


def run_for(
    targets: Targets, options: Options | None, progress: Progress | None = None, search_path: Sequence[str] = ()
) -> Run:
    settings = settings_of(targets, options)
    around = NOTHING
    if targets.installed:
        from avgfix.runs.surroundings import surroundings

        around = surroundings(targets.installed, options or Options())
    return Run(targets, settings, progress, search_path=search_path, around=around)


def add_ignores(paths: Paths, options: Options) -> Plan:
    """Suppress each finding that needs a person, all or nothing, and return what was done."""
    from avgfix.tree import store

    with opened(paths) as targets:
        if targets.wheels:
            raise AvgfixError("--add-ignore edits source, so it cannot take a wheel")
        plan = run_for(targets, options).plan_ignores()
        store.apply(work_of(plan).changes, (), starts_records=False)
    return plan
