"""Applies changes and reverts them, keeping the undo record, RECORD and bytecode in step with the source."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from avgfix.errors import FileError
from avgfix.tree.bytecode import cache_folders
from avgfix.tree.change import Change
from avgfix.tree.derived import require_its_own_source
from avgfix.tree.discovery import discover
from avgfix.tree.helper_imports import helper_imports
from avgfix.tree.layout import Layout, is_within, upwards
from avgfix.tree.parsing import parsed
from avgfix.tree.records import Record, Records
from avgfix.tree.stamp import COPY, is_a_copy, read_stamp
from avgfix.tree.transaction import Write, commit, locked, read_if_present, sweep, uninterrupted
from avgfix.tree.undo import Entry, UndoRecord, digest, find_homes, possible_homes

_COPY = f"{COPY}.py"


class Reverted(NamedTuple):
    paths: list[str]
    edited: list[str]  # they were edited between two applies, so they went back only to the edit, and keep a patch
    users: list[str]  # they import a copy of the plugin, which stays, but avgfix has no record of them


@contextmanager
def _opened(homes: set[str]) -> Iterator[tuple[dict[str, UndoRecord], Records]]:
    records = Records()
    with locked([*homes, *(site for home in homes for site in records.sites_of(home))]):
        undos = {home: UndoRecord(home) for home in sorted(homes)}
        for undo in undos.values():
            sweep(_folders_written(undo, records))
        try:
            yield undos, records
        finally:  # after Ctrl-C too: once the files are restored, nothing may lead a later run to this folder
            with uninterrupted():
                for undo in undos.values():
                    with suppress(OSError):
                        os.rmdir(undo.folder)  # succeeds only if the record is gone


def _folders_written(undo: UndoRecord, records: Records) -> Iterator[str]:
    """Yield the folders in which a run that was killed may have left temporary files."""
    paths = list(undo.entries)
    if os.path.isdir(undo.folder) and not paths:  # a revert has removed the record, but has not tidied up
        paths = [os.path.join(folder, name) for folder, _, names in os.walk(undo.home) for name in names]
    yield undo.folder
    for path in paths:
        yield os.path.dirname(path)
        yield from cache_folders(os.path.dirname(path))
        if owner := records.owner(undo.home, path):
            yield os.path.dirname(owner.path)


def apply(changes: Sequence[Change], roots: Sequence[str], *, starts_records: bool = True) -> None:
    """Write the changes, all or none. This also finishes the bookkeeping of a run that was killed.

    Without `starts_records`, a file goes on the undo record only if it is there already.
    """
    for change in changes:
        require_its_own_source(change.path)
    homes = find_homes([*roots, *(change.path for change in changes)])
    with _opened({change.home for change in changes} | homes) as (undos, records):
        pending = [change for change in changes if read_if_present(change.path) != change.after]
        for change in pending:
            # A file stays with the record that has it, although its package's copy may have moved.
            undo = next((undo for undo in undos.values() if change.path in undo.entries), undos[change.home])
            _note_change(change, undo, records, starts_records)
        contents = {change.path: change.after for change in pending}
        for undo in undos.values():
            _bring_up_to_date(undo, records, contents)
        # The record comes first, so that a kill leaves nothing unrecorded; then the copy, which the rest import.
        pending.sort(key=lambda change: os.path.basename(change.path) != _COPY)
        writes = [write for undo in undos.values() for write in undo.writes()]
        for change in pending:
            writes += _with_bytecode(Write(change.path, change.before, change.after), change.home, records)
        commit([*writes, *records.writes()])


def _note_change(change: Change, undo: UndoRecord, records: Records, starts_records: bool) -> None:
    owner = records.owner(undo.home, change.path)
    entry = undo.entries.get(change.path)
    if not (entry and entry.knows(change.before)):
        if not starts_records:
            if owner:
                owner.set_contents(change.path, change.after)
            return
        link = os.readlink(change.path) if os.path.islink(change.path) else None
        entry = Entry(change.before, link, owner.row(change.path) if owner else None)
        undo.entries[change.path] = entry
    if not entry.is_patched(change.after):
        entry.patched.append(digest(change.after))


def _bring_up_to_date(undo: UndoRecord, records: Records, contents: Mapping[str, bytes]) -> None:
    """Make an undo record and RECORD agree with the files, of which some are about to get `contents`."""
    own_record = _own_record(undo, records)
    for path, entry in list(undo.entries.items()):
        data = contents.get(path) or read_if_present(path)
        owner = records.owner(undo.home, path)
        if entry.is_patched(data):
            if owner:
                owner.set_contents(path, data)
        elif not _may_be_patched(data or b""):
            del undo.entries[path]  # an upgrade or a checkout has taken the patch away
            if owner and data == entry.original:
                owner.restore(path, entry.row, entry.original)
    _list_undo_files(undo, own_record, records)


def _may_be_patched(data: bytes) -> bool:
    return bool(read_stamp(data) or helper_imports(data)) or parsed(data) is None


def revert(roots: Sequence[str]) -> Reverted:
    result = Reverted([], [], [])
    with _opened(find_homes(roots)) as (undos, records):
        # A file may be on the record of another package than its own, so all are chosen before any copy is judged.
        originals = {
            path: entry.original
            for undo in undos.values()
            for path, entry in undo.entries.items()
            if _is_under_any(path, roots)
        }
        writes: list[Write] = []
        for undo in undos.values():
            own_record = _own_record(undo, records)
            for path in _chosen(undo, roots, originals, result):
                entry = undo.entries.pop(path)
                for write in _restoration(path, entry):
                    result.paths.append(path)
                    writes += _with_bytecode(write, undo.home, records)
                if owner := records.owner(undo.home, path):
                    owner.restore(path, entry.row, entry.original)
            _list_undo_files(undo, own_record, records)
        # The record comes last, so that a rerun can finish.
        commit([*writes, *records.writes(), *(write for undo in undos.values() for write in undo.writes())])
    result.paths.sort()
    return result


def _chosen(
    undo: UndoRecord, roots: Sequence[str], originals: Mapping[str, bytes | None], result: Reverted
) -> list[str]:
    """List the files to restore. The plugin's copy goes with its last user."""
    copy = os.path.join(undo.home, _COPY)
    patched = [path for path in undo.entries if path != copy]
    chosen = [path for path in patched if _is_under_any(path, roots)]
    no_patched_file_is_left = chosen == patched
    concerns_the_copy = bool(chosen) or _is_under_any(copy, roots)
    if not (copy in undo.entries and no_patched_file_is_left and concerns_the_copy):
        return chosen
    users = list(_users_of_copy(undo.home, roots, originals)) if undo.entries[copy].original is None else []
    result.edited.extend(path for path in users if path in originals)
    result.users.extend(path for path in users if path not in originals)
    return chosen if users else [*chosen, copy]


def _is_under_any(path: str, roots: Sequence[str]) -> bool:
    return any(is_within(path, root) for root in roots)


def _users_of_copy(home: str, roots: Sequence[str], originals: Mapping[str, bytes | None]) -> Iterator[str]:
    """Yield the files that will import a home's copy once some files have their originals back."""
    parent = os.path.dirname(home)
    files = discover([home, *(root for root in roots if is_within(root, parent))], (), Layout())
    for path in sorted(files.targets | files.context):
        data = originals[path] if path in originals else read_if_present(path)
        if not data or COPY.encode() not in data:
            continue
        modules = helper_imports(data)
        if modules is None or any(_leads_to(home, path, module) for module in filter(is_a_copy, modules)):
            yield path


def _leads_to(home: str, importer: str, copy: str) -> bool:
    """Tell whether a file's import of a copy may be of this home's."""
    *package, _ = copy.lstrip(".").split(".")
    if level := len(copy) - len(copy.lstrip(".")):
        return os.path.normpath(os.path.join(importer, *[os.pardir] * level, *package)) == home
    if package[-1:] == [os.path.basename(home)]:
        return True
    # From inside, the import may give the home another name. But it may also name another home.
    nearest = next(filter(_holds_a_copy, upwards(importer)), None)
    others = set(filter(_holds_a_copy, possible_homes(importer, copy))) - {home}
    return nearest == home and not others


def _holds_a_copy(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, _COPY))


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


def _list_undo_files(undo: UndoRecord, record: Record | None, records: Records) -> None:
    """The one in bin/ can hold the scripts of several distributions, and must then outlast each."""
    if not record:
        return
    is_in_bin = not records.site_of(undo.home)
    is_shared = is_in_bin and any(records.owner(undo.home, path) is not record for path in undo.entries)
    for path, data in undo.contents().items():
        record.set_contents(path, None if is_shared else data)


def _with_bytecode(write: Write, home: str, records: Records) -> Iterator[Write]:
    """Put the removal of a file's bytecode before its write: Python does not check every kind for staleness."""
    folder, name = os.path.split(write.path)
    for cache in cache_folders(folder):
        stem = os.path.join(cache, name.removesuffix(".py"))
        if not os.path.islink(cache):
            for path in sorted(glob.glob(f"{glob.escape(stem)}.*.pyc")):
                yield Write(path, read_if_present(path), None)
            if owner := records.owner(home, write.path):
                owner.drop_rows(f"{stem}.")
    yield write
