"""A merge or a rebase that git has stopped in, and how to let it go on."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from avgfix.errors import AvgfixError
from avgfix.forks.checkout import staged
from avgfix.forks.git import Git
from avgfix.tree.transaction import read_if_present

_LIST_OF_CONFLICTS = re.compile(rb"\n\S+ Conflicts:\n(\S+\t.*\n)+\Z")


class Stop(NamedTuple):
    command: str  # "merge" or "rebase"
    branch: str  # empty if HEAD was detached
    tip: str  # where the branch was at the start
    base: str  # the commit that is being merged, or rebased onto


def stop_in(git: Git) -> Stop | None:
    folder = Path(git.own_file(""))
    for state in (folder / "rebase-merge", folder / "rebase-apply"):
        if (state / "onto").exists():
            branch, tip, base = (_text(state / name) for name in ("head-name", "orig-head", "onto"))
            return Stop("rebase", branch.partition("refs/heads/")[2], tip, base)
    if merged := git.commit_named("MERGE_HEAD"):
        return Stop("merge", git("branch", "--show-current"), git("rev-parse", "HEAD"), merged)
    return None


def _text(file: Path) -> str:
    return os.fsdecode(file.read_bytes()).removesuffix("\n")


def require_no_other_operation(git: Git) -> None:
    has_state = any(os.path.exists(git.own_file(name)) for name in ("rebase-apply", "sequencer"))
    if has_state or git.commit_named("CHERRY_PICK_HEAD") or git.commit_named("REVERT_HEAD"):
        raise AvgfixError("finish or abort what is in progress, as `git status` says")


def is_cut_short(git: Git, stop: Stop) -> bool:
    """Tell whether git has noted a step that it has not made. Its own `--continue` would then lose that."""
    if stop.command == "merge":  # as when the index is locked
        return not (staged(git) or _LIST_OF_CONFLICTS.search(_merge_message(git)))
    state = Path(git.own_file("rebase-merge"))
    if not (state / "done").exists():
        return state.exists()
    # git strikes a commit off its list before it picks it, and names it only once it has stopped there.
    picked, stopped_at = _last_pick(git), git.commit_named("REBASE_HEAD")
    if picked is None or picked == stopped_at:
        return False
    is_back_on_the_list = (stopped_at or picked) in _text(state / "git-rebase-todo")
    return not is_back_on_the_list


def _merge_message(git: Git) -> bytes:
    return read_if_present(git.own_file("MERGE_MSG")) or b""


def commit_being_picked(git: Git) -> str | None:
    """If git 2.39 puts a commit back on its list, it notes the one before that as its last."""
    picked = _last_pick(git)
    return picked and (git.commit_named("REBASE_HEAD") or picked)


def _last_pick(git: Git) -> str | None:
    """In a user's own interactive rebase, the last step may be of another kind."""
    done = Path(git.own_file("rebase-merge/done"))
    last_step = _text(done).rpartition("\n")[2] if done.exists() else ""
    match = re.match(r"(?:pick|p) (\w+)", last_step)
    return git.commit_named(match[1]) if match else None


def go_on(git: Git, stop: Stop) -> None:
    """git's own `--continue` would take each line of the message that starts with `#` for a comment."""
    if stop.command == "merge":
        message = _LIST_OF_CONFLICTS.sub(b"", _merge_message(git))
        git.perform("commit", "--quiet", "--edit", "--cleanup=scissors", "--file=-", given=message)
        return
    if (picked := commit_being_picked(git)) and staged(git):
        # git too runs no pre-commit hook for a commit that it replays.
        flags = ("--quiet", "--no-verify", "--cleanup=verbatim", "--allow-empty-message")
        git.perform("commit", *flags, f"--reuse-message={picked}")
    git.perform("rebase", "--continue")
