"""Takes the generated commits out of a linear fork, in the scratch tree, before git rebases it.

The two steps are apart, since git knows a backport that was made on top of the fixes only once they are out.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from avgfix.forks.fixes import Fixer
from avgfix.forks.generated import Generated
from avgfix.forks.git import FILES
from avgfix.forks.round_trip import RoundTrip, has_the_same_sites, is_the_same_file
from avgfix.forks.scratch import Scratch
from avgfix.tree.stamp import COPY

_PICKED_SIDE = "3"  # of a conflict, as git numbers them


def take_out(fixer: Fixer, tip: str, generated: Sequence[Generated]) -> set[str]:
    """`generated` is newest first. The result is at HEAD. Return the files in which such a commit stays."""
    fixer.scratch.go_to(tip)
    kept: set[str] = set()
    for commit in generated:
        kept |= _take_out(fixer, commit, is_plugin_needed=bool(kept))
    return kept


def _take_out(fixer: Fixer, commit: Generated, *, is_plugin_needed: bool) -> set[str]:
    """It stays for the files that later commits have built on, and then with the copies of the plugin."""
    scratch = fixer.scratch
    head = scratch("rev-parse", "HEAD")
    files = {item.path for item in scratch.differences(f"{commit.name}^", commit.name)}
    copies = {path for path in files if os.path.basename(path) == f"{COPY}.py"}
    kept = copies if is_plugin_needed else set()
    while True:
        built_on = _replay(scratch, head, commit.name, kept) or _not_put_back(fixer, head, commit)
        if not built_on:
            return kept
        more = (built_on & files) - kept
        kept = kept | more | copies
        if not more or kept == files:
            scratch.go_to(head)
            return files


def _replay(scratch: Scratch, head: str, commit: str, kept: set[str]) -> set[str]:
    """Rebase `head` onto what is kept of a commit. At a conflict give up, and return the commit's files that have one.

    To delete a file that has a fix is not to build on it.
    """
    base = _only_for(scratch, commit, kept)
    scratch.go_to(head)
    arguments = ["--rebase-merges", "--empty=drop", "--onto", base, commit]
    while not scratch.combines("rebase", *arguments):
        conflicts = scratch.conflicts()
        if edited := [path for path, sides in conflicts.items() if _PICKED_SIDE in sides]:
            built_on = _as_named_in(scratch, commit, edited, later="REBASE_HEAD")
            scratch("rebase", "--abort")
            return built_on
        scratch.on_paths(conflicts, "rm", "--force")
        scratch("commit", "--allow-empty", "--cleanup=verbatim", "--reuse-message=REBASE_HEAD")
        arguments = ["--continue"]
    return set()


def _only_for(scratch: Scratch, commit: str, files: set[str]) -> str:
    """Make a commit again for some of its files."""
    if not files:
        return f"{commit}^"
    scratch.go_to(f"{commit}^")
    scratch.on_paths(files, "restore", f"--source={commit}", "--staged", "--worktree")
    scratch("commit", "--quiet", "--cleanup=verbatim", f"--reuse-message={commit}")
    return scratch("rev-parse", "HEAD")


def _not_put_back(fixer: Fixer, head: str, commit: Generated) -> set[str]:
    """Return the commit's files in which `head` has something that HEAD lacks, and that `apply` would not restore."""
    if commit.is_proved and head == commit.name:  # the proof has shown that there are none
        return set()
    scratch = fixer.scratch
    result = scratch("rev-parse", "HEAD")
    bare = {}
    lost = set()
    for item in scratch.differences(head, result):
        if item.old_mode == item.new_mode in FILES and os.path.basename(item.path) != f"{COPY}.py":
            bare[item.path] = scratch.read(item.path)
        elif not commit.is_proved:
            lost.add(item.path)
    scratch.go_to(head)
    lost |= RoundTrip(fixer).failing(bare, has_the_same_sites if commit.is_proved else is_the_same_file)
    scratch.go_to(result)
    return _as_named_in(scratch, commit.name, lost, later=head)


def _as_named_in(scratch: Scratch, commit: str, paths: Iterable[str], later: str) -> set[str]:
    old_names = {new: old for old, new in scratch.renames(commit, later).items()}
    return {old_names.get(path, path) for path in paths}
