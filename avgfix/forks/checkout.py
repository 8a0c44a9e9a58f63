"""The user's own branch and files."""

from __future__ import annotations

import os

from avgfix.errors import AvgfixError
from avgfix.forks.git import Git, GitError
from avgfix.tree.transaction import uninterrupted

UNCHANGED = "The branch is as it was"
_UNFINISHED = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


def current_branch(git: Git) -> str:
    if any(os.path.exists(os.path.join(git.folder, git("rev-parse", "--git-path", name))) for name in _UNFINISHED):
        raise AvgfixError("finish or abort the rebase or merge that is in progress, and run this again")
    if not (branch := git("branch", "--show-current")):
        raise AvgfixError("switch to the fork's branch, and run this again. HEAD is on no branch")
    return branch


def move(git: Git, branch: str, tip: str, result: str) -> None:
    """git carries uncommitted changes over, and refuses if it would have to overwrite one."""
    with uninterrupted():
        if (git("branch", "--show-current"), git("rev-parse", "HEAD")) != (branch, tip):
            raise AvgfixError(f"{branch} has changed in the meantime, and was left so. Run this again")
        try:
            git("checkout", "--quiet", "--no-overwrite-ignore", "--no-recurse-submodules", "-B", branch, result)
        except GitError as error:
            if git("rev-parse", "HEAD") == tip:  # or else it has moved, and only a hook has failed
                raise AvgfixError(f"commit or stash your changes, and run this again. {UNCHANGED}: {error}") from None
