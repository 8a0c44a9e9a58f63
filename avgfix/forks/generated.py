"""Finds the commits that avgfix has generated."""

from __future__ import annotations

from typing import NamedTuple

from avgfix.errors import FileError
from avgfix.forks.fixes import Fixer
from avgfix.forks.log import commits_between
from avgfix.forks.proof import NotGeneratedError, require_generated
from avgfix.runs.patches import SUBJECT


class Generated(NamedTuple):
    name: str
    is_proved: bool  # it cannot be if its parent cannot be scanned


def generated_commits(fixer: Fixer, tip: str, upstream: str) -> list[Generated]:
    """List them, newest first. Raise if a commit has just their subject, and is shown not to be one."""
    found = []
    for commit in reversed(commits_between(fixer.scratch, upstream, tip)):
        if SUBJECT not in commit.subject or commit.is_a_merge:
            continue
        is_exact = commit.subject == SUBJECT  # a forge may have added to it, as a squash merge adds "(#12)"
        fixer.scratch.go_to(f"{commit.name}^")
        try:
            require_generated(fixer.scratch, commit.name, fixer.fixed_files())
        except NotGeneratedError:
            if is_exact:
                raise
        except FileError:
            if is_exact:
                found.append(Generated(commit.name, is_proved=False))
        else:
            found.append(Generated(commit.name, is_proved=True))
    return found
