"""Makes the fixes in the scratch tree, as `avgfix apply .` would in the user's folder."""

from __future__ import annotations

import glob
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from avgfix.analysis.findings import Report
from avgfix.config import Options, Settings, settings_for
from avgfix.forks.checkout import Checkout
from avgfix.forks.mirror import lent_submodules, link_surroundings
from avgfix.forks.scratch import Scratch
from avgfix.runs.patches import AUTHOR, COMMIT_BODY, SUBJECT
from avgfix.runs.run import Run, require_no_errors, settings_of, work_of
from avgfix.runs.targets import Targets, opened
from avgfix.tree.change import Change
from avgfix.tree.discovery import absolute
from avgfix.tree.layout import is_within, upwards
from avgfix.tree.stamp import COPY, read_stamp
from avgfix.tree.transaction import Write, commit


class Fixed(NamedTuple):
    sites: int
    has_changes: bool
    left: Report  # if this has errors, nothing was fixed


class Fixer:
    """Works on whatever commit the scratch tree holds."""

    def __init__(self, checkout: Checkout, scratch: Scratch, options: Options) -> None:
        self.scratch = scratch
        self._checkout = checkout
        self._options = options
        self._prefix = scratch.folder.removesuffix(checkout.root.rstrip(os.sep))
        self._working_folder = self._prefix + os.getcwd()
        self._uncommitted_settings = _uncommitted_settings(checkout, options)
        link_surroundings(checkout.root, self._prefix)

    def helper(self) -> str | None:
        with self._opened() as targets:
            return self._settings(targets).helper

    def fixed_files(self, instead: Mapping[str, bytes] | None = None) -> dict[str, bytes]:
        """Return what the fixes make of each file, and leave the tree as it is. `instead` stands in for some files."""
        with (
            self._holding(instead or {}),
            lent_submodules(self._checkout.root, self.scratch),
            self._opened() as targets,
        ):
            plan = Run(targets, self._settings(targets), may_be_empty=True, is_source_enough=True).plan()
        require_no_errors(plan)
        return {self._name(change): change.after for change in work_of(plan).changes}

    @contextmanager
    def _holding(self, files: Mapping[str, bytes]) -> Iterator[None]:
        before = {path: self.scratch.read(path) for path in files}
        self.scratch.write(files)
        try:
            yield
        finally:
            self.scratch.write(before)

    def fix(self) -> Fixed:
        """Write the fixes, and stage them."""
        with lent_submodules(self._checkout.root, self.scratch) as submodules, self._opened() as targets:
            settings = self._settings(targets)
            plan = Run(targets, settings, may_be_empty=True).plan(former_header=self._former_header)
            changes = work_of(plan).changes
            ours = [change for change in changes if self._is_in_the_repository(change.path, submodules)]
            commit([Write(change.path, change.before, change.after) for change in ours])
            others = [change for change in changes if change not in ours]
            left = plan.after
            if others:
                _, _, left = Run(targets, settings, may_be_empty=True).scan()
            unwritten = tuple(f"{targets.display(change.path)} " for change in others)
            notes = [note for note in plan.after.notes if not note.startswith(unwritten)]
            notes += _notes_on_the_rest(targets, left, others, self.scratch.folder, submodules)
        self.scratch.on_paths(map(self._name, ours), "add", "--force")
        return Fixed(_fixable(plan.before) - _fixable(left), bool(ours), replace(left, notes=tuple(notes)))

    @contextmanager
    def _opened(self) -> Iterator[Targets]:
        """Paths in settings, and those in findings, start at the working folder."""
        previous = os.getcwd()
        os.makedirs(self._working_folder, exist_ok=True)
        os.chdir(self._working_folder)
        try:
            with opened(os.path.relpath(self.scratch.folder)) as targets:
                yield targets
        finally:
            os.chdir(previous)

    def _settings(self, targets: Targets) -> Settings:
        settings = self._uncommitted_settings or settings_of(targets, self._options)
        moved = [glob.escape(self._prefix) + pattern for pattern in settings.exclude if os.path.isabs(pattern)]
        return replace(settings, exclude=(*settings.exclude, *moved))

    def _name(self, change: Change) -> str:
        return os.path.relpath(change.path, self.scratch.folder)

    def _is_in_the_repository(self, path: str, submodules: list[str]) -> bool:
        real = absolute(path)
        return is_within(real, self.scratch.folder) and not any(is_within(real, folder) for folder in submodules)

    def _former_header(self, path: str) -> bytes:
        """Take it from the copy that the branch has in the same place or, for a new package, from any other."""
        git = self._checkout.git
        names = git.fields("ls-tree", "-r", "-z", "--name-only", self._checkout.tip)
        copies = [name for name in names if os.path.basename(name) == f"{COPY}.py"]
        if not copies:
            return b""
        own = os.path.relpath(path, self.scratch.folder)
        data = git.output("cat-file", "blob", f"{self._checkout.tip}:{own if own in copies else copies[0]}")
        stamp = read_stamp(data)
        return data[: stamp.offset] if stamp else b""


def commit_the_fixes(scratch: Scratch, model: str | None) -> None:
    """An earlier generated commit, the `model`, hands down its message and its author."""
    if model:
        scratch("commit", "--quiet", "--cleanup=verbatim", f"--reuse-message={model}")
    else:
        scratch("commit", "--quiet", f"--author={AUTHOR}", f"--message={SUBJECT}\n\n{COMMIT_BODY}")


def _uncommitted_settings(checkout: Checkout, options: Options) -> Settings | None:
    """A pyproject.toml with uncommitted changes stays in the user's folder as it is, so it counts."""
    folders = [folder for folder in upwards(os.getcwd()) if is_within(folder, checkout.root)]
    files = [os.path.join(folder, "pyproject.toml") for folder in folders]
    if not checkout.git("status", "--porcelain", "--untracked-files=all", "--ignored", "--", *files):
        return None
    return settings_for([checkout.root], options, fallback=os.getcwd())


def _fixable(report: Report) -> int:
    return sum(finding.fixable for finding in report.findings)


def _notes_on_the_rest(
    targets: Targets, left: Report, changes: list[Change], root: str, submodules: list[str]
) -> Iterator[str]:
    """Say how to go on with what belongs to another repository."""
    for folder in submodules:
        if any(is_within(os.path.abspath(finding.path), folder) for finding in left.findings):
            name = targets.display(folder)
            yield (
                f"{name} is a submodule, and is not rewritten from here. Run `avgfix rebase UPSTREAM` in it, with its "
                f"own upstream, or leave it out with --exclude {shlex.quote(os.path.join(os.curdir, name))}"
            )
    for change in changes:
        if not is_within(absolute(change.path), root):
            name = targets.display(change.path)
            yield f"{name} is outside this repository, and was not written. Run `avgfix rebase` or `apply` there"
