"""What the user has asked for, and how to go on where that takes a person."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from avgfix.config import Options
from avgfix.forks.log import Commit


class Request(NamedTuple):
    """The two commits as the user has named them. They mean what they do for `git rebase`."""

    upstream: str
    onto: str | None
    options: Options


def after_a_conflict_in_a_merge(request: Request, files: str) -> str:
    command = shlex.join(["git", "merge", request.upstream])
    return (
        f"run `{command}`, resolve the conflict in {files}, commit, and run this again. Where a generated line "
        "conflicts too, take upstream's side, and put back any import of torch's that this side needs"
    )


def after_a_conflict_in_a_rebase(request: Request, files: str, backports: Sequence[Commit], new_base: str) -> str:
    return _rebase_by_hand(request, backports, f"resolve the conflict in {files}", new_base)


def after_a_doubled_backport(request: Request, backports: Sequence[Commit], new_base: str) -> str:
    steps = _rebase_by_hand(request, backports, "resolve any conflict", new_base)
    return f"a fix that stays hides a backport from git. So {steps}"


def instead_of_onto(request: Request, merge: str, new_base: str) -> str:
    return (
        f"this fork merges, as in {merge[:12]}, and --onto would rewrite its history. Run "
        f"`{_avgfix_rebase(request, new_base)}` to merge instead, or `{_git_rebase(request)}`, "
        "which loses what was written in the merges"
    )


def _rebase_by_hand(request: Request, backports: Sequence[Commit], task: str, new_base: str) -> str:
    start = f"run `{_git_rebase(request)}`"
    if backports:
        named = " and ".join(f'{commit.name[:12]} "{commit.subject}"' for commit in backports)
        start = f"run `{_git_rebase(request, '--interactive')}`, drop {named}, which git would apply a second time"
    # Once the branch is on its new base, the same --onto would take upstream's commits for the fork's.
    again = f"`{_avgfix_rebase(request, new_base)}`" if request.onto else "this again"
    # To skip the generated commit would lose the plugin's copy, and with that its header.
    return (
        f"{start}, {task}, and run {again}. Where git stops at the generated commit, take upstream's side of each file "
        "that conflicts, with `git checkout HEAD -- FILE`, or with `git rm FILE` if upstream has deleted it"
    )


def _git_rebase(request: Request, *flags: str) -> str:
    onto = ["--onto", request.onto] if request.onto else []
    return shlex.join(["git", "rebase", *flags, *onto, request.upstream])


def _avgfix_rebase(request: Request, upstream: str) -> str:
    words = ["avgfix", "rebase", upstream]
    for name, value in vars(request.options).items():
        for item in [value] if isinstance(value, str) else value or ():
            words += [f"--{name}", item]
    return shlex.join(words)
