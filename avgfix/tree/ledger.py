"""The list of the patched copies in a folder. Users store it: later releases must go on reading every version."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import NamedTuple

from avgfix.errors import FileError
from avgfix.tree.layout import LEDGER, folders_of_copies, is_within
from avgfix.tree.transaction import Write, commit, read_if_present


class Install(NamedTuple):
    """The install that a copy was made from."""

    distribution: str
    version: str
    site: str  # the folder that holds its metadata


class Source(NamedTuple):
    """The package that a copy was made from, as it was then."""

    path: str
    digest: str  # of its files
    is_installed: bool  # the copy stands for whatever Python would import under its name, and not for this very path


@dataclass
class Ledger:
    """Each copy is keyed by its path from the folder."""

    path: str
    digests: dict[str, list[str]]  # of what avgfix put there
    origins: dict[str, Install]
    unknown_origins: set[str]  # the copies of a release that noted no origin
    sources: dict[str, Source]

    @classmethod
    def read(cls, folder: str) -> Ledger:
        path = os.path.join(folder, LEDGER)
        try:
            document = json.loads(read_if_present(path) or b'{"version": 1, "copies": {}, "made_from": {}}')
            if document["version"] != 1:
                raise FileError(path, "this list of copies was written by a newer avgfix. Upgrade avgfix")
            digests = {name: list(digests) for name, digests in document["copies"].items()}
            if "made_from" not in document:
                return cls(path, digests, {}, set(digests), {})
            origins = {name: Install(**item) for name, item in document["made_from"].items()}
            sources = {name: Source(**item) for name, item in document.get("sources", {}).items()}
            return cls(path, digests, origins, set(document.get("made_from_unknown", ())), sources)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FileError(path, "this list of copies is damaged. Delete it, and the copies beside it") from None

    def write(self) -> None:
        origins = {name: origin._asdict() for name, origin in self.origins.items()}
        sources = {name: source._asdict() for name, source in self.sources.items()}
        document = {"version": 1, "copies": self.digests, "made_from": origins, "sources": sources}
        if self.unknown_origins:
            document["made_from_unknown"] = sorted(self.unknown_origins)
        data = json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"
        commit([Write(self.path, read_if_present(self.path), data)])


class Copy(NamedTuple):
    """A package that `apply --to` made."""

    folder: str  # the one that was given to `--to`
    may_be_of_an_install: bool


def copy_around(path: str) -> Copy | None:
    for folder in folders_of_copies(path):
        ledger = Ledger.read(folder)
        for name in ledger.digests:
            if is_within(path, os.path.join(folder, name)):
                is_installed = name in ledger.sources and ledger.sources[name].is_installed
                return Copy(folder, is_installed or name in ledger.origins or name in ledger.unknown_origins)
    return None
