"""Paths on the command line to Python files: the targets, and the context that they are read in."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from avgfix.errors import FileError, failed_read
from avgfix.tree.layout import (
    LEDGER,
    SHARED_FOLDERS,
    SITE_FOLDERS,
    Layout,
    folder_of,
    is_project_root,
    is_torch,
    is_within,
    upwards,
)
from avgfix.tree.scripts import Script, script_at

SKIPPED_FOLDERS = {".git", ".hg", ".svn", ".avgfix", ".cache", ".eggs", ".ipynb_checkpoints", ".nox", ".tox"}
SKIPPED_FOLDERS |= {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", "node_modules"}


@dataclass
class Files:
    """The files of one run, by what is done with them. All paths are absolute."""

    roots: list[str]
    targets: set[str] = field(default_factory=set)  # reported on, and rewritten
    context: set[str] = field(default_factory=set)  # only read
    excluded: set[str] = field(default_factory=set)
    errors: list[FileError] = field(default_factory=list)
    unfollowed_links: list[str] = field(default_factory=list)
    torches: list[str] = field(default_factory=list)  # left out of a wider target
    unparsable: list[str] = field(default_factory=list)  # notebooks, scripts in no known language, bare bytecode
    folders: set[str] = field(default_factory=set)  # those that were listed
    marks: list[str] = field(default_factory=list)  # of the folders of patched copies below the roots
    spellings: dict[str, str] = field(default_factory=dict)  # of the roots' folders that were given through a link
    installed_plugin: str | None = None  # `avgfix.plugin` of the interpreter that the targets are installed for
    unseen: Collection[str] = ()  # files and folders that are passed over, as if they were not there
    is_confined: bool = False  # nothing outside the roots may be written
    hashes: dict[str, int] = field(default_factory=dict)  # of the bytes that each file had when it was first parsed


def absolute(path: str | os.PathLike[str]) -> str:
    """Resolve links to folders, but not a link to a file: uv links installed files into its cache."""
    folder, name = os.path.split(os.fspath(path))
    return os.path.realpath(path) if os.path.isdir(path) else os.path.join(os.path.realpath(folder), name)


def is_environment(names: Iterable[str]) -> bool:
    """Tell, from the names in a folder, whether it is a virtual environment or a cache."""
    return not {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}.isdisjoint(names)


def discover(paths: Sequence[str], exclude: Sequence[str], layout: Layout, unseen: Collection[str] = ()) -> Files:
    files = Files([absolute(path) for path in paths], unseen=unseen)
    given = {folder_of(os.path.abspath(path)) for path in paths}
    files.spellings = {absolute(folder): folder for folder in sorted(given) if absolute(folder) != folder}
    for root in files.roots:
        if os.path.isdir(root):
            files.targets.update(_walk(root, files))
        elif not os.path.exists(root):
            raise FileError(root, "no such file or folder")
        elif is_python_file(root):
            files.targets.add(root)
        elif os.path.isfile(root) and (_has_no_source(root) or script_at(root, is_named=True)):
            files.unparsable.append(root)
    # A link to another target is that file again. Rewriting both would cut the link.
    files.targets -= {
        path for path in files.targets if os.path.islink(path) and os.path.realpath(path) in files.targets
    }
    seen = files.targets | _context(files, layout)
    if exclude:
        files.excluded = {path for path in seen if is_excluded(path, exclude, files.roots)}

    def kept(paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not is_excluded(path, exclude, files.roots)]

    files.errors = [error for error in files.errors if kept([error.path])]
    files.unfollowed_links = [link for link in kept(files.unfollowed_links) if absolute(link) not in files.folders]
    files.unparsable = kept(files.unparsable)
    files.targets -= files.excluded
    files.context = seen - files.targets
    return files


def is_python_file(path: str) -> bool:
    """Tell for a file that is named as a target, which need not be executable."""
    return os.path.isfile(path) and (path.endswith(".py") or _is_a_python_script(path))


def _is_a_python_script(path: str) -> bool:
    return not _has_no_source(path) and script_at(path, is_named=True) is Script.PYTHON


def _has_no_source(path: str) -> bool:
    return path.endswith(".ipynb") or (path.endswith(".pyc") and not os.path.exists(path.removesuffix("c")))


def _walk(root: str, files: Files, *, recurse: bool = True) -> Iterator[str]:
    pending = [root]
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if entry.path not in files.unseen]
        except OSError as error:
            files.errors.append(failed_read(folder, "list", error))
            continue
        if folder != root and is_environment(entry.name for entry in entries):
            continue
        files.folders.add(folder)
        is_a_wheels_scripts = folder.endswith(".data/scripts")  # an installer makes them executable
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name == "torch" and is_torch(entry.path):
                    files.torches.append(entry.path)
                elif recurse and entry.name not in SKIPPED_FOLDERS:
                    pending.append(entry.path)
            elif entry.is_symlink() and os.path.isdir(entry.path):
                if entry.name not in SKIPPED_FOLDERS and not is_torch(entry.path):
                    files.unfollowed_links.append(entry.path)
            elif not (entry.is_file(follow_symlinks=False) or os.path.isfile(entry.path)):
                continue  # a pipe, or a link to nothing
            elif entry.name.endswith(".py") or (is_a_wheels_scripts and is_python_file(entry.path)):
                yield entry.path
            elif _has_no_source(entry.path) or is_a_wheels_scripts:
                files.unparsable.append(entry.path)
            elif entry.name == LEDGER:
                files.marks.append(entry.path)
            elif (script := script_at(entry.path)) is Script.PYTHON:
                yield entry.path
            elif script:
                files.unparsable.append(entry.path)


def _context(files: Files, layout: Layout) -> set[str]:
    """Find the files that can pass names or values to the targets, so that findings do not depend on the target."""
    regions = {layout.region(path) for path in files.targets}
    wanted = {(region, layout.is_package(region)) for region in regions}  # each with whether its subfolders count
    for root in {_root_of(region, layout) for region in regions}:
        is_project = is_project_root(root) and os.path.basename(root) not in SITE_FOLDERS
        if is_project or layout.is_package(os.path.join(root, "verl")):
            wanted.update((os.path.join(root, name), True) for name in ("verl", *SHARED_FOLDERS))
        if is_project:
            wanted.add((root, False))
            children = (os.path.join(root, name) for name in _list(root) if name != "torch")
            wanted.update((child, True) for child in children if layout.is_package(child))
    unreported = Files([])
    found: set[str] = set()
    for folder, recurse in wanted:
        if not os.path.islink(folder) and not any(is_within(folder, root) for root in files.roots):
            found.update(_walk(folder, unreported, recurse=recurse))
    return found


def _root_of(region: str, layout: Layout) -> str:
    """Return the folder in which a region's neighbours stand."""
    if verl := layout.verl_beside(region):
        return os.path.dirname(verl)
    return os.path.dirname(region) if layout.is_package(region) else region


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def is_excluded(path: str, patterns: Sequence[str], roots: Sequence[str]) -> bool:
    """Match absolute patterns against the path and its folders, and bare ones against names from the target down."""
    top = next((root for root in roots if is_within(path, root)), os.path.dirname(path))

    def matches(candidate: str, pattern: str) -> bool:
        if os.sep in pattern:
            return fnmatchcase(candidate, pattern)
        return is_within(candidate, top) and fnmatchcase(os.path.basename(candidate), pattern)

    return any(matches(candidate, pattern) for candidate in upwards(path) for pattern in patterns)
