"""Does all the work in a scratch tree, and moves the branch once, at the end."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from typing import NamedTuple

from avgfix.config import Options
from avgfix.errors import AvgfixError
from avgfix.forks import linear
from avgfix.forks.checkout import Checkout, opened_checkout
from avgfix.forks.fixes import Fixed, Fixer
from avgfix.forks.generated import generated_commits
from avgfix.forks.git import Git, GitError
from avgfix.forks.log import Commit, carried_and_left_out, commits_between
from avgfix.forks.scratch import scratch_tree


class Request(NamedTuple):
    """The two commits as the user has named them. They mean what they do for `git rebase`."""

    upstream: str
    onto: str | None

    def git_command(self) -> str:
        onto = ["--onto", self.onto] if self.onto else []
        return shlex.join(["git", "rebase", *onto, self.upstream])


class Rebased(NamedTuple):
    branch: str
    old_tip: str
    fixed: Fixed
    carried: list[Commit]
    left_out: list[Commit]
    has_moved: bool = False
    is_as_it_was: bool = False  # this is checked only if the scan has errors


def rebase(request: Request, options: Options, before_the_move: Callable[[], None]) -> Rebased:
    with opened_checkout() as checkout:
        git = checkout.git
        upstream = _upstream_named(git, request.upstream)
        onto = upstream if request.onto is None else _new_base_named(git, request.onto)
        try:
            result, rebased = _in_the_scratch_tree(checkout, request, upstream, onto, options)
            if rebased.fixed.left.errors:
                return rebased._replace(is_as_it_was=checkout.is_as_it_was())
            if git.is_ancestor(onto, checkout.tip) and git.tree_of(result) == git.tree_of(checkout.tip):
                return rebased
            before_the_move()
            checkout.move(result)
        except AvgfixError as error:
            if checkout.is_as_it_was():
                raise AvgfixError(f"{str(error).removesuffix('.')}. The branch is as it was") from None
            raise
    return rebased._replace(has_moved=True)


def _in_the_scratch_tree(
    checkout: Checkout, request: Request, upstream: str, onto: str, options: Options
) -> tuple[str, Rebased]:
    """Return the commit that the branch should move to, and what there is to say of it."""
    tip = checkout.tip
    with scratch_tree(checkout) as scratch:
        merge = linear.merge_with_changes(scratch, tip, upstream)
        if merge and request.onto:
            raise AvgfixError(
                f"--onto would lose what was written in the merge {merge[:12]}. Leave the flag out to merge instead, "
                f"or run `{request.git_command()}` and write those changes again"
            )
        fixer = Fixer(checkout, scratch, options)
        generated = generated_commits(fixer, tip, upstream, skips_reverted=bool(merge))
        try:
            if merge:
                linear.merge(scratch, tip, upstream, generated)
            else:
                linear.rebase(scratch, tip, upstream, onto, generated)
        except linear.ConflictError as conflict:
            raise AvgfixError(_advice(request, str(conflict), is_a_merge=bool(merge))) from None
        before = commits_between(scratch, upstream, tip)
        carried, left_out = carried_and_left_out(before, commits_between(scratch, onto, "HEAD"))
        fixed = fixer.fix(generated[0] if generated else None)
        return scratch("rev-parse", "HEAD"), Rebased(checkout.branch, tip, fixed, carried, left_out)


def _advice(request: Request, files: str, *, is_a_merge: bool) -> str:
    if is_a_merge:
        command = shlex.join(["git", "merge", request.upstream])
        on_the_fixes = "Where a generated line conflicts too, take upstream's side"
    else:
        command = request.git_command()
        on_the_fixes = "Where git stops at the generated commit, run `git rebase --skip`"
    return f"run `{command}`, resolve the conflict in {files}, and run this again. {on_the_fixes}"


def _commit_named(git: Git, name: str) -> str:
    try:
        return git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError:
        raise AvgfixError(f"{name}: git knows no such commit. Add that remote, and fetch it") from None


def _upstream_named(git: Git, name: str) -> str:
    found = _commit_named(git, name)
    if not git.succeeds("merge-base", found, "HEAD"):
        raise AvgfixError(f"{name} shares no history with this branch. In a shallow clone, run `git fetch --unshallow`")
    return found


def _new_base_named(git: Git, name: str) -> str:
    """As for git, `A...B` is the merge base of the two."""
    if "..." not in name:
        return _commit_named(git, name)
    sides = [_commit_named(git, side or "HEAD") for side in name.split("...", 1)]
    bases = git("merge-base", "--all", *sides).split() if git.succeeds("merge-base", *sides) else []
    if len(bases) != 1:
        raise AvgfixError(f"{name}: these two commits do not have exactly one merge base")
    return bases[0]
