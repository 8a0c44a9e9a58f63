"""Runs the user's git in a work tree, whatever the environment says of where a repository is."""

from __future__ import annotations

import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from avgfix.errors import AvgfixError, os_cause, printable

# Modes in a tree.
EXECUTABLE = "100755"
FILES = ("100644", EXECUTABLE)
SUBMODULE = "160000"

_FROM_DASH_C = {"GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT"}  # git too hands these on to another repository


class Side(NamedTuple):
    """One version of a file that has a conflict."""

    mode: str
    blob: str


@dataclass(frozen=True)
class Git:
    """git in one work tree. Paths start at its root."""

    root: str

    def output(self, *arguments: str, given: bytes = b"") -> bytes:
        # `git status` would write the index, and fail on a full disk.
        result = _run(("--no-optional-locks", *arguments), self.root, _variables(), given)
        if result.returncode:
            said = " ".join(os.fsdecode(result.stderr or result.stdout).split())
            raise AvgfixError(f"`git {arguments[0]}` failed: {said}")
        return result.stdout

    def __call__(self, *arguments: str) -> str:
        return os.fsdecode(self.output(*arguments)).removesuffix("\n")

    def fields(self, *arguments: str) -> list[str]:
        """Run a command that has the flag `-z`."""
        return self(*arguments).split("\0")[:-1]

    def succeeds(self, *arguments: str) -> bool:
        return not _run(arguments, self.root, _variables()).returncode

    def perform(self, *arguments: str, given: bytes = b"") -> None:
        """Run a command that moves HEAD, and show what it and the hooks say. A conflict is no failure."""
        folder = os.getcwd()  # a recent git does not remove the folder that it runs in
        try:
            result = _run(arguments, folder, _variables(), given)
        finally:
            os.chdir(folder if os.path.isdir(folder) else self.root)
        if self.conflicts():
            return
        for line in os.fsdecode(result.stdout + result.stderr).splitlines():
            print(printable(line.expandtabs()), file=sys.stderr)
        if result.returncode:
            raise AvgfixError(f"`git {arguments[0]}` has stopped. See to what it says above")

    def commit_named(self, name: str) -> str | None:
        arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        return _run(arguments, self.root, _variables()).stdout.decode().strip() or None

    def is_ancestor(self, older: str, newer: str = "HEAD") -> bool:
        return self.succeeds("merge-base", "--is-ancestor", older, newer)

    def merge_since(self, commit: str) -> str:
        """Return the newest merge that HEAD has and this commit lacks, if there is one."""
        return self("rev-list", "--merges", "--max-count=1", f"{commit}..HEAD")

    def as_checked_out(self, blob: str, path: str) -> bytes:
        """Return what git would write for a blob at a path, after filters and the conversion of line ends."""
        return self.output("cat-file", "--filters", f"--path={path}", blob)

    def conflicts(self) -> dict[str, dict[int, Side]]:
        """Return each file that has one, with its sides by git's numbers: 1 is the base, 2 "ours" and 3 "theirs"."""
        sides: defaultdict[str, dict[int, Side]] = defaultdict(dict)
        for row in self.fields("ls-files", "--unmerged", "-z"):
            summary, _, path = row.partition("\t")
            mode, blob, number = summary.split()
            sides[path][int(number)] = Side(mode, blob)
        return sides

    def stage(self, paths: Iterable[str], *flags: str) -> None:
        """Unlike `git add`, this takes no path for a pattern, and heeds no .gitignore."""
        self.output("update-index", "--add", "--remove", *flags, "-z", "--stdin", given=as_input(paths))

    def own_file(self, name: str) -> str:
        """Return a path in git's own folder for this work tree."""
        return os.path.join(self._own_folder, name)

    @cached_property
    def _own_folder(self) -> str:
        return self("rev-parse", "--absolute-git-dir")


def as_input(paths: Iterable[str]) -> bytes:
    """Spell paths for a command that reads them with `-z`. There may be more than a command line takes."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _run(
    arguments: Iterable[str], folder: str, variables: Mapping[str, str], given: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(["git", *arguments], cwd=folder, env=variables, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise AvgfixError(f"git: cannot run: {os_cause(error)}") from None
    try:
        stdout, stderr = process.communicate(given)
    except KeyboardInterrupt:
        process.communicate()  # `subprocess.run` would kill git, which would then leave its locks behind
        raise
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def _variables() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _variables_of_a_repository()}
    return {**kept, "GIT_EDITOR": "true"}


@cache
def _variables_of_a_repository() -> set[str]:
    """git sets some of these for an alias or a hook, and they hold only in the folder that it has chosen."""
    names = _run(("rev-parse", "--local-env-vars"), os.curdir, os.environ).stdout
    return set(names.decode().split()) - _FROM_DASH_C
