"""Holds the work tree to HEAD, so that a scan of the files on disk is a statement about HEAD."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from avgfix.config import Settings
from avgfix.errors import AvgfixError
from avgfix.forks.git import EXECUTABLE, SUBMODULE, Git
from avgfix.runs.listing import named
from avgfix.tree.scripts import has_a_suffix
from avgfix.tree.stamp import COPY

SETTINGS = "pyproject.toml"


def staged(git: Git) -> set[str]:
    return set(git.fields("diff-index", "--cached", "--name-only", "-z", "--ignore-submodules=none", "HEAD", "--"))


def unstaged(git: Git) -> set[str]:
    """As for `git rebase`, a submodule does not count."""
    rows = git.fields("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules")
    return {row[3:] for row in rows if row[1] != " "}


def untracked(git: Git) -> list[str]:
    """Ignored files count too. A folder that holds nothing tracked stands for all that is in it."""
    return [path.removesuffix("/") for path in git.fields("ls-files", "--others", "--directory", "-z")]


def submodules(git: Git) -> list[str]:
    return [path for _, mode, path in _index(git) if mode == SUBMODULE]


def require_no_changes(paths: set[str]) -> None:
    if paths:
        raise AvgfixError(f"commit or stash your changes to {named(paths)}")


def require_head_on_disk(git: Git, settings: Settings) -> None:
    """Raise unless nothing is staged, and all that a scan reads is as HEAD has it."""
    tags = {path: tag for tag, mode, path in _index(git) if may_be_scanned(path, mode)}
    require_no_changes(staged(git) | (unstaged(git) & tags.keys()))
    if git("config", "--type=bool", "--default=false", "core.ignoreStat") == "true":
        raise AvgfixError("run `git config core.ignoreStat false`, since git would not see a change to a file")
    if assumed := [path for path, tag in tags.items() if tag.islower()]:
        raise AvgfixError(f"run `git update-index --no-assume-unchanged` on {named(assumed)}, which must be HEAD's")
    if skipped := [path for path, tag in tags.items() if tag == "S"]:
        raise AvgfixError(
            f"check out {named(skipped)}, with `git sparse-checkout disable` or `git update-index --no-skip-worktree`"
        )
    if strays := [path for path in untracked(git) if _would_count(git, path, settings)]:
        raise AvgfixError(f"commit or delete {named(strays)}, which the fixes would rely on and HEAD lacks")


def _index(git: Git) -> Iterator[tuple[str, str, str]]:
    """Yield each tracked file's tag from `ls-files -v`, its mode and its path."""
    for row in git.fields("ls-files", "-v", "--stage", "-z"):
        summary, _, path = row.partition("\t")
        tag, mode, *_ = summary.split()
        yield tag, mode, path


def may_be_scanned(path: str, mode: str) -> bool:
    """Go by the name and the mode alone, since the file may not be on disk."""
    may_be_a_script = mode == EXECUTABLE and not has_a_suffix(path)
    return may_be_a_script or path.endswith((".py", ".pyc", ".ipynb")) or os.path.basename(path) == SETTINGS


def _would_count(git: Git, path: str, settings: Settings) -> bool:
    """Tell whether an untracked file is one that a scan looks for on disk: the helpers, or the settings."""
    file = Path(git.root, path)
    if file.name == SETTINGS:
        return file.is_file() and b"avgfix" in file.read_bytes()
    dotted = "." + path.removesuffix(".py").replace("/", ".")
    is_a_module = file.suffix == ".py" or (file / "__init__.py").exists()
    return is_a_module and dotted.endswith(tuple(f".{name}" for name in (COPY, settings.helper) if name))
