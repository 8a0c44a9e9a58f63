"""The undo record, `.avgfix/undo.json`. Users store it: later releases must go on reading every version."""

from __future__ import annotations

import base64
import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from avgfix.errors import FileError
from avgfix.tree.discovery import SKIPPED_FOLDERS, absolute, is_environment, is_python_file
from avgfix.tree.helper_imports import helper_imports
from avgfix.tree.layout import folder_of, upwards
from avgfix.tree.scripts import script_at
from avgfix.tree.stamp import COPY
from avgfix.tree.transaction import Write, read_if_present

FOLDER = ".avgfix"
VERSION = 1


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _checksum(name: str, entry: object) -> str:
    return digest(json.dumps([name, entry], sort_keys=True).encode())


@dataclass
class Entry:
    """What it takes to put one file back."""

    original: bytes | None  # None if avgfix made the file
    link: str | None  # where the file pointed, if it was a symbolic link
    row: str | None  # its line in an installed package's RECORD
    patched: list[str] = field(default_factory=list)  # digests of all that avgfix has written there since

    def is_patched(self, data: bytes | None) -> bool:
        return data is not None and digest(data) in self.patched

    def knows(self, data: bytes | None) -> bool:
        return data == self.original or self.is_patched(data)


class UndoRecord:
    """The entries of one home, by absolute path. Change `entries`, and then commit `writes()`."""

    def __init__(self, home: str) -> None:
        self.home = home
        self.folder = os.path.join(home, FOLDER)
        self.path = os.path.join(self.folder, "undo.json")
        if os.path.islink(self.folder) or os.path.isfile(self.folder):
            raise FileError(self.folder, "avgfix needs a real folder here for its undo record. Move this away")
        self._stored = read_if_present(self.path)
        self.entries = self._parse(self._stored) if self._stored is not None else {}

    def _parse(self, data: bytes) -> dict[str, Entry]:
        try:
            document = json.loads(data)
            if document["version"] > VERSION:
                raise FileError(self.path, "this undo record was written by a newer avgfix. Upgrade avgfix")
            entries = {}
            for name, item in document["files"].items():
                checksum = item.pop("checksum", None)  # the first release wrote none
                if checksum is not None and checksum != _checksum(name, item):
                    raise ValueError(name)
                original = None if item["original"] is None else base64.b64decode(item["original"], validate=True)
                path = absolute(os.path.normpath(os.path.join(self.home, name)))
                entries[path] = Entry(original, item["link"], item["row"], list(item["patched"]))
            return entries
        except (ValueError, KeyError, TypeError, AttributeError):
            cause = "this undo record is damaged. Delete it to go on; the files will stay as they are"
            raise FileError(self.path, cause) from None

    def contents(self) -> dict[str, bytes | None]:
        """Return what the folder's files should hold, in the order in which to write them."""
        ignore = os.path.join(self.folder, ".gitignore")
        if not self.entries:
            return {self.path: None, ignore: None}
        files = {}
        for path, entry in sorted(self.entries.items()):
            name = os.path.relpath(path, self.home)
            original = None if entry.original is None else base64.b64encode(entry.original).decode()
            item = {"original": original, "link": entry.link, "row": entry.row, "patched": entry.patched}
            files[name] = {**item, "checksum": _checksum(name, item)}
        return {ignore: b"*\n", self.path: json.dumps({"version": VERSION, "files": files}, indent=1).encode() + b"\n"}

    def writes(self) -> list[Write]:
        wanted = [Write(path, read_if_present(path), data) for path, data in self.contents().items()]
        return [write for write in wanted if write.before != write.after]


def find_homes(roots: Iterable[str]) -> set[str]:
    """Find the folders whose undo records can name a file below one of the roots."""
    candidates: set[str] = set()
    for root in roots:
        for folder in upwards(folder_of(root)):
            candidates.update([folder, os.path.join(folder, "verl")])
        if is_python_file(root):
            candidates.update(imported_homes(root))
        for folder, subfolders, files in os.walk(root):
            candidates.add(folder)
            for path in (os.path.join(folder, name) for name in files):
                if path.endswith(".py") or script_at(path):
                    candidates.update(imported_homes(path))
            if folder != root and is_environment([*subfolders, *files]):
                subfolders.clear()
            subfolders[:] = [name for name in subfolders if name not in SKIPPED_FOLDERS]
    return {os.path.realpath(folder) for folder in candidates if os.path.lexists(os.path.join(folder, FOLDER))}


def imported_homes(path: str) -> Iterator[str]:
    """Yield where the packages may be whose copy a file imports. A script's undo entry is kept with that copy."""
    try:
        data = read_if_present(path)
    except FileError:
        return  # the scan reports such a file
    if not data or COPY.encode() not in data:
        return
    for module in helper_imports(data) or ():
        yield from possible_homes(path, module)


def possible_homes(importer: str, module: str) -> Iterator[str]:
    """Yield where the package may be, if a module is a copy that is named absolutely."""
    *package, name = module.split(".")
    if name == COPY and all(package):
        for folder in upwards(os.path.dirname(importer)):
            yield os.path.join(folder, *package)
            yield os.path.join(folder, "src", *package)
