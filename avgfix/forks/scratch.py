"""Lends a work tree in which the user's branch cannot be harmed."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from avgfix.forks.git import Git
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
