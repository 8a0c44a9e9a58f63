"""`avgfix vendor`: writes the guard into a vendor's package, and refreshes it there."""

from __future__ import annotations

import importlib.metadata
import os
from pathlib import Path

import avgfix
from avgfix.errors import AvgfixError, FileError
from avgfix.tree import guard_stamp
from avgfix.tree.discovery import absolute
from avgfix.tree.guard_stamp import FOLDER, FORMAT, REVISION, GuardStamp, read_guard_stamp
from avgfix.tree.stamp import as_comments, renewed_header
from avgfix.tree.transaction import Write, commit, locked, read_if_present, sweep

_PACKAGE = Path(avgfix.__path__[0])
_CREDIT = b"# Copyright 2026 The avgfix authors\n# SPDX-License-Identifier: Apache-2.0\n"
_INIT = '''"""A copy of avgfix's guard. `avgfix vendor` made it and refreshes it, so do not edit it."""

__version__ = "{}"
'''
_LICENCE = b'"""The licence of this copy. It stands here too, since a wheel may take nothing but Python files."""\n\n'


def vendor(package: str, header: str | None) -> list[str]:
    """Write the copy, all or nothing, and return the paths that changed."""
    package = absolute(package)
    if not os.path.isdir(package):
        raise FileError(package, "no such folder. Give the folder of the package that is to ship the guard")
    copy = os.path.join(package, FOLDER)
    for folder in (copy, os.path.join(copy, "runtime")):
        if os.path.islink(folder) or os.path.isfile(folder):
            raise FileError(folder, "avgfix needs a real folder here for the guard. Move this away")
    with locked([package]):
        sweep([copy, os.path.join(copy, "runtime")])
        writes = [write for write in _writes(copy, header) if write.before != write.after]
        commit(writes)
    return [write.path for write in writes]


def _writes(copy: str, header: str | None) -> list[Write]:
    licence = _licence()
    wanted = _stamped(_sources(licence))
    present = {name: read_if_present(os.path.join(copy, name)) or b"" for name in guard_stamp.python_files_in(copy)}
    headers = {}
    for name, data in present.items():
        stamp = read_guard_stamp(data)
        if stamp or name in wanted:  # any other file is the vendor's own, and stays
            headers[name] = _header_of(copy, name, data, stamp)
    writes = []
    for name, code in wanted.items():
        old_header = headers.get(name, headers.get("__init__.py", b""))
        writes.append(Write(os.path.join(copy, name), present.get(name), renewed_header(old_header, header) + code))
    writes += [Write(os.path.join(copy, name), present[name], None) for name in headers if name not in wanted]
    path = os.path.join(copy, "LICENSE")
    before = read_if_present(path)
    if before is not None and before.split() != licence.split():
        raise _in_the_way(copy, path, "is not avgfix's licence")
    return [*writes, Write(path, before, licence)]


def _header_of(copy: str, name: str, data: bytes, stamp: GuardStamp | None) -> bytes:
    """Return what stands above a file's stamp. Raise if the file must not be overwritten."""
    path = os.path.join(copy, name)
    if not stamp:
        raise _in_the_way(copy, path, "was not made by `avgfix vendor`")
    if stamp.format > FORMAT or stamp.revision > REVISION:
        raise FileError(path, "upgrade avgfix: a newer release has made this copy. Nothing was written")
    header = data[: stamp.offset]
    lines = header.removeprefix(b"\xef\xbb\xbf").splitlines()
    has_code_above = any(line.strip() and not line.startswith(b"#") for line in lines)
    if has_code_above or not guard_stamp.is_unedited(data, stamp):
        raise _in_the_way(copy, path, "has been edited")
    return header


def _in_the_way(copy: str, path: str, cause: str) -> FileError:
    advice = f"Move what you need out of the folder {os.path.basename(copy)}, delete it, and run `avgfix vendor` again"
    return FileError(path, f"this {cause}, so nothing was written. {advice}")


def _sources(licence: bytes) -> dict[str, bytes]:
    sources = {
        "__init__.py": _INIT.format(avgfix.__version__).encode(),
        "licence.py": _LICENCE + as_comments(licence.decode()),
    }
    for name in guard_stamp.guard_files():
        sources[name] = (_PACKAGE / name).read_bytes().replace(b"\r\n", b"\n")
    return {name: code if _CREDIT in code else _CREDIT + code for name, code in sources.items()}


def _stamped(sources: dict[str, bytes]) -> dict[str, bytes]:
    digests = {name: guard_stamp.file_digest(code) for name, code in sources.items()}
    release = guard_stamp.release_digest(digests)
    return {name: GuardStamp(FORMAT, REVISION, release, digests[name], 0).line() + sources[name] for name in sources}


def _licence() -> bytes:
    """An install has it among its metadata, and a checkout that is not installed has it beside the package."""
    for distribution in importlib.metadata.distributions(name="avgfix"):
        if text := distribution.read_text("licenses/LICENSE"):
            return text.encode()
    if data := read_if_present(str(_PACKAGE.parent / "LICENSE")):
        return data
    raise AvgfixError("install avgfix again: this install lacks its licence, which a copy of the guard must have")
