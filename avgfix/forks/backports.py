"""git knows a backport by its lines and those around them. So it misses one that was made beside a fix."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from avgfix.forks.git import Git
from avgfix.forks.log import Commit, commits_between
from avgfix.tree.helper_imports import helper_imports


def hidden_backports(git: Git, tip: str, upstream: str) -> list[Commit]:
    """List the commits in a fixed file that upstream has too, and that `git rebase` would apply again."""
    ours = _patch_ids(git, "--cherry-pick", "--right-only", f"{upstream}...{tip}")
    theirs = set(_patch_ids(git, f"{tip}..{upstream}").values()) if ours else set()
    names = {name for name, patch_id in ours.items() if patch_id in theirs and _edits_a_fixed_file(git, name)}
    return [commit for commit in commits_between(git, upstream, tip) if commit.name in names]


def applied_again(git: Git, backports: Sequence[Commit], rebased: Iterable[Commit]) -> Iterator[Commit]:
    """Where upstream still has a backport's lines in the same place, git finds it empty, and leaves it out."""
    for commit in rebased:
        namesakes = (backport for backport in backports if backport.identity == commit.identity)
        if any(_changed_lines(git, commit) & _changed_lines(git, backport) for backport in namesakes):
            yield commit


def _changed_lines(git: Git, commit: Commit) -> set[bytes]:
    flags = ("--patch", "--unified=0", "--output-indicator-old=<", "--output-indicator-new=>")
    lines = git.output("diff-tree", *flags, commit.name).split(b"\n")
    return {line for line in lines if line.startswith((b"<", b">"))}


def _patch_ids(git: Git, *revisions: str) -> dict[str, str]:
    """Return each commit's, of its changed lines alone."""
    commits = git.output("rev-list", "--no-merges", *revisions)
    patches = git.output("diff-tree", "--stdin", "--patch", "--unified=0", given=commits)
    rows = git.output("patch-id", "--stable", given=patches).decode().splitlines()
    return {name: patch_id for patch_id, name in map(str.split, rows)}


def _edits_a_fixed_file(git: Git, commit: str) -> bool:
    edited = git.fields(
        "diff-tree", "-r", "-z", "--name-only", "--diff-filter=MD", "--ignore-submodules", f"{commit}^", commit
    )
    return any(helper_imports(git.output("cat-file", "blob", f"{commit}^:{path}")) for path in edited)
