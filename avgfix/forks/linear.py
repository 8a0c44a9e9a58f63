"""Takes the generated commits out of a fork, in the scratch tree, and then lets git rebase it or merge into it.

The two steps are apart, since git knows a backport that was made on top of the fixes only once they are out.
"""

from __future__ import annotations

from collections.abc import Sequence

from avgfix.errors import AvgfixError
from avgfix.forks.scratch import HEADS_SIDE, PICKED_SIDE, Scratch

REVERTS = "This reverts commit"  # as git words it


class ConflictError(AvgfixError):
    """Two commits have changed the same lines. The message lists the files."""


def merge_with_changes(scratch: Scratch, tip: str, upstream: str) -> str | None:
    """Return a merge in which somebody has written something. A rebase would lose that."""
    for merge in scratch("rev-list", "--merges", "--reverse", f"{upstream}..{tip}").split():
        first, *others = scratch("rev-parse", f"{merge}^@").split()
        scratch.go_to(first)
        is_clean = scratch.succeeds("merge", "--no-commit", "--no-ff", *others)
        if not is_clean or scratch("write-tree") != scratch.tree_of(merge):
            return merge
    return None


def rebase(scratch: Scratch, tip: str, upstream: str, onto: str, generated: Sequence[str]) -> None:
    """`generated` is newest first. The result is at HEAD."""
    scratch.go_to(tip)
    for commit in generated:
        _drop(scratch, commit)
    _run(scratch, "rebase", "--merge", "--onto", onto, upstream)


def merge(scratch: Scratch, tip: str, upstream: str, generated: Sequence[str]) -> None:
    """The history up to the last merge stays as it is, so a generated commit in that part is reverted."""
    last_merge = scratch("rev-list", "--merges", "--topo-order", "--max-count=1", f"{upstream}..{tip}")
    scratch.go_to(tip)
    for commit in generated:
        if scratch.is_ancestor(commit, last_merge):
            _revert(scratch, commit, merged=scratch("merge-base", upstream, tip))
        else:
            _drop(scratch, commit)
    _run(scratch, "merge", "--no-ff", "--message=Merge upstream", upstream)


def _drop(scratch: Scratch, commit: str) -> None:
    """It stays if the fork has built on it. To delete a file that has a fix is not to build on that."""
    arguments = ["--rebase-merges", "--empty=drop", "--onto", f"{commit}^", commit]
    while not scratch.combines("rebase", *arguments):
        if not scratch.settle_deletions(PICKED_SIDE):
            scratch("rebase", "--abort")
            return
        scratch("commit", "--allow-empty", "--cleanup=verbatim", "--reuse-message=REBASE_HEAD")
        arguments = ["--continue"]


def _revert(scratch: Scratch, commit: str, merged: str) -> None:
    """Undo it as it stands beside `merged`, the upstream that the fork has: its side may have been taken in places."""
    head = scratch("rev-parse", "HEAD")
    with_fixes = scratch("commit-tree", "-m", "With", _tree_beside(scratch, commit, merged))
    undoing = scratch("commit-tree", "-m", "Without", "-p", with_fixes, _tree_beside(scratch, f"{commit}^", merged))
    scratch.go_to(head)
    is_undone = scratch.combines("cherry-pick", "--no-commit", undoing)
    if not is_undone and not scratch.settle_deletions(HEADS_SIDE):
        scratch.go_to(head)  # the fork has built on it, so it stays
        return
    subject = scratch("log", "--no-show-signature", "-1", "--format=%s", commit)
    scratch("commit", "--quiet", "--allow-empty", f'--message=Revert "{subject}"', f"--message={REVERTS} {commit}.")


def _tree_beside(scratch: Scratch, commit: str, merged: str) -> str:
    """Return the tree of a merge in which the commit wins each conflict."""
    scratch.go_to(commit)
    scratch.succeeds("merge", "--no-commit", "--no-ff", "--strategy-option=ours", merged)
    scratch("add", "--update")
    return scratch("write-tree")


def _run(scratch: Scratch, *command: str) -> None:
    if not scratch.combines(*command):
        raise ConflictError(", ".join(scratch.conflicts()))
