"""Gives the scratch tree what a scan of the user's folder would see beside the repository's own files."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from avgfix.forks.git import SUBMODULE
from avgfix.forks.scratch import Scratch
from avgfix.tree.discovery import discover
from avgfix.tree.layout import Layout, is_within, upwards


def link_surroundings(root: str, prefix: str) -> None:
    """Link to all that stands above and beside a folder, at the same paths behind a prefix.

    A scan follows no link to a folder, so the folders of the code that it reads are made anew.
    """
    context = discover([root], (), Layout()).context
    outside = [path for path in context if not is_within(path, root)]
    folders = {folder for path in (root, *outside) for folder in upwards(os.path.dirname(path))}
    for folder in sorted(folders - {root}):
        os.makedirs(prefix + folder, exist_ok=True)
        with suppress(PermissionError), os.scandir(folder) as entries:  # as /home may be
            for entry in entries:
                if entry.path != root and entry.path not in folders:
                    os.symlink(entry.path, prefix + entry.path)


@contextmanager
def lent_submodules(root: str, scratch: Scratch) -> Iterator[list[str]]:
    """Link to the files of the submodules that are checked out, and yield their folders in the scratch tree.

    Run no git command there meanwhile: it would find the user's submodules.
    """
    rows = (row.partition("\t") for row in scratch.fields("ls-files", "--stage", "-z"))
    names = [name for summary, _, name in rows if summary.startswith(SUBMODULE)]
    names = [name for name in names if os.path.exists(os.path.join(root, name, ".git"))]
    folders = [os.path.join(scratch.folder, name) for name in names]
    with ExitStack() as undoing:
        for name, folder in zip(names, folders, strict=True):
            undoing.callback(os.mkdir, folder)
            undoing.callback(shutil.rmtree, folder)
            _link_files(os.path.join(root, name), folder, undoing)
        yield folders


def _link_files(source: str, destination: str, undoing: ExitStack) -> None:
    files = discover([source], (), Layout())
    unlistable = {error.path for error in files.errors}
    for folder in sorted(files.folders):
        os.makedirs(destination + folder.removeprefix(source), exist_ok=True)
        with os.scandir(folder) as entries:
            for entry in entries:
                copy = destination + entry.path.removeprefix(source)
                if entry.path in unlistable:  # so that the scan reports it
                    os.mkdir(copy, mode=0)
                    undoing.callback(os.rmdir, copy)
                elif entry.path not in files.folders:
                    os.symlink(os.readlink(entry.path) if entry.is_symlink() else entry.path, copy)
