"""Lends a work tree in which the user's branch, index and files cannot be harmed."""

from __future__ import annotations

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from avgfix.errors import AvgfixError
from avgfix.forks.checkout import Checkout
from avgfix.forks.git import Git, GitError, as_input
from avgfix.tree.discovery import is_python_file
from avgfix.tree.stamp import helper_origins
from avgfix.tree.transaction import uninterrupted

_RECEIPT = "avgfix-scratch-tree"  # in git's own folder. It names the tree, so that one of a killed run is found.
# These settings of the user's would move other branches, hide files or conflicts, or run hooks on commits that may be
# thrown away.
_NEUTRAL = (
    "rebase.updateRefs=false",
    "rebase.autoSquash=false",
    "rebase.rebaseMerges=false",
    "rebase.forkPoint=false",
    "rerere.enabled=false",
    "core.sparseCheckout=false",
    "core.ignoreStat=false",
    f"core.hooksPath={os.devnull}",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "worktree.useRelativePaths=false",  # it would add an extension to the repository, which an older git refuses
)
# The sections that say how a commit is made. An `includeIf` may set them for the user's branch or folder alone.
_OF_COMMITS = ("user", "author", "committer", "commit", "gpg", "i18n", "merge", "filter")


class ConflictError(AvgfixError):
    """Two commits have changed the same lines. The message lists the files."""


class Scratch(Git):
    """git in a work tree that has no branch, and whose files may be thrown away."""

    def go_to(self, commit: str) -> None:
        self("reset", "--quiet", "--hard", commit)

    def read(self, path: str) -> bytes:
        return Path(self.folder, path).read_bytes()

    def write(self, files: Mapping[str, bytes]) -> None:
        """These must be regular files of HEAD. A link could lead out of the tree."""
        for path, data in files.items():
            Path(self.folder, path).write_bytes(data)

    def helper_origins(self, path: str) -> set[str]:
        """Return the modules that a file imports any helper from."""
        return helper_origins(self.read(path)) if is_python_file(os.path.join(self.folder, path)) else set()

    def with_the_change(self, ours: bytes, *, old: bytes, new: bytes) -> bytes:
        """Make the change from `old` to `new` in `ours`, except on or beside lines in which that differs from `old`."""
        with tempfile.TemporaryDirectory(prefix="avgfix-") as folder:
            files = {Path(folder, name): data for name, data in (("ours", ours), ("old", old), ("new", new))}
            for file, data in files.items():
                file.write_bytes(data)
            return self.output("merge-file", "--stdout", "--ours", *map(str, files))

    def on_paths(self, paths: Iterable[str], *command: str) -> None:
        """Run a command on some files. There may be more than a command line takes."""
        if given := as_input(paths):
            self.output(*command, "--pathspec-from-file=-", "--pathspec-file-nul", given=given)

    def combines(self, *command: str) -> bool:
        """Run a rebase or a merge. Return False at a conflict, and raise at any other failure."""
        with self._without_files_that_look_changed():
            try:
                self(*command)
            except GitError:
                if self.conflicts():
                    return False
                raise
        return True

    @contextmanager
    def _without_files_that_look_changed(self) -> Iterator[None]:
        """A filter or a rule for line ends can make an untouched file look so, and git would refuse to go on."""
        paths = self.fields("ls-files", "--modified", "-z")
        if not paths:
            yield
            return
        self.output("update-index", "--assume-unchanged", "-z", "--stdin", given=as_input(paths))
        for path in paths:
            Path(self.folder, path).unlink(missing_ok=True)
        yield
        left = as_input(row[2:] for row in self.fields("ls-files", "-v", "-z") if row.startswith("h "))
        self.output("update-index", "--no-assume-unchanged", "-z", "--stdin", given=left)
        self.output("checkout-index", "--force", "--index", "-z", "--stdin", given=left)

    def conflicts(self) -> dict[str, set[str]]:
        """Return each file that has one, with the sides that have that file."""
        sides = defaultdict(set)
        for row in self.fields("ls-files", "--unmerged", "-z"):
            summary, _, path = row.partition("\t")
            sides[path].add(summary.split()[-1])
        return sides


@contextmanager
def scratch_tree(checkout: Checkout) -> Iterator[Scratch]:
    """Check the branch's tip out in a temporary folder. Its path there ends with the whole path of the user's."""
    git = Git(checkout.root, _options(checkout.git))
    receipt = Path(checkout.common_folder, _RECEIPT)
    _remove(git, receipt)
    with tempfile.TemporaryDirectory(prefix="avgfix-rebase-") as temporary:
        folder = os.path.realpath(temporary) + checkout.root.rstrip(os.sep)
        try:
            receipt.write_bytes(os.fsencode(folder))
            git("worktree", "add", "--quiet", "--no-checkout", "--detach", folder, checkout.tip)
            scratch = _confined(git, folder)
            scratch.go_to(checkout.tip)
            yield scratch
        finally:
            with uninterrupted():
                _remove(git, receipt)


def _options(git: Git) -> tuple[str, ...]:
    settings = []
    for row in git.fields("config", "--list", "-z"):
        key = row.partition("\n")[0]
        if key.partition(".")[0] in _OF_COMMITS:
            settings.append(row.replace("\n", "=", 1))
        elif key.startswith("hook.") and key.endswith(".event"):  # from git 2.54 on
            settings.append(f"{key.removesuffix('.event')}.enabled=false")
    return tuple(word for setting in (*settings, *_NEUTRAL) for word in ("-c", setting))


def _confined(git: Git, folder: str) -> Scratch:
    """Name the tree's own folders to git, so that no setting can lead it to the user's."""
    own = Git(folder)("rev-parse", "--absolute-git-dir")
    scratch = Scratch(folder, (f"--git-dir={own}", f"--work-tree={folder}", *git.options))
    if own == git("rev-parse", "--absolute-git-dir") or scratch("branch", "--show-current"):
        raise AvgfixError(f"git takes the temporary work tree for {git.folder}. Is `git` a script that names it?")
    return scratch


def _remove(git: Git, receipt: Path) -> None:
    with suppress(FileNotFoundError):
        git.succeeds("worktree", "remove", "--force", "--force", os.fsdecode(receipt.read_bytes()))
        receipt.unlink()
