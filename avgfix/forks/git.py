"""Runs git, and lends a work tree of its own in which the user's branch cannot be harmed."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from avgfix.errors import AvgfixError, os_cause
from avgfix.tree.transaction import uninterrupted

_SCRATCH = "avgfix-rebase-"
# These settings of the user's would move other branches, hide files, or run hooks on commits that may be thrown away.
_NEUTRAL = (
    "rebase.updateRefs=false",
    "rebase.autoSquash=false",
    "rebase.rebaseMerges=false",
    "rebase.missingCommitsCheck=ignore",
    "core.sparseCheckout=false",
    f"core.hooksPath={os.devnull}",
    "submodule.recurse=false",
    "gc.auto=0",
)


class GitError(AvgfixError):
    """A git command has failed."""


@dataclass(frozen=True)
class Git:
    """git in one work tree."""

    folder: str
    settings: tuple[str, ...] = ()

    def output(self, *arguments: str, given: bytes = b"", editor: str = "true") -> bytes:
        """`editor` is the shell command that edits the list of a rebase."""
        options = [word for setting in self.settings for word in ("-c", setting)]
        variables = {**os.environ, "GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": editor, "GIT_LITERAL_PATHSPECS": "1"}
        try:
            result = subprocess.run(
                ["git", *options, *arguments], cwd=self.folder, env=variables, input=given, capture_output=True
            )
        except OSError as error:
            raise GitError(f"git: cannot run: {os_cause(error)}") from None
        if result.returncode:
            said = " ".join(os.fsdecode(result.stderr or result.stdout).split())
            raise GitError(f"`git {arguments[0]}` failed: {said}")
        return result.stdout

    def __call__(self, *arguments: str) -> str:
        return os.fsdecode(self.output(*arguments)).removesuffix("\n")

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.output(*arguments)
        except GitError:
            return False
        return True

    def go_to(self, commit: str) -> None:
        """For the scratch tree alone: it throws away whatever is there."""
        self("reset", "--quiet", "--hard", commit)

    def conflicts(self) -> list[str]:
        return self("diff", "--name-only", "--diff-filter=U", "-z").split("\0")[:-1]


@contextmanager
def scratch_tree(git: Git, commit: str) -> Iterator[Git]:
    """Check a commit out in a temporary folder, with no branch."""
    neutral = Git(git.folder, _NEUTRAL)
    _remove_scratch_trees(neutral)  # of a run that was killed
    with tempfile.TemporaryDirectory(prefix=_SCRATCH) as parent:
        # It has the repository's name, since that may be the name of a package.
        folder = os.path.join(os.path.realpath(parent), os.path.basename(git.folder))
        try:
            neutral("worktree", "add", "--quiet", "--detach", folder, commit)
            yield Git(folder, _NEUTRAL)
        finally:
            with uninterrupted():
                _remove_scratch_trees(neutral)


def _remove_scratch_trees(git: Git) -> None:
    for line in git("worktree", "list", "--porcelain").splitlines():
        kind, _, folder = line.partition(" ")
        is_ours = os.path.basename(os.path.dirname(folder)).startswith(_SCRATCH)
        if kind == "worktree" and is_ours and folder != git.folder:
            git.succeeds("worktree", "remove", "--force", "--force", folder)
