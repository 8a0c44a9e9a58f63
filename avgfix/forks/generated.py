"""Finds the commits that avgfix has generated."""

from __future__ import annotations

from avgfix.errors import AvgfixError
from avgfix.forks.fixes import Fixer
from avgfix.forks.log import Commit, commits_between
from avgfix.forks.proof import require_generated
from avgfix.runs.patches import SUBJECT


def generated_commits(fixer: Fixer, tip: str, upstream: str) -> list[str]:
    """List them, newest first. Raise if a commit has just their subject, and is not proved to be one."""
    scratch = fixer.scratch
    found = []
    for commit in reversed(commits_between(scratch, upstream, tip)):
        if SUBJECT in commit.subject and not commit.is_a_merge:
            try:
                _prove(fixer, commit)
            except AvgfixError:
                if commit.subject == SUBJECT:
                    raise
            else:  # a forge may have added to its subject, as a squash merge adds "(#12)"
                found.append(commit.name)
    return found


def _prove(fixer: Fixer, commit: Commit) -> None:
    fixer.scratch.go_to(f"{commit.name}^")
    require_generated(fixer.scratch, commit.name, fixer.fixed_files())
