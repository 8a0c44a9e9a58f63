"""What `--continue` must know of a run. It is kept in git's own folder until the run has ended."""

from __future__ import annotations

import json
import os
import shlex
from dataclasses import asdict, dataclass, field, replace

from avgfix.config import Options
from avgfix.errors import FileError
from avgfix.forks.git import Git
from avgfix.tree.transaction import Write, commit, read_if_present

_FILE = "avgfix-rebase.json"
VERSION = 1


@dataclass(frozen=True)
class Request:
    """The command line. UPSTREAM and NEWBASE mean what they do for `git rebase`, and `--continue` has neither."""

    options: Options
    strict: bool
    upstream: str | None = None
    onto: str | None = None
    merge: bool = False

    def command(self) -> str:
        words = ["avgfix", "rebase"]
        words += ["--merge"] if self.merge else []
        words += ["--onto", self.onto] if self.onto else []
        words += [self.upstream or "--continue"]
        words += ["--strict"] if self.strict else []
        for name, value in vars(self.options).items():
            for item in [value] if isinstance(value, str) else value or ():
                words += [f"--{name}", item]
        return shlex.join(words)

    def how_to_start_again(self) -> str:
        return f"run `{self.command()}` again" if self.upstream else "start git again"

    def with_the_flags_of(self, later: Request) -> Request:
        """A flag that may be repeated adds to the earlier ones, and any other replaces its like."""
        merged = dict(vars(self.options))
        for name, value in vars(later.options).items():
            if value is not None:
                merged[name] = value if isinstance(value, str) else [*(merged[name] or ()), *value]
        return replace(self, options=Options(**merged), strict=self.strict or later.strict)


@dataclass
class Journal:
    request: Request
    branch: str
    tip: str  # where the branch was at the start
    upstream: str
    base: str  # the commit to merge, or to rebase onto
    base_name: str
    merges: bool
    is_under_way: bool = False  # if not, git has yet to start, or must start again
    fixes: dict[str, str] = field(default_factory=dict)  # the digest of each file that was written for their commit

    def save(self, git: Git) -> None:
        path = git.own_file(_FILE)
        data = json.dumps({"version": VERSION, **asdict(self)}).encode()
        commit([Write(path, read_if_present(path), data)])


def saved_journal(git: Git) -> Journal | None:
    path = git.own_file(_FILE)
    if (data := read_if_present(path)) is None:
        return None
    try:
        stored = json.loads(data)
        if stored.pop("version") > VERSION:
            raise FileError(path, "a newer avgfix has started this run. Upgrade avgfix")
        request = stored.pop("request")
        return Journal(Request(Options(**request.pop("options")), **request), **stored)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FileError(path, "this is damaged. Delete it, and give `--continue` the run's flags") from None


def forget_the_journal(git: Git) -> None:
    os.unlink(git.own_file(_FILE))
