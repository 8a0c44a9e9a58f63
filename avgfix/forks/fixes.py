"""Commits the fixes that HEAD lacks, as `avgfix apply` would make them in a fresh clone."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from avgfix.analysis.findings import Report
from avgfix.config import NO_OVERLAY, Options, Overlay, Settings, settings_for
from avgfix.forks import checkout
from avgfix.forks.git import Git, as_input
from avgfix.forks.journal import Journal
from avgfix.runs.other_helpers import plan_with_advice
from avgfix.runs.patches import AUTHOR, COMMIT_BODY, SUBJECT
from avgfix.runs.run import Run, work_of
from avgfix.runs.targets import Targets
from avgfix.tree.change import Change
from avgfix.tree.layout import is_within
from avgfix.tree.transaction import Write, commit, read_if_present, sweep
from avgfix.tree.undo import digest


class Fixed(NamedTuple):
    sites: int
    left: Report  # if this has errors, the run has not ended


def settings_in(git: Git, options: Options, overlay: Overlay = NO_OVERLAY) -> Settings:
    return settings_for([git.root], options, fallback=os.getcwd(), overlay=overlay)


def tracked_files(git: Git, options: Options, overlay: Overlay = NO_OVERLAY, *, is_source_enough: bool = False) -> Run:
    return Run(
        Targets([os.path.relpath(git.root)]),
        settings_in(git, options, overlay),
        may_be_empty=True,
        is_source_enough=is_source_enough,
        overlay=overlay,
        unseen={os.path.join(git.root, path) for path in checkout.untracked(git)},
    )


def commit_the_fixes(git: Git, journal: Journal) -> Fixed:
    options = journal.request.options
    _take_back(git, journal.fixes)
    checkout.require_head_on_disk(git, settings_in(git, options))
    run = tracked_files(git, options)
    plan = plan_with_advice(run)
    submodules = [os.path.join(git.root, path) for path in checkout.submodules(git)]
    changes = work_of(plan).changes
    foreign = [change for change in changes if not _is_in_the_repository(change, git, [*submodules, *run.files.unseen])]
    left = plan.before if changes else plan.after
    if ours := {os.path.relpath(change.path, git.root): change for change in changes if change not in foreign}:
        journal.fixes = {path: digest(change.after) for path, change in ours.items()}
        journal.save(git)
        commit([Write(change.path, change.before, change.after) for change in ours.values()])
        git.stage(ours)
        git.perform("commit", "--quiet", f"--author={AUTHOR}", f"--message={SUBJECT}\n\n{COMMIT_BODY}")
        # A hook may have changed anything.
        checkout.require_head_on_disk(git, settings_in(git, options))
        _, _, left = tracked_files(git, options).scan()
    unwritten = tuple(f"{run.display(change.path)} " for change in foreign)
    notes = [note for note in plan.after.notes if not note.startswith(unwritten)]
    notes += _notes_on_the_rest(run, left, foreign, submodules)
    return Fixed(_fixable(plan.before) - _fixable(left), replace(left, notes=tuple(notes)))


def _take_back(git: Git, fixes: Mapping[str, str]) -> None:
    """Undo what an earlier try has written and could not commit, unless anybody has changed it since."""
    if not fixes:
        return
    sweep(os.path.dirname(os.path.join(git.root, path)) for path in fixes)
    staged_apart = checkout.staged(git) & checkout.unstaged(git)
    paths = []
    for path, written in fixes.items():
        data = read_if_present(os.path.join(git.root, path))
        if data is not None and digest(data) == written and path not in staged_apart:
            paths.append(path)
    if paths:
        git.stage(paths)  # so that git knows a new copy of the plugin, and removes it
        flags = ("--source=HEAD", "--staged", "--worktree", "--pathspec-from-file=-", "--pathspec-file-nul")
        git.output("restore", *flags, given=as_input(f":(literal){path}" for path in paths))


def _is_in_the_repository(change: Change, git: Git, foreign_folders: list[str]) -> bool:
    path = os.path.realpath(os.path.dirname(change.path))
    return is_within(path, git.root) and not any(is_within(path, folder) for folder in foreign_folders)


def _fixable(report: Report) -> int:
    return sum(finding.fixable for finding in report.findings)


def _notes_on_the_rest(run: Run, left: Report, foreign: list[Change], submodules: list[str]) -> Iterator[str]:
    """Say how to go on with what belongs to another repository."""
    for folder in submodules:
        if any(is_within(os.path.abspath(finding.path), folder) for finding in left.findings):
            name = run.display(folder)
            yield (
                f"{name} is a submodule, and is not rewritten from here. Run `avgfix rebase UPSTREAM` in it, with its "
                f"own upstream, or leave it out with --exclude {shlex.quote(os.path.join(os.curdir, name))}"
            )
    for change in foreign:
        if not any(is_within(change.path, folder) for folder in submodules):
            name = run.display(change.path)
            yield f"{name} is outside this repository, and was not written. Run `avgfix rebase` or `apply` there"
