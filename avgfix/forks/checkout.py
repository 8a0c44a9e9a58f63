"""The user's own branch and files. Nothing else changes them, and this does so once."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from avgfix.errors import AvgfixError
from avgfix.forks.git import LINK, SUBMODULE, Difference, Git, GitError, as_input
from avgfix.tree.transaction import locked, uninterrupted

# Each of these succeeds only while an operation is unfinished.
_UNFINISHED = (
    ("rev-parse", "--verify", "--quiet", "MERGE_HEAD"),
    ("rev-parse", "--verify", "--quiet", "CHERRY_PICK_HEAD"),
    ("rev-parse", "--verify", "--quiet", "REVERT_HEAD"),
    ("rebase", "--show-current-patch"),
    ("am", "--show-current-patch"),
)
_STATUS = ("status", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty")


class Checkout:
    """The work tree around the working folder, as it is when the run begins."""

    def __init__(self, git: Git, common_folder: str) -> None:
        if any(git.succeeds(*question) for question in _UNFINISHED):
            raise AvgfixError("finish or abort the rebase or merge that is in progress, and run this again")
        self.branch = git("branch", "--show-current")
        if not self.branch:
            raise AvgfixError("switch to the fork's branch, and run this again. HEAD is on no branch")
        self.git = git
        self.root = git.folder
        self.common_folder = common_folder
        self.tip = git("rev-parse", "HEAD")
        self._first_state = self._state()
        self._has_leftovers = False

    def _state(self) -> str:
        return self.git(*_STATUS, "--porcelain=v2", "--branch", "--no-ahead-behind")

    def is_as_it_was(self) -> bool:
        return not self._has_leftovers and self._state() == self._first_state

    def move(self, result: str) -> None:
        """Move the branch and the files, or else put back what has moved."""
        with uninterrupted():
            if (self.git("branch", "--show-current"), self.git("rev-parse", "HEAD")) != (self.branch, self.tip):
                raise AvgfixError(f"{self.branch} has changed in the meantime, and was left so. Run this again")
            move = _Move(replace(self.git, is_shielded=True), self.tip, result)
            if not (failure := move.forwards(self.branch)):
                return
            if leftovers := move.back():
                self._has_leftovers = True
                failure += f". These files are NOT as they were, so see `git status`: {', '.join(sorted(leftovers))}"
            raise AvgfixError(failure)


@contextmanager
def opened_checkout() -> Iterator[Checkout]:
    """Wait for any other run in the same repository."""
    git = Git(Git(os.getcwd())("rev-parse", "--show-toplevel"))
    common_folder = os.path.join(git.folder, git("rev-parse", "--git-common-dir"))
    with locked([common_folder]):
        yield Checkout(git, common_folder)


class _Move:
    """git can fail halfway, and can fail to write a file and exit with 0. So this goes by what is on disk."""

    def __init__(self, git: Git, tip: str, result: str) -> None:
        self._git = git
        self._tip = tip
        self._result = result
        self._files = [item for item in git.differences(tip, result) if SUBMODULE not in (item.old_mode, item.new_mode)]
        self._added = _with_status("A", self._files)
        self._users_own = self._unlike_head(self._added)
        self._first_index = self._index()

    def forwards(self, branch: str) -> str | None:
        """Return why it has failed, if it has. git carries uncommitted changes over, and never overwrites one."""
        try:
            flags = ("--quiet", "--no-overwrite-ignore", "--no-recurse-submodules")
            replace(self._git, runs_hooks=True)("switch", *flags, "--force-create", branch, self._result)
        except GitError as error:
            if self._git("rev-parse", "HEAD") == self._tip:  # or else it has moved, and only a hook has failed
                advice = "commit or stash your changes" if self._users_own else "mend the cause"
                return f"{advice}, and run this again. {error}"
        if unwritten := self._unlike_head(_with_status("D", self._files)) - self._users_own:
            return f"git could not write {', '.join(sorted(unwritten))}. Mend the cause, and run this again"
        self._git.succeeds("update-ref", "--no-deref", "ORIG_HEAD", self._tip)
        return None

    def back(self) -> set[str]:
        """Undo as much as has been done, and return the files that could not be put back."""
        self._git.succeeds("update-ref", "-m", "avgfix rebase: put back", "HEAD", self._tip, self._result)
        if self._index() != self._first_index:  # git moves it before the branch
            self._git.succeeds("read-tree", "-m", "-i", self._result, self._tip)
        written = self._unlike_head(self._added) - self._users_own
        for path in written & self._added:
            with suppress(OSError):
                os.unlink(os.path.join(self._git.folder, path))
        if replaced := written - self._added:
            self._git.succeeds("checkout-index", "--force", "-z", "--stdin", given=as_input(replaced))
        return self._unlike_head(self._added) - self._users_own

    def _index(self) -> bytes:
        return self._git.output("ls-files", "--stage", "-z")

    def _unlike_head(self, absent: set[str]) -> set[str]:
        """Return the moving files that differ from HEAD's. It lacks those in `absent`, which git may be ignoring."""
        moving = {item.path for item in self._files}
        changed = {row[3:] for row in self._git.fields(*_STATUS, "--porcelain=v1")} & moving
        left_over = set(filter(self._is_a_file, absent))
        return (changed - self._only_converted(changed)) | (left_over - self._namesakes(left_over, moving - absent))

    def _namesakes(self, paths: set[str], of_head: set[str]) -> set[str]:
        """Return the paths that lead to one of HEAD's files, since the disk ignores letter case."""
        spellings = {path.casefold(): path for path in of_head if self._is_a_file(path)}
        found = set()
        for path in paths:
            if other := spellings.get(path.casefold()):
                statuses = (Path(self._git.folder, name).lstat() for name in (path, other))
                if os.path.samestat(*statuses):
                    found.add(path)
        return found

    def _only_converted(self, paths: set[str]) -> set[str]:
        """Return the files that are as git wrote them. A filter or a rule for line ends makes them look changed."""
        found = set()
        for row in self._git.fields(*_STATUS, "--porcelain=v2") if paths else ():
            _, state, _, _, staged_mode, mode, _, _, path = row.split(" ", 8)
            if path in paths and state == ".M" and staged_mode == mode != LINK:
                with suppress(OSError):
                    if Path(self._git.folder, path).read_bytes() == self._git.as_checked_out(f"HEAD:{path}", path):
                        found.add(path)
        return found

    def _is_a_file(self, path: str) -> bool:
        whole = os.path.join(self._git.folder, path)
        is_behind_a_link = os.path.realpath(os.path.dirname(whole)) != os.path.dirname(whole)
        return (os.path.isfile(whole) or os.path.islink(whole)) and not is_behind_a_link


def _with_status(status: str, differences: list[Difference]) -> set[str]:
    return {item.path for item in differences if item.status == status}
