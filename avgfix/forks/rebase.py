"""git moves the branch, in the user's own checkout, and then the missing fixes become one commit."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from avgfix.errors import AvgfixError
from avgfix.forks import stops
from avgfix.forks.backports import applied_again, hidden_backports
from avgfix.forks.fixes import Fixed, commit_the_fixes
from avgfix.forks.git import Git
from avgfix.forks.journal import Journal, Request, forget_the_journal
from avgfix.forks.leftovers import without_half_written_files
from avgfix.forks.log import Commit, carried_and_left_out, commits_between
from avgfix.forks.settling import settle
from avgfix.forks.start import has_moved, new_run, resumed_run
from avgfix.runs.listing import named
from avgfix.runs.targets import opened
from avgfix.tree.transaction import locked


class Outcome(NamedTuple):
    journal: Journal
    fixed: Fixed
    has_moved: bool  # git has merged or rebased
    has_fixes: bool  # a commit was made for them
    carried: Sequence[Commit]
    left_out: Sequence[Commit]
    doubled: Sequence[Commit]  # the backports that git has applied again, newest first


def rebase(request: Request, on_settled: Callable[[str], None]) -> Outcome:
    git = Git(Git(os.getcwd())("rev-parse", "--show-toplevel"))
    with locked([git.own_file("")]), opened(os.curdir):
        journal = new_run(git, request) if request.upstream else resumed_run(git, request)
        backports = [] if journal.merges else hidden_backports(git, journal.tip, journal.upstream)
        journal.save(git)
        with _saying_the_way_on(git, journal.request):
            if not journal.is_under_way:
                _start_git(git, journal)
            _let_git_finish(git, journal, backports, on_settled)
            return _finish(git, journal, backports)


@contextmanager
def _saying_the_way_on(git: Git, request: Request) -> Iterator[None]:
    def way_on() -> str:
        if not (stop := stops.stop_in(git)):
            return "run `avgfix rebase --continue`"
        abort = f"`git {stop.command} --abort`"
        if stops.is_cut_short(git, stop):
            return f"run {abort}, and {request.how_to_start_again()}"
        return f"run `avgfix rebase --continue`, or give up with {abort}"

    try:
        try:
            yield
        except (AvgfixError, OSError) as error:
            raise AvgfixError(f"{str(error).removesuffix('.')}. Then {way_on()}") from None
    except KeyboardInterrupt:  # it may also come while that advice is worked out
        raise KeyboardInterrupt(f"To go on, {way_on()}") from None


def _start_git(git: Git, journal: Journal) -> None:
    git("update-ref", "--no-deref", "ORIG_HEAD", journal.tip)  # git sets it only if it has anything to do
    if journal.merges:  # the user's mergeOptions may ask git to stop short of a commit
        command = ["merge", "--quiet", "--no-edit", "--no-squash", "--commit", journal.base_name]
    else:
        command = ["rebase", "--quiet", "--merge", "--onto", journal.base, journal.upstream]
    if not has_moved(git, journal):
        with without_half_written_files(git, journal.base):
            git.perform(*command)
    journal.is_under_way = True
    journal.save(git)


def _let_git_finish(git: Git, journal: Journal, backports: Sequence[Commit], on_settled: Callable[[str], None]) -> None:
    while stop := stops.stop_in(git):
        if stops.is_cut_short(git, stop):
            raise AvgfixError("do not let git go on: it was cut short within a step, and would lose that")
        if git.conflicts():
            _refuse_a_backport(git, backports)
            _settle_or_stop(git, stop, journal, on_settled)
        with without_half_written_files(git, journal.base):
            stops.go_on(git, stop)
        if stops.stop_in(git) and not git.conflicts():
            raise AvgfixError("git has stopped again, as its list of steps asks. Do what you meant to do here")


def _refuse_a_backport(git: Git, backports: Sequence[Commit]) -> None:
    for backport in backports:
        if backport.name == git.commit_named("REBASE_HEAD"):
            raise AvgfixError(f"run `git rebase --skip`, since upstream has {backport} too, between other lines")


def _settle_or_stop(git: Git, stop: stops.Stop, journal: Journal, on_settled: Callable[[str], None]) -> None:
    obstacle = ""
    try:
        for path in settle(git, stop, journal.request.options):
            on_settled(path)
    except AvgfixError as error:
        obstacle = f". avgfix could settle no more: {str(error).removesuffix('.')}"
    if conflicts := git.conflicts():
        raise AvgfixError(
            f"resolve the conflict in {named(conflicts)}, and `git add` that. "
            f"Where a fix is in the way, keep upstream's lines: the fix is made again{obstacle}"
        )


def _finish(git: Git, journal: Journal, backports: Sequence[Commit]) -> Outcome:
    if git("branch", "--show-current") != journal.branch or not has_moved(git, journal):
        raise AvgfixError(
            f"see `git status`: git has finished, and HEAD is not {journal.branch} with {journal.base_name}"
        )
    base, tip, head = journal.base, journal.tip, git("rev-parse", "HEAD")
    was_up_to_date = git.is_ancestor(base, tip) and git.is_ancestor(tip)
    before: list[Commit] = []
    after: list[Commit] = []
    if not (journal.merges or was_up_to_date):
        before, after = commits_between(git, journal.upstream, tip), commits_between(git, base, head)
    carried, left_out = carried_and_left_out(before, after)
    doubled = list(applied_again(git, backports, reversed(after)))
    fixed = commit_the_fixes(git, journal)
    if not fixed.left.errors:
        forget_the_journal(git)
    return Outcome(journal, fixed, not was_up_to_date, git("rev-parse", "HEAD") != head, carried, left_out, doubled)
