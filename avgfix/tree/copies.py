"""Writes a patched copy of a package to another folder."""

from __future__ import annotations

import glob
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping

from avgfix.errors import FileError, os_cause
from avgfix.tree.layout import is_within
from avgfix.tree.ledger import Install, Ledger, Source
from avgfix.tree.transaction import locked, read_if_present, uninterrupted

_SCRATCH = ".avgfix-"
_NOT_COPIED = ("__pycache__", ".avgfix", ".git")


def write_copy(
    package: str, name: str, changed: Mapping[str, bytes], folder: str, origin: Install | None, *, is_installed: bool
) -> str:
    """Copy a package to the path `name` in a folder, with some files changed or added. Return where it is now."""
    destination = os.path.join(folder, name)
    if is_within(package, destination):
        raise FileError(destination, "the copy would overlap its source. Pick another folder")
    try:
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        with locked([folder]):
            for leftover in glob.glob(os.path.join(glob.escape(folder), _SCRATCH + "?" * 8, "")):  # of a killed run
                shutil.rmtree(leftover, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
                source = Source(package, source_digest(package), is_installed)
                _stage(package, changed, os.path.join(scratch, "new"))
                _swap_in(scratch, folder, name, origin, source)
    except OSError as error:
        raise FileError(destination, f"cannot make the copy: {os_cause(error)}") from None
    return destination


def _swap_in(scratch: str, folder: str, name: str, origin: Install | None, source: Source) -> None:
    ledger = Ledger.read(folder)
    staged = os.path.join(scratch, "new")
    destination = os.path.join(folder, name)
    digest = _digest(staged)
    known = [digest]  # the old copy's too, so that a kill leaves nothing unknown
    is_replaced = os.path.lexists(destination)
    if is_replaced:
        old_digest = _digest(destination)
        if old_digest not in (digest, *ledger.digests.get(name, ())):
            cause = "this is in the way: avgfix did not make it, or it was edited. Move it, or pick another folder"
            raise FileError(destination, cause)
        known.append(old_digest)
    ledger.digests[name] = known
    ledger.sources.pop(name, None)
    ledger.write()
    with uninterrupted():
        if is_replaced:
            os.rename(destination, os.path.join(scratch, "old"))
        os.rename(staged, destination)
    ledger.digests[name] = [digest]
    ledger.sources[name] = source
    ledger.origins.pop(name, None)
    ledger.unknown_origins.discard(name)
    if origin:
        ledger.origins[name] = origin
    ledger.write()


def _files(package: str, skipped: tuple[str, ...]) -> Iterator[str]:
    """Yield the files, and the links to folders."""
    for folder, folders, names in os.walk(package, onerror=_raise):
        folders[:] = sorted(name for name in folders if name not in skipped)
        paths = (os.path.join(folder, name) for name in sorted([*names, *folders]))
        yield from (path for path in paths if os.path.isfile(path) or (os.path.isdir(path) and os.path.islink(path)))


def _raise(error: OSError) -> None:
    raise error


def _stage(package: str, changed: Mapping[str, bytes], staged: str) -> None:
    """Write the copy to a scratch folder. A link to a file becomes a file, because uv's links lead into its cache."""
    for path in sorted({*_files(package, _NOT_COPIED), *(path for path in changed if is_within(path, package))}):
        copy = os.path.join(staged, os.path.relpath(path, package))
        real = os.path.realpath(path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.isdir(path):
            target = os.path.relpath(real, os.path.dirname(path)) if is_within(real, package) else real
            os.symlink(target, copy)
            continue
        if (data := changed.get(path) or changed.get(real)) is None:
            shutil.copyfile(path, copy)
        else:
            with open(copy, "wb") as file:
                file.write(data)
        is_executable = os.path.exists(path) and os.stat(path).st_mode & stat.S_IXUSR
        os.chmod(copy, 0o755 if is_executable else 0o644)


def _digest(package: str) -> str:
    """Hash a copy's names and contents. Bytecode does not count, since using the copy makes it."""
    if os.path.islink(package) or not os.path.isdir(package):
        return ""
    return _digest_of(package, _files(package, ("__pycache__",)), os.path.islink)


def source_digest(package: str) -> str:
    """Hash what a copy takes from a package."""
    return _digest_of(package, _files(package, _NOT_COPIED), os.path.isdir)


def _digest_of(package: str, paths: Iterable[str], counts_as_a_link: Callable[[str], bool]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        data = os.fsencode(os.readlink(path)) if counts_as_a_link(path) else read_if_present(path)
        name = path.removeprefix(os.path.join(package, ""))
        digest.update(os.fsencode(name) + b"\0" + hashlib.sha256(data or b"").digest())
    return digest.hexdigest()
