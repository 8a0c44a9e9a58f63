"""Puts a fork's own commits on top of upstream, in the scratch tree, and leaves the generated ones behind."""

from __future__ import annotations

import ast
import os
import shlex
from collections.abc import Collection

from avgfix.analysis.syntax.nodes import bound_name
from avgfix.errors import AvgfixError
from avgfix.forks.git import Git, GitError
from avgfix.tree.stamp import helper_names
from avgfix.tree.transaction import read_if_present


class ConflictError(AvgfixError):
    """The fork and upstream have changed the same lines."""

    def __init__(self, paths: list[str]) -> None:
        super().__init__(", ".join(paths))


def move_onto(scratch: Git, tip: str, upstream: str, generated: Collection[str]) -> None:
    """Leave the result at the scratch tree's HEAD. Each way is tried only if the one before it meets a conflict."""
    merges = scratch("rev-list", "--merges", "--topo-order", f"{upstream}..{tip}").split()
    if not merges:
        try:
            _replay(scratch, tip, upstream, upstream, leaving_out=generated)
        except ConflictError:  # the fork may have built on the generated lines
            _replay(scratch, tip, upstream, upstream, leaving_out=())
        return
    # A rebase leaves merges out, and with them all that somebody wrote in one.
    if not any(_has_changes_of_its_own(scratch, merge) for merge in merges):
        try:
            _replay(scratch, tip, upstream, upstream, leaving_out=generated)
            return
        except ConflictError:
            pass
    _merge(scratch, tip, upstream, merges[0], generated)


def _replay(scratch: Git, tip: str, base: str, onto: str, leaving_out: Collection[str]) -> None:
    """Make the commits from `base` to `tip` again, on `onto`."""

    def listed(*flags: str) -> list[str]:
        commits = scratch("rev-list", "--reverse", "--topo-order", "--no-merges", *flags, f"{base}...{tip}").split()
        return [commit for commit in commits if commit not in leaving_out]

    # A commit that upstream has taken in is tried too, since upstream may have reverted it since.
    ours = listed("--right-only")
    not_taken = listed("--right-only", "--cherry-pick")
    try:
        _pick(scratch, tip, base, onto, ours)
    except ConflictError:
        if ours == not_taken:
            raise
        _pick(scratch, tip, base, onto, not_taken)
    if needy := _files_that_need(scratch, leaving_out):
        raise ConflictError(needy)


def _pick(scratch: Git, tip: str, base: str, onto: str, commits: list[str]) -> None:
    if not commits:
        scratch.go_to(onto)
        return
    scratch.go_to(tip)
    steps = f"{scratch.folder}.steps"
    with open(steps, "w") as file:
        file.writelines(f"pick {commit}\n" for commit in commits)
    try:
        scratch.output(
            "rebase", "--interactive", "--empty=drop", "--onto", onto, base, editor=f"cp {shlex.quote(steps)}"
        )
    except GitError as error:
        raise _after_a_failure(scratch, "rebase", error) from None


def _files_that_need(scratch: Git, dropped: Collection[str]) -> list[str]:
    """List the files in which the fork calls a helper that only a dropped commit imported. git sees no conflict."""
    needy = []
    for commit in dropped:
        for name in scratch("diff-tree", "-r", "-z", "--name-only", f"{commit}^", commit).split("\0")[:-1]:
            data = read_if_present(os.path.join(scratch.folder, name))
            if data and _calls_an_unknown_helper(data):
                needy.append(name)
    return needy


def _calls_an_unknown_helper(data: bytes) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(data)))
    except (SyntaxError, ValueError):
        return False  # the scan reports it
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    defined = {bound_name(node) for node in nodes if isinstance(node, ast.alias | ast.FunctionDef)}
    return "*" not in defined and not helper_names().isdisjoint(used - defined)


def _has_changes_of_its_own(scratch: Git, merge: str) -> bool:
    first, *others = scratch("rev-parse", f"{merge}^@").split()
    scratch.go_to(first)
    is_clean = scratch.succeeds("merge", "--no-commit", "--no-ff", "--no-rerere-autoupdate", *others)
    is_the_same = is_clean and scratch("write-tree") == scratch("rev-parse", f"{merge}^{{tree}}")
    scratch.go_to(first)
    return not is_the_same


def _merge(scratch: Git, tip: str, upstream: str, last_merge: str, generated: Collection[str]) -> None:
    """Keep the history up to its last merge as it is, and merge upstream into it."""
    try:
        _replay(scratch, tip, last_merge, last_merge, leaving_out=generated)
    except ConflictError:
        scratch.go_to(tip)
    if scratch.succeeds("merge-base", "--is-ancestor", upstream, "HEAD"):
        return
    kept = scratch("rev-parse", "HEAD")
    try:
        _merge_in(scratch, upstream)
    except ConflictError:  # it may be with fixes that stand below the last merge
        scratch.go_to(kept)
        for commit in scratch("rev-list", f"{upstream}..{kept}").split():
            if commit in generated and not scratch.succeeds("revert", "--no-edit", commit):
                scratch.go_to("HEAD")
        _merge_in(scratch, upstream)


def _merge_in(scratch: Git, upstream: str) -> None:
    try:
        scratch("merge", "--no-ff", "--message=Merge upstream", upstream)
    except GitError as error:
        raise _after_a_failure(scratch, "merge", error) from None


def _after_a_failure(scratch: Git, command: str, error: GitError) -> AvgfixError:
    paths = scratch.conflicts()
    scratch.succeeds(command, "--abort")
    return ConflictError(paths) if paths else error
