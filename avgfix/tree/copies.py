"""Writes a patched copy of a package to another folder."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping

from avgfix.errors import FileError, os_cause
from avgfix.tree.layout import SHARED_FOLDERS, SITE_FOLDERS, Layout, is_within, upwards
from avgfix.tree.transaction import Write, commit, locked, read_if_present, uninterrupted

# Users store it, beside the copies: {"version": 1, "copies": {path: [digests of what avgfix put there]}}.
_LEDGER = ".made-by-avgfix.json"
_NOT_COPIED = ("__pycache__", ".avgfix", ".git")


def packages_in(target: str) -> list[str]:
    """Return the whole packages that a target stands for: itself, or those of a checkout."""
    layout = Layout()
    outer = layout.packages_around(os.path.dirname(target))
    if not os.path.isdir(target) or (outer and os.path.basename(target) != "verl"):
        raise FileError(target, "a patched copy needs a whole package or a wheel, and this is only a part of one")
    children = [os.path.join(target, name) for name in sorted(os.listdir(target)) if name not in SHARED_FOLDERS]
    is_checkout = not layout.is_package(target) and os.path.basename(os.path.dirname(target)) not in SITE_FOLDERS
    return (list(filter(layout.is_package, children)) if is_checkout else []) or [target]


def write_copy(package: str, root: str, changed: Mapping[str, bytes], folder: str) -> str:
    """Copy a package as it stands below `root`, with some files changed or added. Return where it is now."""
    site = next((outer for outer in upwards(package) if os.path.basename(outer) in SITE_FOLDERS), root)
    name = os.path.relpath(package, site)
    destination = os.path.join(folder, name)
    if is_within(package, destination):
        raise FileError(destination, "the copy would overlap its source. Pick another folder")
    try:
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        with locked([folder]), tempfile.TemporaryDirectory(prefix=".avgfix-", dir=folder) as scratch:
            copies = _read_ledger(folder)
            present = [_digest(destination)] if os.path.lexists(destination) else []
            _stage(package, changed, staged := os.path.join(scratch, "new"))
            digest = _digest(staged)
            if not {*present} <= {digest, *copies.get(name, ())}:
                cause = "this is in the way, and avgfix did not make it as it is. Move it, or pick another folder"
                raise FileError(destination, cause)
            _write_ledger(folder, {**copies, name: [digest, *present]})  # so that a kill leaves nothing unknown
            with uninterrupted():
                if present:
                    os.rename(destination, os.path.join(scratch, "old"))
                os.rename(staged, destination)
            _write_ledger(folder, {**copies, name: [digest]})
    except OSError as error:
        raise FileError(destination, f"cannot make the copy: {os_cause(error)}") from None
    return destination


def _files(package: str, skipped: tuple[str, ...]) -> Iterator[str]:
    """Yield the files, and the links to folders."""
    for folder, folders, names in os.walk(package, onerror=_raise):
        folders[:] = sorted(name for name in folders if name not in skipped)
        paths = (os.path.join(folder, name) for name in sorted([*names, *folders]))
        yield from (path for path in paths if os.path.isfile(path) or (os.path.isdir(path) and os.path.islink(path)))


def _raise(error: OSError) -> None:
    raise error


def _stage(package: str, changed: Mapping[str, bytes], staged: str) -> None:
    """Links to files become files, since uv's lead into its cache."""
    for path in sorted({*_files(package, _NOT_COPIED), *(path for path in changed if is_within(path, package))}):
        copy, real = os.path.join(staged, os.path.relpath(path, package)), os.path.realpath(path)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.isdir(path):
            os.symlink(os.path.relpath(real, os.path.dirname(path)) if is_within(real, package) else real, copy)
            continue
        if (data := changed.get(path) or changed.get(real)) is None:
            shutil.copyfile(path, copy)
        else:
            with open(copy, "wb") as file:
                file.write(data)
        os.chmod(copy, 0o755 if os.path.exists(path) and os.stat(path).st_mode & 0o100 else 0o644)


def _digest(package: str) -> str:
    """Hash a copy's names and contents. Bytecode does not count, since using the copy makes it."""
    if os.path.islink(package) or not os.path.isdir(package):
        return ""
    digest = hashlib.sha256()
    for path in _files(package, ("__pycache__",)):
        data = os.fsencode(os.readlink(path)) if os.path.islink(path) else read_if_present(path) or b""
        digest.update(os.fsencode(os.path.relpath(path, package)) + b"\0" + hashlib.sha256(data).digest())
    return digest.hexdigest()


def _read_ledger(folder: str) -> dict[str, list[str]]:
    path = os.path.join(folder, _LEDGER)
    try:
        document = json.loads(read_if_present(path) or b'{"version": 1, "copies": {}}')
        if document["version"] != 1:
            raise FileError(path, "this list of copies was written by a newer avgfix. Upgrade avgfix")
        return {name: list(digests) for name, digests in document["copies"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise FileError(path, "this list of copies is damaged. Delete it, and the copies beside it") from None


def _write_ledger(folder: str, copies: dict[str, list[str]]) -> None:
    path = os.path.join(folder, _LEDGER)
    data = json.dumps({"version": 1, "copies": copies}, indent=1, sort_keys=True).encode() + b"\n"
    commit([Write(path, read_if_present(path), data)])
