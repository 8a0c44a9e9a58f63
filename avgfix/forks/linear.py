"""Takes the generated commits out of a linear fork, in the scratch tree, and then lets git rebase it.

The two steps are apart, since git knows a backport that was made on top of the fixes only once they are out.
"""

from __future__ import annotations

from collections.abc import Sequence

from avgfix.forks.scratch import PICKED_SIDE, ConflictError, Scratch


def rebase(scratch: Scratch, tip: str, upstream: str, onto: str, generated: Sequence[str]) -> None:
    """`generated` is newest first. The result is at HEAD."""
    scratch.go_to(tip)
    for commit in generated:
        _drop(scratch, commit)
    if not scratch.combines("rebase", "--merge", "--onto", onto, upstream):
        raise ConflictError(", ".join(scratch.conflicts()))


def _drop(scratch: Scratch, commit: str) -> None:
    """It stays if the fork has built on it. To delete a file that has a fix is not to build on that."""
    arguments = ["--rebase-merges", "--empty=drop", "--onto", f"{commit}^", commit]
    while not scratch.combines("rebase", *arguments):
        if not scratch.settle_deletions(PICKED_SIDE):
            scratch("rebase", "--abort")
            return
        scratch("commit", "--allow-empty", "--cleanup=verbatim", "--reuse-message=REBASE_HEAD")
        arguments = ["--continue"]
