"""Finds the commits that avgfix has generated."""

from __future__ import annotations

from avgfix.errors import AvgfixError
from avgfix.forks.checkout import UNCHANGED
from avgfix.forks.fixes import Fixer
from avgfix.forks.proof import handwritten_files
from avgfix.runs.patches import SUBJECT
from avgfix.runs.run import require_no_errors


def generated_commits(fixer: Fixer, tip: str, upstream: str) -> list[str]:
    """List them, newest first. Raise if a commit has their subject, and is not proved to be one."""
    scratch = fixer.scratch
    log = scratch(
        "log", "--no-show-signature", "--no-merges", "--topo-order", "-z", "--format=%H %s", f"{upstream}..{tip}"
    )
    commits = []
    for row in log.split("\0"):
        name, _, subject = row.partition(" ")
        if subject == SUBJECT:
            commits.append(name)
    for name in commits:
        scratch.go_to(f"{name}^")
        plan = fixer.plan(is_source_enough=True)
        require_no_errors(plan)
        if paths := handwritten_files(scratch, name, fixer.files(plan)):
            raise AvgfixError(
                f"move your own changes to {', '.join(paths)} out of commit {name[:12]}, or give it another subject. "
                f"avgfix would not make them again. {UNCHANGED}"
            )
    return commits
