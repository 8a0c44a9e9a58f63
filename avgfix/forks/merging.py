"""Merges upstream into a fork that merges, in the scratch tree. Its history is only added to."""

from __future__ import annotations

from avgfix.forks.bare import bare_files
from avgfix.forks.fixes import Fixer
from avgfix.forks.git import GitError
from avgfix.forks.scratch import ConflictError, Scratch

_BODY = "avgfix has made the fixes for ReduceOp.AVG again in this merge."


def merge_to_keep(scratch: Scratch, tip: str, upstream: str) -> str | None:
    """Return a merge that makes this a fork that merges. A pull request of its own, merged as it is, does not."""
    rows = scratch("rev-list", "--merges", "--parents", f"{upstream}..{tip}").splitlines()
    merges = [row.split() for row in rows]
    for merge, first, *others in merges:
        if any(_brings_in_upstream(scratch, first, other, upstream) for other in others):
            return merge
    for merge, first, *others in merges:
        if _holds_changes(scratch, merge, first, others):
            return merge
    return None


def _holds_changes(scratch: Scratch, merge: str, first: str, others: list[str]) -> bool:
    scratch.go_to(first)
    try:
        is_clean = scratch.combines("merge", "--no-commit", "--no-ff", *others)
    except GitError:  # git does not make it by itself, as for histories that are not related
        return True
    return not is_clean or scratch("write-tree") != scratch.tree_of(merge)


def _brings_in_upstream(scratch: Scratch, first: str, other: str, upstream: str) -> bool:
    if scratch.is_ancestor(first, upstream) and not scratch.is_ancestor(first, other):
        return True  # the fork was merged into upstream, and not the other way round
    brought = ("rev-list", "--count", f"{first}..{other}")
    has_commits_of_upstream = scratch(*brought) != scratch(*brought, f"^{upstream}")
    # A release is tagged on a side branch, which upstream's own never gets.
    return has_commits_of_upstream or bool(scratch("tag", "--points-at", other))


def start_the_merge(fixer: Fixer, upstream: str) -> None:
    """Merge upstream into HEAD, with the fixes out of git's way. The result is staged."""
    scratch = fixer.scratch
    tip = scratch("rev-parse", "HEAD")
    bare = bare_files(fixer, upstream)
    scratch.write(bare)
    scratch.on_paths(bare, "add", "--force")
    scratch("update-ref", "HEAD", scratch("commit-tree", "-p", tip, "-m", "Bare", scratch("write-tree")))
    if not scratch.combines("merge", "--no-commit", "--no-ff", upstream):
        raise ConflictError(", ".join(scratch.conflicts()))
    scratch("update-ref", "HEAD", tip)  # so the bare commit is in no history


def commit_the_merge(scratch: Scratch, upstream_name: str, *, has_fixes: bool) -> None:
    body = [f"--message={_BODY}"] if has_fixes else []
    scratch("commit", "--quiet", f"--message=Merge {upstream_name}", *body)
