"""Runs git in a folder, whatever the environment says of where a repository is."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache

from avgfix.errors import AvgfixError, os_cause

# Modes in a tree.
FILES = ("100644", "100755")
LINK = "120000"
SUBMODULE = "160000"

# Little is left of a short file once it has its fixes. The limit on the number of files is that of `git merge`.
_RENAMES = ("--find-renames=10%", "-l7000")
_FROM_DASH_C = {"GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"}  # git too hands these on to another repository
_UNATTENDED = {"GIT_EDITOR": "true", "GIT_LITERAL_PATHSPECS": "1", "GIT_OPTIONAL_LOCKS": "0"}


class GitError(AvgfixError):
    """A git command has failed."""


@dataclass(frozen=True)
class Git:
    """git in one work tree."""

    folder: str
    options: tuple[str, ...] = ()  # they stand before the command
    is_shielded: bool = False  # from the terminal's signals
    runs_hooks: bool = False  # the user's, which would inherit the variables that are set here

    def output(self, *arguments: str, given: bytes = b"") -> bytes:
        variables = {name: value for name, value in os.environ.items() if name not in _variables_of_a_repository()}
        variables["GIT_REFLOG_ACTION"] = "avgfix rebase"
        if not self.runs_hooks:
            variables |= _UNATTENDED
        return self._run(arguments, variables, given)

    def _run(self, arguments: tuple[str, ...], variables: Mapping[str, str], given: bytes = b"") -> bytes:
        try:
            result = subprocess.run(
                ["git", *self.options, *arguments],
                cwd=self.folder,
                env=variables,
                input=given,
                capture_output=True,
                start_new_session=self.is_shielded,
            )
        except OSError as error:
            raise GitError(f"git: cannot run: {os_cause(error)}") from None
        if result.returncode:
            said = " ".join(os.fsdecode(result.stderr or result.stdout).split())
            raise GitError(f"`git {arguments[0]}` failed: {said}")
        return result.stdout

    def __call__(self, *arguments: str) -> str:
        return os.fsdecode(self.output(*arguments)).removesuffix("\n")

    def fields(self, *arguments: str) -> list[str]:
        """Run a command that has the flag `-z`."""
        return self(*arguments).split("\0")[:-1]

    def succeeds(self, *arguments: str, given: bytes = b"") -> bool:
        try:
            self.output(*arguments, given=given)
        except GitError:
            return False
        return True

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", older, newer)

    def tree_of(self, commit: str) -> str:
        return self("rev-parse", f"{commit}^{{tree}}")

    def as_checked_out(self, blob: str, path: str) -> bytes:
        """Return what git would write for a blob at a path, after filters and the conversion of line ends."""
        return self.output("cat-file", "--filters", f"--path={path}", blob)

    def files_of(self, commit: str) -> set[str]:
        """Return its regular files."""
        rows = self.fields("ls-tree", "-r", "-z", commit)
        return {row.partition("\t")[2] for row in rows if row.startswith(FILES)}

    def differences(self, old: str, new: str, *, follows_renames: bool = False) -> list[Difference]:
        flags = _RENAMES if follows_renames else ("--no-renames",)
        fields = iter(self.fields("diff-tree", "-r", "-z", *flags, "--ignore-submodules=none", old, new))
        found = []
        for summary in fields:
            *sides, status = summary.removeprefix(":").split()
            old_path = next(fields)
            path = next(fields) if status.startswith("R") else old_path
            found.append(Difference(path, old_path, status[0], *sides))
        return found

    def renames(self, old: str, new: str) -> dict[str, str]:
        differences = self.differences(old, new, follows_renames=True)
        return {item.old_path: item.path for item in differences if item.status == "R"}


@dataclass(frozen=True)
class Difference:
    """One file in which two commits differ."""

    path: str
    old_path: str
    status: str  # git's letter: "A" for added, "D" for deleted, "M" for modified, "R" for renamed
    old_mode: str
    new_mode: str
    old_blob: str
    new_blob: str


def as_input(paths: Iterable[str]) -> bytes:
    """Spell paths for a command that reads them with `-z`. There may be more than a command line takes."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


@cache
def _variables_of_a_repository() -> set[str]:
    """git sets some of these for an alias or a hook. They would lead each command to that repository."""
    names = Git(os.curdir)._run(("rev-parse", "--local-env-vars"), os.environ)
    return set(names.decode().split()) - _FROM_DASH_C
