"""Runs git."""

from __future__ import annotations

import os
import subprocess
from dataclasses import dataclass

from avgfix.errors import AvgfixError, os_cause


class GitError(AvgfixError):
    """A git command has failed."""


@dataclass(frozen=True)
class Git:
    """git in one work tree."""

    folder: str
    settings: tuple[str, ...] = ()

    def output(self, *arguments: str, given: bytes = b"", editor: str = "true") -> bytes:
        """`editor` is the shell command that edits the list of a rebase."""
        options = [word for setting in self.settings for word in ("-c", setting)]
        variables = {**os.environ, "GIT_EDITOR": "true", "GIT_SEQUENCE_EDITOR": editor, "GIT_LITERAL_PATHSPECS": "1"}
        try:
            result = subprocess.run(
                ["git", *options, *arguments], cwd=self.folder, env=variables, input=given, capture_output=True
            )
        except OSError as error:
            raise GitError(f"git: cannot run: {os_cause(error)}") from None
        if result.returncode:
            said = " ".join(os.fsdecode(result.stderr or result.stdout).split())
            raise GitError(f"`git {arguments[0]}` failed: {said}")
        return result.stdout

    def __call__(self, *arguments: str) -> str:
        return os.fsdecode(self.output(*arguments)).removesuffix("\n")

    def succeeds(self, *arguments: str) -> bool:
        try:
            self.output(*arguments)
        except GitError:
            return False
        return True

    def go_to(self, commit: str) -> None:
        """For the scratch tree alone: it throws away whatever is there."""
        self("reset", "--quiet", "--hard", commit)

    def conflicts(self) -> list[str]:
        return self("diff", "--name-only", "--diff-filter=U", "-z").split("\0")[:-1]
