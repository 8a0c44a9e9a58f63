"""The list of the patched copies in a folder. Users store it: later releases must go on reading every version."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import NamedTuple

from avgfix.errors import FileError
from avgfix.tree.transaction import Write, commit, read_if_present

LEDGER = ".made-by-avgfix.json"


class Origin(NamedTuple):
    """The install that a copy was made from."""

    distribution: str
    version: str
    site: str  # the folder that holds its metadata


@dataclass
class Ledger:
    """Each copy is keyed by its path from the folder."""

    path: str
    digests: dict[str, list[str]]  # of what avgfix put there
    origins: dict[str, Origin]

    @classmethod
    def read(cls, folder: str) -> Ledger:
        path = os.path.join(folder, LEDGER)
        try:
            document = json.loads(read_if_present(path) or b'{"version": 1, "copies": {}}')
            if document["version"] != 1:
                raise FileError(path, "this list of copies was written by a newer avgfix. Upgrade avgfix")
            digests = {name: list(digests) for name, digests in document["copies"].items()}
            return cls(path, digests, {name: Origin(**item) for name, item in document.get("made_from", {}).items()})
        except (ValueError, KeyError, TypeError, AttributeError):
            raise FileError(path, "this list of copies is damaged. Delete it, and the copies beside it") from None

    def write(self) -> None:
        origins = {name: origin._asdict() for name, origin in self.origins.items()}
        document = {"version": 1, "copies": self.digests, "made_from": origins}
        data = json.dumps(document, indent=1, sort_keys=True).encode() + b"\n"
        commit([Write(self.path, read_if_present(self.path), data)])
