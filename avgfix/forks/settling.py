"""Settles each conflict in which the fork's side holds nothing of a person's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from avgfix.config import Options
from avgfix.forks.checkout import SETTINGS, may_be_scanned
from avgfix.forks.fixes import tracked_files
from avgfix.forks.git import EXECUTABLE, FILES, Git, Side
from avgfix.forks.stops import Stop
from avgfix.runs.run import require_no_errors, work_of
from avgfix.tree.transaction import Write, commit, read_if_present, sweep

_Files = dict[str, bytes]  # by their paths in the repository


class _Conflict(NamedTuple):
    """A side is None if it lacks the file."""

    base: Side | None
    fork: Side | None
    upstream: Side | None


def settle(git: Git, stop: Stop, options: Options) -> Iterator[str]:
    """If the fork's side is what `apply` makes of the base, take what it makes of upstream's. Yield those files."""
    if not git.succeeds("rev-parse", "--verify", "--quiet", "AUTO_MERGE"):  # git 2.34 and later write it
        return
    conflicts = dict(_conflicts_in_files(git, stop))
    forks = {path: git.as_checked_out(fork.blob, path) for path, fork in _candidates(conflicts)}
    if not forks:
        return
    stand_ins = _stand_ins(git, conflicts) | _settings_at(git, stop.tip)
    fixed_bases = _fixed(git, options, stand_ins)
    sides = {path: conflicts[path].upstream for path, data in forks.items() if fixed_bases.get(path) == data}
    upstreams = {path: git.as_checked_out(side.blob, path) for path, side in sides.items() if side}
    results = upstreams | _fixed(git, options, stand_ins | upstreams) if upstreams else {}
    for path, side in sides.items():
        if not side and not _base_has(git, stop, path):
            continue  # the fork has moved the file there, and may mean to keep it
        if _put(git, path, results[path] if side else None):
            # git may be set to overlook the mode on disk.
            mode = ["--chmod=+x" if side.mode == EXECUTABLE else "--chmod=-x"] if side else []
            git.stage([path], *mode)
            yield path


def _conflicts_in_files(git: Git, stop: Stop) -> Iterator[tuple[str, _Conflict]]:
    fork, upstream = (2, 3) if stop.command == "merge" else (3, 2)
    for path, sides in git.conflicts().items():
        if all(side.mode in FILES for side in sides.values()):
            yield path, _Conflict(sides.get(1), sides.get(fork), sides.get(upstream))


def _candidates(conflicts: Mapping[str, _Conflict]) -> Iterator[tuple[str, Side]]:
    for path, (base, fork, _) in conflicts.items():
        if base and fork and fork.mode == base.mode and may_be_scanned(path, fork.mode):
            yield path, fork


def _stand_ins(git: Git, conflicts: Mapping[str, _Conflict]) -> _Files:
    """What git has written does not parse. A file that both sides have added has no base."""
    found = {}
    for path, (base, fork, upstream) in conflicts.items():
        side = base or upstream or fork
        if side and may_be_scanned(path, side.mode) and os.path.isfile(os.path.join(git.root, path)):
            found[path] = git.as_checked_out(side.blob, path)
    return found


def _settings_at(git: Git, tip: str) -> _Files:
    """Those on disk may have a conflict, or be older than the branch's. One that the tip lacks counts as empty."""
    found = {path: b"" for path in git.fields("ls-files", "-z") if os.path.basename(path) == SETTINGS}
    for path in git.fields("ls-tree", "-r", "--name-only", "-z", tip):
        if os.path.basename(path) == SETTINGS:
            found[path] = git.as_checked_out(f"{tip}:{path}", path)
    # For a link, git has only where it leads.
    return {path: data for path, data in found.items() if not os.path.islink(os.path.join(git.root, path))}


def _fixed(git: Git, options: Options, stand_ins: _Files) -> _Files:
    """Return the files that `apply` would change."""
    overlay = {os.path.join(git.root, path): data for path, data in stand_ins.items()}
    plan = tracked_files(git, options, overlay, is_source_enough=True).plan()
    require_no_errors(plan)
    return {os.path.relpath(change.path, git.root): change.after for change in work_of(plan).changes}


def _base_has(git: Git, stop: Stop, path: str) -> bool:
    bases = git("merge-base", "--all", "HEAD", stop.base).split() if stop.command == "merge" else ["REBASE_HEAD^"]
    return all(git.succeeds("cat-file", "-e", f"{base}:{path}") for base in bases)


def _put(git: Git, path: str, result: bytes | None) -> bool:
    """Write or delete a file, unless a person or rerere has put anything else there. Tell whether it is so now."""
    whole = os.path.join(git.root, path)
    sweep([os.path.dirname(whole)])
    on_disk = read_if_present(whole)
    if on_disk == result:
        return True
    if on_disk != git.as_checked_out(f"AUTO_MERGE:{path}", path):
        return False
    commit([Write(whole, on_disk, result)])
    return True
