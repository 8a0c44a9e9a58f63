"""Does all the work in a scratch tree, and moves the branch once, at the end."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from avgfix.config import Options
from avgfix.errors import AvgfixError
from avgfix.forks.git import Git, GitError, scratch_tree
from avgfix.forks.history import ConflictError, move_onto
from avgfix.forks.proof import handwritten_files
from avgfix.runs.patches import AUTHOR, COMMIT_BODY, SUBJECT
from avgfix.runs.run import Plan, Run, require_no_errors, settings_of, work_of
from avgfix.runs.targets import opened
from avgfix.tree.stamp import COPY, read_stamp
from avgfix.tree.transaction import Write, commit, locked, uninterrupted

_UNCHANGED = "The branch is as it was"
_UNFINISHED = ("rebase-merge", "rebase-apply", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class Rebased(NamedTuple):
    branch: str
    plan: Plan  # of the new fixes. If it has errors, the branch is as it was.
    has_moved: bool


def rebase(upstream_name: str, options: Options) -> Rebased:
    git = Git(Git(os.getcwd())("rev-parse", "--show-toplevel"))
    with locked([os.path.join(git.folder, git("rev-parse", "--git-common-dir"))]):
        branch = _current_branch(git)
        tip = git("rev-parse", "HEAD")
        upstream = _commit_named(git, upstream_name)
        with scratch_tree(git, tip) as scratch:
            fixer = _Fixer(scratch, options, os.path.relpath(os.getcwd(), git.folder))
            generated = _generated_commits(fixer, tip, upstream)
            try:
                move_onto(scratch, tip, upstream, generated)
            except ConflictError as conflict:
                raise AvgfixError(
                    f"run `git rebase {upstream_name}` or `git merge {upstream_name}`, resolve the conflict in "
                    f"{conflict}, and run this again. {_UNCHANGED}"
                ) from None
            plan = fixer.plan()
            if plan.after.errors:
                return Rebased(branch, plan, has_moved=False)
            fixer.commit(plan, tip, generated)
            result = scratch("rev-parse", "HEAD")
            is_up_to_date = git.succeeds("merge-base", "--is-ancestor", upstream, tip)
            has_moved = not (is_up_to_date and git.succeeds("diff-tree", "--quiet", "-r", tip, result))
            if has_moved:
                _move(git, branch, tip, result)
    return Rebased(branch, plan, has_moved)


def _current_branch(git: Git) -> str:
    if any(os.path.exists(os.path.join(git.folder, git("rev-parse", "--git-path", name))) for name in _UNFINISHED):
        raise AvgfixError("finish or abort the rebase or merge that is in progress, and run this again")
    if not (branch := git("branch", "--show-current")):
        raise AvgfixError("switch to the fork's branch, and run this again. HEAD is on no branch")
    return branch


def _commit_named(git: Git, name: str) -> str:
    try:
        found = git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError:
        raise AvgfixError(f"{name}: git knows no such commit. Add that remote, and fetch it") from None
    if not git.succeeds("merge-base", found, "HEAD"):
        raise AvgfixError(f"{name} shares no history with this branch. In a shallow clone, run `git fetch --unshallow`")
    return found


class _Fixer(NamedTuple):
    """Makes the fixes for whatever the scratch tree holds."""

    scratch: Git
    options: Options
    working_folder: str  # the user's, from the root of the repository

    def plan(self, *, is_source_enough: bool = False) -> Plan:
        with (
            _working_in(self.scratch.folder, self.working_folder),
            opened(os.path.relpath(self.scratch.folder)) as targets,
        ):
            settings = settings_of(targets, self.options)
            return Run(targets, settings, may_be_empty=True, is_source_enough=is_source_enough).plan()

    def files(self, plan: Plan) -> dict[str, bytes]:
        return {os.path.relpath(change.path, self.scratch.folder): change.after for change in work_of(plan).changes}

    def commit(self, plan: Plan, tip: str, generated: list[str]) -> None:
        """Commit the fixes. The last generated commit hands down its message, and each old plugin its header."""
        writes = []
        for change in work_of(plan).changes:
            is_a_bare_copy = change.before is None and not change.after[: _stamp_offset(change.after)]
            header = self._old_header(tip, change.path) if is_a_bare_copy else b""
            writes.append(Write(change.path, change.before, header + change.after))
        if not writes:
            return
        commit(writes)
        paths = os.fsencode("\0".join(self.files(plan)))
        self.scratch.output("add", "--force", "--pathspec-from-file=-", "--pathspec-file-nul", given=paths)
        message = f"{SUBJECT}\n\n{COMMIT_BODY}".encode()
        if generated:
            message = self.scratch.output("log", "--no-show-signature", "-1", "--format=%B", generated[0])
        self.scratch.output("commit", "--quiet", f"--author={AUTHOR}", "--file=-", given=message)

    def _old_header(self, tip: str, path: str) -> bytes:
        """Take it from the copy in the same place or, for a new package, from any other."""
        names = self.scratch("ls-tree", "-r", "-z", "--name-only", tip).split("\0")
        copies = [name for name in names if os.path.basename(name) == f"{COPY}.py"]
        own = os.path.relpath(path, self.scratch.folder)
        if not copies:
            return b""
        data = self.scratch.output("cat-file", "blob", f"{tip}:{own if own in copies else copies[0]}")
        return data[: _stamp_offset(data)]


def _stamp_offset(data: bytes) -> int:
    stamp = read_stamp(data)
    return stamp.offset if stamp else 0


@contextmanager
def _working_in(root: str, inner: str) -> Iterator[None]:
    """Paths in settings, and those in findings, start at the working folder."""
    previous = os.getcwd()
    folder = os.path.join(root, inner)
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)


def _generated_commits(fixer: _Fixer, tip: str, upstream: str) -> list[str]:
    """List them, newest first. Raise if a commit has their subject, and is not proved to be one."""
    scratch = fixer.scratch
    log = scratch(
        "log", "--no-show-signature", "--no-merges", "--topo-order", "-z", "--format=%H %s", f"{upstream}..{tip}"
    )
    commits = []
    for row in log.split("\0"):
        name, _, subject = row.partition(" ")
        if subject == SUBJECT:
            commits.append(name)
    for name in commits:
        scratch.go_to(f"{name}^")
        plan = fixer.plan(is_source_enough=True)
        require_no_errors(plan)
        if paths := handwritten_files(scratch, name, fixer.files(plan)):
            raise AvgfixError(
                f"move your own changes to {', '.join(paths)} out of commit {name[:12]}, or give it another subject. "
                f"avgfix would not make them again. {_UNCHANGED}"
            )
    return commits


def _move(git: Git, branch: str, tip: str, result: str) -> None:
    """git carries uncommitted changes over, and refuses if it would have to overwrite one."""
    with uninterrupted():
        if (git("branch", "--show-current"), git("rev-parse", "HEAD")) != (branch, tip):
            raise AvgfixError(f"{branch} has changed in the meantime, and was left so. Run this again")
        try:
            git("checkout", "--quiet", "--no-overwrite-ignore", "--no-recurse-submodules", "-B", branch, result)
        except GitError as error:
            if git("rev-parse", "HEAD") == tip:  # or else it has moved, and only a hook has failed
                raise AvgfixError(f"commit or stash your changes, and run this again. {_UNCHANGED}: {error}") from None
