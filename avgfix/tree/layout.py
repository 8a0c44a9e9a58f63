"""Which folders are packages, and which belong together."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator

LEDGER = ".made-by-avgfix.json"  # it marks a folder of patched copies
SHARED_FOLDERS = ("recipe", "examples", "tests", "scripts")
SITE_FOLDERS = ("site-packages", "dist-packages")
_PROJECT_MARKERS = (".git", "pyproject.toml")
_USES_A_BUILD_TOOL = re.compile(rb"\b(?:setuptools|distutils|skbuild)\b")
_DEFINES_SOMETHING = re.compile(rb"^(?:def|class) ", re.MULTILINE)
_MAX_GAP = 3  # folders without __init__.py between a file and its package
_REFUSES_IMPORT = re.compile(rb"^raise (?:ModuleNotFound|Import)Error\b", re.MULTILINE)


def upwards(folder: str) -> Iterator[str]:
    """Yield a folder and each of its ancestors."""
    yield folder
    while (parent := os.path.dirname(folder)) != folder:
        yield parent
        folder = parent


def folder_of(path: str) -> str:
    """Return a folder itself, or the folder that holds a file."""
    return path if os.path.isdir(path) else os.path.dirname(path)


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_foreign(top: str) -> bool:
    """Tell whether a top-level name is torch's or the standard library's, whatever the tree's folders are called."""
    return top == "torch" or top in sys.stdlib_module_names


def is_torch(folder: str) -> bool:
    """Tell torch itself from a subpackage of that name, such as `ray.train.torch`."""
    parent, name = os.path.split(folder)
    if name != "torch" or os.path.exists(os.path.join(parent, "__init__.py")):
        return False
    return os.path.basename(parent) in SITE_FOLDERS or os.path.isfile(os.path.join(folder, "distributed/__init__.py"))


def torch_around(path: str) -> str | None:
    return next(filter(is_torch, upwards(path)), None)


def is_project_root(folder: str) -> bool:
    has_a_marker = any(os.path.exists(os.path.join(folder, marker)) for marker in _PROJECT_MARKERS)
    return has_a_marker or _has_a_setup_script(folder)


def _has_a_setup_script(folder: str) -> bool:
    """An ordinary module may be named setup.py too."""
    code = _start_of(os.path.join(folder, "setup.py"))
    if code is None:
        return False
    is_like_a_module = os.path.exists(os.path.join(folder, "__init__.py")) or _DEFINES_SOMETHING.search(code)
    return bool(_USES_A_BUILD_TOOL.search(code)) or not is_like_a_module


def folders_of_copies(path: str) -> list[str]:
    """List the folders around a path that `apply --to` has written to."""
    return [folder for folder in upwards(path) if os.path.isfile(os.path.join(folder, LEDGER))]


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
        self._verls: dict[str, str | None] = {}

    def is_package(self, folder: str) -> bool:
        if folder not in self._packages:
            init = os.path.join(folder, "__init__.py")
            self._packages[folder] = os.path.isfile(init) and not _refuses_import(init)
        return self._packages[folder]

    def packages_around(self, folder: str) -> list[str]:
        """List the packages that hold a folder, itself included, innermost first."""
        if folder not in self._chains:
            self._chains[folder] = list(self._packages_above(folder))
        return self._chains[folder]

    def _packages_above(self, folder: str) -> Iterator[str]:
        gap = 0
        for candidate in upwards(folder):
            is_importable = os.path.basename(candidate).isidentifier()
            if self.is_package(candidate):
                gap = 0
                if is_importable or not is_project_root(candidate):
                    yield candidate
            else:
                gap += 1
                if gap > _MAX_GAP or is_project_root(candidate):
                    return
            if not is_importable:
                return

    def region(self, path: str) -> str:
        """Return the outermost package around a file, or else its folder. A region is analysed as a whole."""
        folder = path.rpartition(os.sep)[0] or os.sep  # `dirname` is slow, and this is asked of every file
        packages = self.packages_around(folder)
        return packages[-1] if packages else folder

    def unit(self, path: str) -> str:
        """Return what a file is checked as a part of: its region, or the verl that it stands beside."""
        return self.verl_beside(os.path.dirname(path)) or self.region(path)

    def verl_beside(self, folder: str) -> str | None:
        """Find the verl whose recipe/, examples/, tests/ or scripts/ holds this folder."""
        if folder not in self._verls:
            parent, name = os.path.split(folder)
            verl = os.path.join(parent, "verl")
            if name in SHARED_FOLDERS and self.is_package(verl):
                self._verls[folder] = verl
            else:
                is_top = name in (*SITE_FOLDERS, "") or (name == "verl" and self.is_package(folder))
                self._verls[folder] = None if is_top else self.verl_beside(parent)
        return self._verls[folder]


def _refuses_import(init: str) -> bool:
    """Tell whether an __init__.py is there only to forbid imports, as in folders of scripts."""
    data = _start_of(init) or b""
    return b"raise " in data and bool(_REFUSES_IMPORT.search(data))  # the first test is much quicker


def _start_of(path: str) -> bytes | None:
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            return file.read(65536)
    except OSError:
        return b""
