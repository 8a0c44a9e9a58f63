"""Makes the fixes in the scratch tree."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from avgfix.config import Options
from avgfix.forks.git import Git
from avgfix.runs.patches import AUTHOR, COMMIT_BODY, SUBJECT
from avgfix.runs.run import Plan, Run, settings_of, work_of
from avgfix.runs.targets import opened
from avgfix.tree.stamp import COPY, read_stamp
from avgfix.tree.transaction import Write, commit


class Fixer(NamedTuple):
    """Makes the fixes for whatever the scratch tree holds."""

    scratch: Git
    options: Options
    working_folder: str  # the user's, from the root of the repository

    def plan(self, *, is_source_enough: bool = False) -> Plan:
        with (
            _working_in(self.scratch.folder, self.working_folder),
            opened(os.path.relpath(self.scratch.folder)) as targets,
        ):
            settings = settings_of(targets, self.options)
            return Run(targets, settings, may_be_empty=True, is_source_enough=is_source_enough).plan()

    def files(self, plan: Plan) -> dict[str, bytes]:
        return {os.path.relpath(change.path, self.scratch.folder): change.after for change in work_of(plan).changes}

    def commit(self, plan: Plan, tip: str, generated: list[str]) -> None:
        """Commit the fixes. The last generated commit hands down its message, and each old plugin its header."""
        writes = []
        for change in work_of(plan).changes:
            is_a_bare_copy = change.before is None and not change.after[: _stamp_offset(change.after)]
            header = self._old_header(tip, change.path) if is_a_bare_copy else b""
            writes.append(Write(change.path, change.before, header + change.after))
        if not writes:
            return
        commit(writes)
        paths = os.fsencode("\0".join(self.files(plan)))
        self.scratch.output("add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul", given=paths)
        message = f"{SUBJECT}\n\n{COMMIT_BODY}".encode()
        if generated:
            message = self.scratch.output("log", "--no-show-signature", "-1", "--format=%B", generated[0])
        self.scratch.output("commit", "--quiet", f"--author={AUTHOR}", "--file=-", given=message)

    def _old_header(self, tip: str, path: str) -> bytes:
        """Take it from the copy in the same place or, for a new package, from any other."""
        names = self.scratch("ls-tree", "-r", "-z", "--name-only", tip).split("\0")
        copies = [name for name in names if os.path.basename(name) == f"{COPY}.py"]
        own = os.path.relpath(path, self.scratch.folder)
        if not copies:
            return b""
        data = self.scratch.output("cat-file", "blob", f"{tip}:{own if own in copies else copies[0]}")
        return data[: _stamp_offset(data)]


def _stamp_offset(data: bytes) -> int:
    stamp = read_stamp(data)
    return stamp.offset if stamp else 0


@contextmanager
def _working_in(root: str, inner: str) -> Iterator[None]:
    """Paths in settings, and those in findings, start at the working folder."""
    previous = os.getcwd()
    folder = os.path.join(root, inner)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)
