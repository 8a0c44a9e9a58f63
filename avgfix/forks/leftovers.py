"""What git leaves behind when it is cut short, and its own `--abort` does not know of. None of it is a person's."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from avgfix.errors import AvgfixError
from avgfix.forks.checkout import staged, unstaged, untracked
from avgfix.forks.git import Git, as_input
from avgfix.forks.stops import commit_being_picked
from avgfix.tree.layout import upwards


@contextmanager
def without_half_written_files(git: Git, base: str) -> Iterator[None]:
    """A full disk or Ctrl-C can end a checkout halfway. git would then refuse to overwrite its own files."""
    users_own = {*unstaged(git), *untracked(git)}
    try:
        yield
    except (AvgfixError, KeyboardInterrupt):
        with suppress(AvgfixError, OSError):  # the first failure is the one to report
            if not (staged(git) or git.conflicts()):
                _put_back(git, commit_being_picked(git) or base, users_own)
        raise


def _put_back(git: Git, commit: str, users_own: set[str]) -> None:
    """Remove each file that has just come to hold the start of its version in a commit. Restore the tracked ones."""
    changed = {*unstaged(git), *untracked(git)} - users_own
    written = git.fields("diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", "HEAD", commit)
    for path in written:
        file = Path(git.root, path)
        has_changed = not changed.isdisjoint(upwards(path)) and users_own.isdisjoint(upwards(path))
        if (
            has_changed
            and file.is_file()
            and git.as_checked_out(f"{commit}:{path}", path).startswith(file.read_bytes())
        ):
            file.unlink()
    missing = [path for path in unstaged(git) - users_own if not os.path.lexists(os.path.join(git.root, path))]
    git.output("checkout-index", "-z", "--stdin", given=as_input(missing))


def abort_an_unrecorded_merge(git: Git, base: str) -> None:
    """While its first hook runs, git has staged the result, and has not yet noted that a merge is in progress."""
    command = ("merge-tree", "--write-tree", "HEAD", base)  # from git 2.38 on
    if staged(git) and git.succeeds(*command) and git(*command) == git("write-tree"):
        git("reset", "--merge")


def close_a_finished_merge(git: Git) -> None:
    """While its last hook runs, git has made the commit, and still says that the merge is in progress."""
    if git.is_ancestor("MERGE_HEAD"):
        git("merge", "--quit")
