"""Lists a fork's commits, and tells which of them a rebase has carried over."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from avgfix.forks.git import Git


class Commit(NamedTuple):
    name: str
    subject: str
    authorship: str  # who wrote it, and when

    def __str__(self) -> str:
        return f'{self.name[:12]} "{self.subject}"'

    @property
    def identity(self) -> tuple[str, str]:
        """What stays the same through a rebase."""
        return self.authorship, self.subject


def commits_between(git: Git, base: str, tip: str) -> list[Commit]:
    """List them, oldest first."""
    flags = ("--no-show-signature", "--topo-order", "--reverse", "-z", "--format=%H%n%at %ae%n%s")
    commits = []
    for row in git.fields("log", *flags, f"{base}..{tip}"):
        name, authorship, subject = row.split("\n", 2)
        commits.append(Commit(name, subject, authorship))
    return commits


def carried_and_left_out(before: Iterable[Commit], after: Iterable[Commit]) -> tuple[list[Commit], list[Commit]]:
    unmatched = Counter(commit.identity for commit in after)
    carried = []
    left_out = []
    for commit in before:
        if unmatched[commit.identity]:
            unmatched[commit.identity] -= 1
            carried.append(commit)
        else:
            left_out.append(commit)
    return carried, left_out
