"""What can run, and is not scanned. A byte search says whether it may hold a site, and that is an error."""

from __future__ import annotations

import _imp
import os
from collections.abc import Iterator, Sequence
from mmap import ACCESS_READ, mmap

from avgfix.analysis.torch_api import triggers
from avgfix.errors import FileError, failed_read
from avgfix.tree.bytecode import cache_folders
from avgfix.tree.discovery import SKIPPED_FOLDERS, Files, is_environment, is_excluded
from avgfix.tree.layout import is_torch, is_within
from avgfix.tree.scripts import ZIP_ENTRY, script_at

_CODE = (".py", ".pyc", ".ipynb")
_NEVER_COMPARED = b"\x01\0\0\0"  # the flags of bytecode that Python takes without a look at its source
_MAX_UNPACKED_BYTES = 50_000_000  # of one file in an archive. A larger one counts as a site, unread.

_NOT_SOURCE = (
    "this may hold a site, and avgfix cannot read it as Python source. "
    "Put its code in a .py file, or check it by hand and leave it out with --exclude"
)
_LINKED = (
    "this links to a folder that may hold a site, in {}, and avgfix follows no such link. "
    "Name that folder as a target too, or leave the link out with --exclude"
)
_STALE = (
    "this bytecode may hold a site, and Python runs it although its source may have changed. "
    "Delete it, or leave it out with --exclude"
)
_PACKED = (
    "Python can run this archive, and it may hold a site, in {}. "
    "Unpack it, or check it by hand and leave it out with --exclude"
)


def unscanned(files: Files, exclude: Sequence[str]) -> Iterator[FileError]:
    for path in sorted(files.unparsable):
        if error := _in_a_file(path):
            yield error
    for link in sorted(files.unfollowed_links):
        for path in _code_behind(link, files):
            if not is_excluded(path, exclude, files.roots) and _in_a_file(path):
                yield FileError(link, _LINKED.format(os.path.relpath(path, link)))
                break
    for path in _stale_bytecode(files):
        if not is_excluded(path, exclude, files.roots) and _in_a_file(path):
            yield FileError(path, _STALE)


def in_archive(path: str, folders: tuple[str, ...]) -> FileError | None:
    """Look at the code in a zip whose path there starts with one of `folders`."""
    import zipfile
    import zlib

    if not _is_a_zip(path):
        return None  # Python imports nothing from it
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.infolist():
                if not (entry.filename.endswith(_CODE) and entry.filename.startswith(folders)):
                    continue
                if entry.file_size > _MAX_UNPACKED_BYTES or _may_be_in(entry.filename, archive.read(entry)):
                    return FileError(path, _PACKED.format(entry.filename))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        return FileError(path, f"cannot read this archive, which Python can run: {error}. Mend it, or use --exclude")
    except OSError as error:
        return failed_read(path, "read", error)
    return None


def _may_be_in(name: str, data: bytes | mmap) -> bool:
    if not _has_the_words(data):
        return False
    return not name.endswith(".ipynb") or _has_the_words(_code_cells(bytes(data)))


def _code_cells(notebook: bytes) -> bytes:
    """Outputs, prose and pictures cannot run. What does not read as a notebook counts whole."""
    import json

    try:
        cells = [cell for cell in json.loads(notebook)["cells"] if cell.get("cell_type") not in ("markdown", "raw")]
        return "\n".join("".join(cell["source"]) for cell in cells).encode(errors="replace")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return notebook


def _has_the_words(data: bytes | mmap) -> bool:
    return any(all(data.find(word, 0) >= 0 for word in words) for words in triggers.IN_ANY_FORMAT)


def _in_a_file(path: str) -> FileError | None:
    """Return an error if it may hold a site. pex, shiv and zipapp make a script that goes on as a zip."""
    try:
        with open(path, "rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as data:
            zip_start = data.find(ZIP_ENTRY, 0) if data[:2] == b"#!" else -1
            is_a_zip = zip_start >= 0 and _is_a_zip(path)
            if _may_be_in(path, data[:zip_start] if is_a_zip else data):
                return FileError(path, _NOT_SOURCE)
    except ValueError:  # it is empty
        return None
    except OSError:  # another user may be able to read it
        return FileError(path, _NOT_SOURCE)
    return in_archive(path, ("",)) if is_a_zip else None


def _is_a_zip(path: str) -> bool:
    import zipfile  # slow to import

    return zipfile.is_zipfile(path)


def _code_behind(link: str, files: Files) -> Iterator[str]:
    """Yield the files of code below a linked folder, apart from those that the scan reaches in another way."""
    seen = set(files.folders)
    for folder, subfolders, names in os.walk(link, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or is_environment([*subfolders, *names]) or is_torch(real):
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(set(subfolders) - SKIPPED_FOLDERS)
        for name in sorted(names):
            path = os.path.join(folder, name)
            is_code = os.path.isfile(path) if name.endswith(_CODE) else script_at(path)
            if is_code and os.path.join(real, name) not in files.targets:
                yield path


def _stale_bytecode(files: Files) -> Iterator[str]:
    """Yield the cached bytecode that Python never compares with its source, and that is not of that source."""
    for folder in sorted({source.rpartition(os.sep)[0] for source in files.targets}):
        for cache in _caches_of(folder, files):
            try:
                names = sorted(os.listdir(cache))
            except OSError:
                continue
            for name in names:
                source = f"{folder}{os.sep}{name.partition('.')[0]}.py"
                if name.endswith(".pyc") and source in files.targets and _is_stale(f"{cache}{os.sep}{name}", source):
                    yield f"{cache}{os.sep}{name}"


def _caches_of(folder: str, files: Files) -> list[str]:
    """Under a prefix, Python goes by the path that it was given, which may lead through a link."""
    caches = cache_folders(folder)
    for real, given in files.spellings.items():
        if is_within(folder, real):
            caches += cache_folders(given + folder.removeprefix(real))[1:]
    return [cache for cache in caches if cache not in files.unseen]


def _is_stale(bytecode: str, source: str) -> bool:
    try:
        descriptor = os.open(bytecode, os.O_RDONLY | os.O_NONBLOCK)  # `open` would take twice as long
        try:
            header = os.read(descriptor, 16)
        finally:
            os.close(descriptor)
        if header[4:8] != _NEVER_COMPARED:
            return False
        with open(source, "rb") as file:
            return header[8:] != _imp.source_hash(int.from_bytes(header[:4], "little"), file.read())
    except OSError:  # Python cannot use such bytecode, and the scan reports such a source
        return False
