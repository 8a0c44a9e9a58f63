"""Does all the work in a scratch tree, and moves the branch once, at the end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from avgfix.errors import AvgfixError, FileError
from avgfix.forks import advice, linear, merging
from avgfix.forks.advice import Request
from avgfix.forks.backports import hidden_backports, is_applied_again
from avgfix.forks.checkout import Checkout, opened_checkout
from avgfix.forks.fixes import Fixed, Fixer, commit_the_fixes
from avgfix.forks.generated import generated_commits
from avgfix.forks.git import Git, GitError
from avgfix.forks.log import Commit, carried_and_left_out, commits_between
from avgfix.forks.refusals import require_the_same_helper, require_upstreams_imports
from avgfix.forks.scratch import ConflictError, scratch_tree


class Outcome(NamedTuple):
    """What has been done in the scratch tree."""

    fixed: Fixed
    is_a_merge: bool = False
    is_a_rebase: bool = False  # if it is neither, there are only fixes
    carried: Sequence[Commit] = ()
    left_out: Sequence[Commit] = ()
    kept: Sequence[str] = ()  # the files in which a generated commit stays


class Rebased(NamedTuple):
    branch: str
    old_tip: str
    outcome: Outcome
    has_moved: bool = False
    is_as_it_was: bool = False  # this is checked only if the scan has errors


def rebase(request: Request, before_the_move: Callable[[], None]) -> Rebased:
    with opened_checkout() as checkout:
        git = checkout.git
        upstream = _upstream_named(git, request.upstream)
        onto = upstream if request.onto is None else _new_base_named(git, request.onto)
        try:
            result, outcome = _in_the_scratch_tree(checkout, request, upstream, onto)
            rebased = Rebased(checkout.branch, checkout.tip, outcome)
            if outcome.fixed.left.errors:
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


def _in_the_scratch_tree(checkout: Checkout, request: Request, upstream: str, onto: str) -> tuple[str, Outcome]:
    """Return the commit that the branch should move to, and what there is to say of it."""
    with scratch_tree(checkout) as scratch:
        merge = merging.merge_to_keep(scratch, checkout.tip, upstream)
        if merge and request.onto:
            raise AvgfixError(advice.instead_of_onto(request, merge, _lasting_name(checkout, request, onto)))
        fixer = Fixer(checkout, scratch, request.options)
        if merge:
            outcome = _merged(fixer, request, checkout.tip, upstream)
        else:
            outcome = _rebased(checkout, fixer, request, upstream, onto)
        if not outcome.fixed.left.errors:
            require_upstreams_imports(scratch, onto)
        return scratch("rev-parse", "HEAD"), outcome


def _merged(fixer: Fixer, request: Request, tip: str, upstream: str) -> Outcome:
    scratch = fixer.scratch
    scratch.go_to(tip)
    with suppress(FileError):  # a tree that cannot be scanned is an error only if it is the result
        require_the_same_helper(fixer, upstream)
    has_news = not scratch.is_ancestor(upstream, tip)
    try:
        if has_news:
            merging.start_the_merge(fixer, upstream)
    except ConflictError as conflict:
        raise AvgfixError(advice.after_a_conflict_in_a_merge(request, str(conflict))) from None
    fixed = fixer.fix()
    if has_news:
        merging.commit_the_merge(scratch, request.upstream, has_fixes=fixed.has_changes)
    elif fixed.has_changes:
        commit_the_fixes(scratch, model=None)
    return Outcome(fixed, is_a_merge=has_news)


def _rebased(checkout: Checkout, fixer: Fixer, request: Request, upstream: str, onto: str) -> Outcome:
    scratch, tip = fixer.scratch, checkout.tip
    new_base = _lasting_name(checkout, request, onto)
    generated = generated_commits(fixer, tip, upstream)
    kept = linear.take_out(fixer, tip, generated)
    still_hidden = hidden_backports(scratch, "HEAD", upstream)
    # The advice is for a rebase by hand, which has all the fixes in its way.
    if not scratch.combines("rebase", "--merge", "--onto", onto, upstream):
        files, backports = ", ".join(scratch.conflicts()), hidden_backports(scratch, tip, upstream)
        raise AvgfixError(advice.after_a_conflict_in_a_rebase(request, files, backports, new_base))
    after = commits_between(scratch, onto, "HEAD")
    if any(is_applied_again(scratch, backport, after) for backport in still_hidden):
        raise AvgfixError(advice.after_a_doubled_backport(request, hidden_backports(scratch, tip, upstream), new_base))
    names = {commit.name for commit in generated}
    before = [commit for commit in commits_between(scratch, upstream, tip) if commit.name not in names]
    carried, left_out = carried_and_left_out(before, after)
    fixed = fixer.fix()
    if fixed.has_changes:
        commit_the_fixes(scratch, model=generated[0].name if generated else None)
    return Outcome(fixed, is_a_rebase=True, carried=carried, left_out=left_out, kept=sorted(kept))


def _lasting_name(checkout: Checkout, request: Request, onto: str) -> str:
    """Name the new base in a way that holds once the branch has moved, as `HEAD~2` and `A...B` do not."""
    name = request.onto or request.upstream
    has_own_ref = checkout.git.succeeds("show-ref", "--quiet", "--", name) and name != checkout.branch
    return name if has_own_ref else onto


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
