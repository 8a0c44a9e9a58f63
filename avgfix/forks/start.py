"""Works out what a run has to do: a new one, or the one that `--continue` goes on with."""

from __future__ import annotations

from dataclasses import replace

from avgfix.errors import AvgfixError
from avgfix.forks import checkout, stops
from avgfix.forks.fixes import settings_in
from avgfix.forks.git import Git
from avgfix.forks.journal import Journal, Request, forget_the_journal, saved_journal
from avgfix.forks.leftovers import abort_an_unrecorded_merge, close_a_finished_merge
from avgfix.runs.listing import named


def new_run(git: Git, request: Request) -> Journal:
    """Refuse all that can be known to fail, before git starts."""
    assert request.upstream
    if stop := stops.stop_in(git):
        raise AvgfixError(
            f"a {stop.command} is in progress. Finish it with `avgfix rebase --continue`, "
            f"or give it up with `git {stop.command} --abort`"
        )
    stops.require_no_other_operation(git)
    branch = _on_a_branch(git("branch", "--show-current"))
    upstream = _commit(git, request.upstream)
    if not git.succeeds("merge-base", upstream, "HEAD"):
        advice = "In a shallow clone, run `git fetch --unshallow`"
        raise AvgfixError(f"{request.upstream} shares no history with this branch. {advice}")
    base = _new_base(git, request.onto) if request.onto else upstream
    base_name = _lasting_name(git, request.onto or request.upstream, base, branch)
    is_moved = git.is_ancestor(base) and not git.is_ancestor(base, upstream)
    if is_moved:  # to do it again would take upstream's commits for the fork's
        upstream = base
    merge = git.merge_since(upstream)
    if merge and request.onto and not is_moved:
        instead = replace(request, upstream=base_name, onto=None).command()
        raise AvgfixError(
            f"run `{instead}` to merge instead. This fork merges, as in {merge[:12]}, "
            "and --onto would rewrite its history"
        )
    checkout.require_no_changes(checkout.staged(git) | checkout.unstaged(git))
    checkout.require_head_on_disk(git, settings_in(git, request.options))
    return Journal(request, branch, git("rev-parse", "HEAD"), upstream, base, base_name, request.merge or bool(merge))


def resumed_run(git: Git, flags: Request) -> Journal:
    """Return the run that has stopped or, if the user has started git themselves, one that goes on from there."""
    saved = saved_journal(git)
    close_a_finished_merge(git)
    if stop := stops.stop_in(git):
        branch, merges = _on_a_branch(stop.branch), stop.command == "merge"
        if saved and (saved.branch, saved.tip, saved.base, saved.merges) == (branch, stop.tip, stop.base, merges):
            return replace(saved, request=saved.request.with_the_flags_of(flags), is_under_way=True)
        return Journal(flags, branch, stop.tip, stop.base, stop.base, stop.base[:12], merges, is_under_way=True)
    stops.require_no_other_operation(git)
    branch, head = _on_a_branch(git("branch", "--show-current")), git("rev-parse", "HEAD")
    if not saved or saved.branch != branch or _is_overtaken(git, saved):
        return Journal(flags, branch, head, head, head, head[:12], merges=True)
    request = saved.request.with_the_flags_of(flags)
    if has_moved(git, saved):
        return replace(saved, request=request, is_under_way=True)
    if request.upstream and not saved.is_under_way and head == saved.tip:
        abort_an_unrecorded_merge(git, saved.base)
        if changed := checkout.staged(git) | checkout.unstaged(git):
            advice = "put the changes aside with `git stash`, and run `avgfix rebase --continue`"
            raise AvgfixError(f"{advice}. git was cut short, and may have left {named(changed)} half written")
        return new_run(git, request)
    forget_the_journal(git)
    raise AvgfixError(f"{request.how_to_start_again()}. That run was given up: {branch} lacks {saved.base_name}")


def has_moved(git: Git, journal: Journal) -> bool:
    """Tell whether HEAD has the new base and, beyond that, nothing of upstream's."""
    count = ("rev-list", "--count", f"{journal.base}..HEAD")
    return git.is_ancestor(journal.base) and git(*count) == git(*count, f"^{journal.upstream}")


def _is_overtaken(git: Git, saved: Journal) -> bool:
    """Tell whether the user has merged or rebased onto something else since. Then its flags no longer count."""
    if not has_moved(git, saved):
        return not git.is_ancestor(saved.tip) or bool(git.merge_since(saved.tip))
    latest = git.commit_named(saved.base_name)
    return latest is not None and latest != saved.base and git.is_ancestor(latest)


def _on_a_branch(branch: str) -> str:
    if not branch:
        raise AvgfixError("switch to the fork's branch, and run this again. HEAD is on no branch")
    return branch


def _commit(git: Git, name: str) -> str:
    if found := git.commit_named(name):
        return found
    raise AvgfixError(f"{name}: git knows no such commit. Add that remote, and fetch it")


def _new_base(git: Git, name: str) -> str:
    """As for git, `A...B` is the merge base of the two."""
    if "..." not in name:
        return _commit(git, name)
    sides = [_commit(git, side or "HEAD") for side in name.split("...", 1)]
    bases = git("merge-base", "--all", *sides).split() if git.succeeds("merge-base", *sides) else []
    if len(bases) != 1:
        raise AvgfixError(f"{name}: these two commits do not have exactly one merge base")
    return bases[0]


def _lasting_name(git: Git, name: str, commit: str, branch: str) -> str:
    """Name a commit in a way that holds once the branch has moved, as `HEAD~2` and `A...B` do not."""
    has_own_ref = git.succeeds("show-ref", "--quiet", "--", name) and name not in (branch, "HEAD")
    return name if has_own_ref else commit[:12]
