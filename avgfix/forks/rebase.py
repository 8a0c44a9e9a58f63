"""Does all the work in a scratch tree, and moves the branch once, at the end."""

from __future__ import annotations

import os
from typing import NamedTuple

from avgfix.config import Options
from avgfix.errors import AvgfixError
from avgfix.forks.checkout import UNCHANGED, current_branch, move
from avgfix.forks.fixes import Fixer
from avgfix.forks.generated import generated_commits
from avgfix.forks.git import Git, GitError
from avgfix.forks.history import ConflictError, move_onto
from avgfix.forks.scratch import scratch_tree
from avgfix.runs.run import Plan
from avgfix.tree.transaction import locked


class Rebased(NamedTuple):
    branch: str
    plan: Plan  # of the new fixes. If it has errors, the branch is as it was.
    has_moved: bool


def rebase(upstream_name: str, options: Options) -> Rebased:
    git = Git(Git(os.getcwd())("rev-parse", "--show-toplevel"))
    with locked([os.path.join(git.folder, git("rev-parse", "--git-common-dir"))]):
        branch = current_branch(git)
        tip = git("rev-parse", "HEAD")
        upstream = _commit_named(git, upstream_name)
        with scratch_tree(git, tip) as scratch:
            fixer = Fixer(scratch, options, os.path.relpath(os.getcwd(), git.folder))
            generated = generated_commits(fixer, tip, upstream)
            try:
                move_onto(scratch, tip, upstream, generated)
            except ConflictError as conflict:
                raise AvgfixError(
                    f"run `git rebase {upstream_name}` or `git merge {upstream_name}`, resolve the conflict in "
                    f"{conflict}, and run this again. {UNCHANGED}"
                ) from None
            plan = fixer.plan()
            if plan.after.errors:
                return Rebased(branch, plan, has_moved=False)
            fixer.commit(plan, tip, generated)
            result = scratch("rev-parse", "HEAD")
            is_up_to_date = git.succeeds("merge-base", "--is-ancestor", upstream, tip)
            has_moved = not (is_up_to_date and git.succeeds("diff-tree", "--quiet", "-r", tip, result))
            if has_moved:
                move(git, branch, tip, result)
    return Rebased(branch, plan, has_moved)


def _commit_named(git: Git, name: str) -> str:
    try:
        found = git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError:
        raise AvgfixError(f"{name}: git knows no such commit. Add that remote, and fetch it") from None
    if not git.succeeds("merge-base", found, "HEAD"):
        raise AvgfixError(f"{name} shares no history with this branch. In a shallow clone, run `git fetch --unshallow`")
    return found
