"""A whole environment's findings, summed up by distribution."""

from __future__ import annotations

import glob
import shlex
from collections import defaultdict
from collections.abc import Sequence

from avgfix.errors import printable
from avgfix.report.terminal import plural
from avgfix.report.text import summary
from avgfix.runs.environment import Checked
from avgfix.tree.discovery import absolute
from avgfix.tree.finder import Package
from avgfix.tree.installed import Installed
from avgfix.tree.ledger import copy_around


def as_json_keys(results: Sequence[Checked], installed: Installed) -> dict[str, object]:
    rows = [
        {
            "name": result.name,
            "version": result.version,
            "files_scanned": result.report.files_scanned,
            "findings": len(result.report.findings),
            "fixable": sum(finding.fixable for finding in result.report.findings),
        }
        for result in results
    ]
    return {"distributions": rows, "python": installed.python, "has_torch": installed.has_torch}


def as_text(results: Sequence[Checked], installed: Installed, flags: Sequence[str], gate: Sequence[str]) -> str:
    """`flags` are for each command that is printed. `gate` are those that a repeat of this check needs besides."""
    flagged = [result for result in results if result.report.findings or result.report.errors]
    checked = f"Checked {plural(len(results), 'distribution')} of {printable(installed.python)}"
    last = f"{checked}, leaving out torch and avgfix."
    if not flagged:
        return last
    return "\n".join([*with_commands(flagged, flags), *_ways_on(flagged, [*flags, *gate]), "", last])


def _ways_on(results: Sequence[Checked], flags: Sequence[str]) -> list[str]:
    """An edit of somebody else's package would be gone with its next install."""
    packages = [package for result in results for package in result.sending]
    if not packages:
        return []
    excludes = [word for package in packages for word in ("--exclude", glob.escape(absolute(package.path)))]
    return [
        "",
        "If such a package is not yours to edit, and the job does not use it, leave it out:",
        _command("check", ["--environment"], [*flags, *excludes]),
        "If the job uses it, first turn the guard on for every rank, with `avgfix.guard.install()` or, in verl, with:",
        "  export VERL_USE_EXTERNAL_MODULES=avgfix.autoload",
    ]


def with_commands(results: Sequence[Checked], flags: Sequence[str], folder: str | None = None) -> list[str]:
    """List each distribution's tally, and then the commands for them. `folder` is where patched copies should go."""
    titles = [printable(f"{result.name} {result.version}".strip()) for result in results]
    width = max(map(len, titles))
    lines = [f"{title.ljust(width)}  {summary(result.report)}" for title, result in zip(titles, results, strict=True)]
    if commands := [command for result in results for command in _fixing(result.fixable, flags, folder)]:
        lines += ["", "To fix them:", *commands]
    if commands := [_command("check", _targets(result.by_hand), flags) for result in results if result.by_hand]:
        lines += ["", "To see what needs a person:", *commands]
    return lines


def _fixing(packages: Sequence[Package], flags: Sequence[str], folder: str | None) -> list[str]:
    """List the commands that fix packages. One that is a patched copy is made again, where it is."""
    commands = []
    by_folder = defaultdict(list)
    for package in packages:
        copy = copy_around(absolute(package.path))
        if not copy:
            by_folder[folder].append(package)
        elif copy.may_be_of_an_install:
            by_folder[copy.folder].append(package)
        else:
            commands.append(_command("apply", [f"PATH/OF/{package.name}"], ["--to", copy.folder]))
    for destination, group in by_folder.items():
        where = ["--to", destination] if destination else []
        commands.append(_command("apply", _targets(group), [*flags, *where]))
    return commands


def _targets(packages: Sequence[Package]) -> list[str]:
    names = dict.fromkeys(package.name for package in packages)
    return [word for name in names for word in ("--installed", name)]


def _command(verb: str, targets: Sequence[str], flags: Sequence[str]) -> str:
    return "  " + printable(shlex.join(["avgfix", verb, *targets, *flags]))
