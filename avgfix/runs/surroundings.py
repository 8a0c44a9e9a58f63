"""What an interpreter would run beside the packages that were asked for, or in their place."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from avgfix.analysis.findings import Problem, Report, combined
from avgfix.config import Options, settings_for
from avgfix.errors import FileError
from avgfix.runs.run import Run, settings_of
from avgfix.runs.targets import opened
from avgfix.runs.unscanned import in_archive
from avgfix.tree.discovery import absolute, is_excluded
from avgfix.tree.installed import Installed, InstalledPaths
from avgfix.tree.layout import upwards

_NO_TORCH = "this Python has no torch, so it is not the one that trains. Name that one with --python"


def surroundings(installed: Installed, options: Options) -> Report:
    exclude = settings_for([], options, fallback=os.getcwd()).exclude
    errors = list(_in_archives(installed))
    if installed.is_everything and not installed.has_torch:
        errors.append(FileError(installed.python, _NO_TORCH))
    kept = [error for error in errors if not is_excluded(absolute(error.path), exclude, [])]
    reports = [Report(0, (), tuple(Problem(error.path, error.cause) for error in kept), tuple(installed.notes))]
    for hider in installed.hiders():
        report = _unfixed(
            hider, installed, options, f"run `avgfix apply ./{hider}`, or start the job in another folder"
        )
        note = (
            f"./{hider} is not the installed package, and `python -m` in this folder imports it instead, "
            "so it was checked too. From Python 3.11 on, PYTHONSAFEPATH=1 prevents that"
        )
        reports.append(replace(report, notes=(note,)))
    for package in installed.left_behind:
        advice = f"a copy cannot hold a lone module, so run `avgfix apply --installed {package.name}`"
        reports.append(_unfixed(package.path, installed, options, advice))
    return combined(*reports)


def _unfixed(path: str, installed: Installed, options: Options, advice: str) -> Report:
    """Check code that will run, and that this command does not rewrite."""
    with opened(InstalledPaths([path], installed)) as targets:
        _, _, report = Run(targets, settings_of(targets, options), may_be_empty=True).scan()
    findings = [replace(item, fixable=False, advice=advice) if item.fixable else item for item in report.findings]
    return replace(report, findings=tuple(findings))


def _in_archives(installed: Installed) -> Iterator[FileError]:
    """An entry of Python's path may be a zip, or a folder inside one."""
    tops = [""] if installed.is_everything else [f"{item.name.partition('.')[0]}/" for item in installed.packages]
    for entry in map(os.path.abspath, installed.search_path):
        archive = next(filter(os.path.exists, upwards(entry)))
        if os.path.isfile(archive):
            inside = entry.removeprefix(archive).lstrip(os.sep)
            if error := in_archive(archive, tuple(os.path.join(inside, top) for top in tops)):
                yield error
