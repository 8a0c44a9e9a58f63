"""Applies changes and reverts them, keeping the undo record, RECORD and bytecode in step with the source."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from avgfix.errors import FileError
from avgfix.tree.change import Change
from avgfix.tree.layout import is_within
from avgfix.tree.records import Record, Records
from avgfix.tree.transaction import Write, commit, locked, read_if_present, sweep
from avgfix.tree.undo import Entry, UndoRecord, digest, find_homes

_COPY = "_avgfix.py"
_HOLDS_PATCH = re.compile(rb"# avgfix plugin:|import[\s(]+(?:all_reduce_avg|safe_\w*reduce|\w+_force_sum)")


class Reverted(NamedTuple):
    paths: list[str]
    still_patched: list[str]  # they were edited between two applies, so they went back only to the edit


@contextmanager
def _opened(homes: set[str]) -> Iterator[tuple[dict[str, UndoRecord], Records]]:
    records = Records()
    with locked([*homes, *filter(None, map(records.site_of, homes))]):
        undos = {home: UndoRecord(home) for home in sorted(homes)}
        for undo in undos.values():
            folders = {os.path.dirname(path) for path in undo.entries}
            owners = filter(None, (records.owner(undo.home, path) for path in undo.entries))
            caches = (os.path.join(folder, "__pycache__") for folder in folders)
            sweep([undo.folder, *folders, *caches, *(os.path.dirname(owner.path) for owner in owners)])
        yield undos, records
        for undo in undos.values():
            with suppress(OSError):
                os.rmdir(undo.folder)  # succeeds only if the record is gone


def apply(changes: Sequence[Change], roots: Sequence[str]) -> None:
    """Write the changes, all or none. This also finishes the bookkeeping of a run that was killed."""
    with _opened({change.home for change in changes} | find_homes(roots)) as (undos, records):
        pending = [change for change in changes if read_if_present(change.path) != change.after]
        contents = {change.path: change.after for change in pending}
        for change in pending:
            entries = undos[change.home].entries
            if change.path not in entries or not entries[change.path].knows(change.before):
                owner = records.owner(change.home, change.path)
                link = os.readlink(change.path) if os.path.islink(change.path) else None
                entries[change.path] = Entry(change.before, link, owner.row(change.path) if owner else None)
            if not entries[change.path].is_patched(change.after):
                entries[change.path].patched.append(digest(change.after))
        for undo in undos.values():
            own_record = _own_record(undo, records)
            for path, entry in list(undo.entries.items()):
                data, owner = contents.get(path) or read_if_present(path), records.owner(undo.home, path)
                if owner and entry.is_patched(data):
                    owner.set_contents(path, data)
                elif not entry.is_patched(data) and not _HOLDS_PATCH.search(data or b""):
                    del undo.entries[path]  # an upgrade or a checkout has taken the patch away
                    if owner and data == entry.original:
                        owner.set_row(path, entry.row)
            _list_undo_files(undo, own_record)
        # The record comes first, so that a kill leaves nothing unrecorded; then the copy, which the rest import.
        pending.sort(key=lambda change: os.path.basename(change.path) != _COPY)
        sources = _with_bytecode(Write(change.path, change.before, change.after) for change in pending)
        commit([*(write for undo in undos.values() for write in undo.writes()), *sources, *records.writes()])


def revert(roots: Sequence[str]) -> Reverted:
    with _opened(find_homes(roots)) as (undos, records):
        writes: list[Write] = []
        still_patched: list[str] = []
        for undo in undos.values():
            own_record = _own_record(undo, records)
            chosen, users = _chosen(undo, roots)
            still_patched += users
            for path in chosen:
                entry = undo.entries.pop(path)
                writes += _restoration(path, entry)
                if owner := records.owner(undo.home, path):
                    owner.set_row(path, entry.row)
            _list_undo_files(undo, own_record)
        commit([*_with_bytecode(writes), *records.writes()])
        commit([write for undo in undos.values() for write in undo.writes()])  # last, so that a rerun can finish
    return Reverted(sorted(write.path for write in writes), still_patched)


def _chosen(undo: UndoRecord, roots: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the files to restore, and those of them that will still import the plugin's copy."""
    copy = os.path.join(undo.home, _COPY)
    chosen = [path for path in undo.entries if path != copy and any(is_within(path, root) for root in roots)]
    users = [path for path in chosen if re.search(rb"\b_avgfix import\b", undo.entries[path].original or b"")]
    if (
        copy in undo.entries
        and len(chosen) == len(undo.entries) - 1
        and (chosen or any(is_within(copy, root) for root in roots))
    ):
        if not users or undo.entries[copy].original is not None:
            return [*chosen, copy], []
        del undo.entries[copy]  # it stays for good
        return chosen, users
    return chosen, []


def _restoration(path: str, entry: Entry) -> list[Write]:
    current = read_if_present(path)
    if not entry.knows(current):
        cause = "it has changed since avgfix patched it, so nothing was reverted. Undo that change first"
        raise FileError(path, cause)
    if current == entry.original:
        return []
    destination = entry.link and os.path.join(os.path.dirname(path), entry.link)
    can_relink = destination and read_if_present(destination) == entry.original
    return [Write(path, current, entry.original, entry.link if can_relink else None)]


def _own_record(undo: UndoRecord, records: Records) -> Record | None:
    """Return the RECORD that lists the undo record, so that an uninstall removes it."""
    return next(filter(None, (records.owner(undo.home, path) for path in (undo.path, *undo.entries))), None)


def _list_undo_files(undo: UndoRecord, record: Record | None) -> None:
    if record:
        for path, data in undo.contents().items():
            record.set_contents(path, data)


def _with_bytecode(writes: Iterable[Write]) -> Iterator[Write]:
    """Put the removal of each file's bytecode before its write: Python does not check every kind for staleness."""
    for write in writes:
        folder, name = os.path.split(write.path)
        cache = os.path.join(folder, "__pycache__")
        stem = glob.escape(os.path.join(cache, name.removesuffix(".py")))
        for compiled in () if os.path.islink(cache) else sorted(glob.glob(f"{stem}.*.pyc")):
            yield Write(compiled, read_if_present(compiled), None)
        yield write
