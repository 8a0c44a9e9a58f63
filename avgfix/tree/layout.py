"""Which folders are packages, and which belong together."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

SHARED_FOLDERS = ("recipe", "examples", "tests", "scripts")
SITE_FOLDERS = ("site-packages", "dist-packages")
_PROJECT_MARKERS = (".git", "pyproject.toml", "setup.py")
_MAX_GAP = 3  # folders without __init__.py between a file and its package
_REFUSES_IMPORT = re.compile(rb"^raise (?:ModuleNotFound|Import)Error\b", re.MULTILINE)


def upwards(folder: str) -> Iterator[str]:
    """Yield a folder and each of its ancestors."""
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield (folder := parent)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_project_root(folder: str) -> bool:
    return any(os.path.exists(os.path.join(folder, marker)) for marker in _PROJECT_MARKERS)


def git_root(folder: str) -> str | None:
    """Find the repository that tracks a folder. One that merely surrounds an environment does not."""
    for candidate in upwards(folder):
        if os.path.exists(os.path.join(candidate, ".git")):
            return candidate
        if os.path.basename(candidate) in SITE_FOLDERS:
            break
    return None


class Layout:
    """Answers questions about folders, and remembers the answers for one run."""

    def __init__(self) -> None:
        self._packages: dict[str, bool] = {}
        self._chains: dict[str, list[str]] = {}

    def is_package(self, folder: str) -> bool:
        if folder not in self._packages:
            init = os.path.join(folder, "__init__.py")
            self._packages[folder] = os.path.isfile(init) and not _refuses_import(init)
        return self._packages[folder]

    def packages_around(self, folder: str) -> list[str]:
        """List the packages that hold a folder, itself included, innermost first."""
        if folder not in self._chains:
            chain, gap = [], 0
            for candidate in upwards(folder):
                importable = os.path.basename(candidate).isidentifier()
                if self.is_package(candidate):
                    if importable or not is_project_root(candidate):
                        chain.append(candidate)
                    gap = 0
                elif (gap := gap + 1) > _MAX_GAP or is_project_root(candidate):
                    break
                if not importable:
                    break
            self._chains[folder] = chain
        return self._chains[folder]

    def region(self, path: str) -> str:
        """Return the outermost package around a file, or else its folder. A region is analysed as a whole."""
        folder = os.path.dirname(path)
        return (self.packages_around(folder) or [folder])[-1]

    def verl_beside(self, folder: str) -> str | None:
        """Find the verl whose recipe/, examples/, tests/ or scripts/ holds this folder."""
        for candidate in upwards(folder):
            verl = os.path.join(os.path.dirname(candidate), "verl")
            if os.path.basename(candidate) in SHARED_FOLDERS and self.is_package(verl):
                return verl
            if os.path.basename(candidate) in (*SITE_FOLDERS, "verl"):
                break
        return None


def _refuses_import(init: str) -> bool:
    """Tell whether an __init__.py is there only to forbid imports, as in folders of scripts."""
    try:
        with open(init, "rb") as file:
            data = file.read(65536)
    except OSError:
        return False
    return b"\nraise " in b"\n" + data and bool(_REFUSES_IMPORT.search(data))
