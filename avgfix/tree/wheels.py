"""Reads a wheel, and writes a patched one that is the same on every run."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote

from avgfix.errors import FileError, os_cause
from avgfix.tree.transaction import Write, commit, read_if_present

_MAX_BYTES = 2_000_000_000
_NAME = re.compile(r"(?P<name>[^-]+)-(?P<version>[\w.+!]+)(?P<tags>(?:-[^-]+){3,4}\.whl)")
_MARK = "avgfix.json"  # in the .dist-info of a wheel that avgfix made
_UNLISTED = ("RECORD", "RECORD.jws", "RECORD.p7s")  # the signatures would not hold for a patched wheel


def is_wheel(path: str) -> bool:
    return path.endswith(".whl") and os.path.isfile(path)


def record_row(name: str, data: bytes) -> str:
    row = io.StringIO()
    csv.writer(row).writerow([name, _checksum("sha256", data), len(data)])
    return row.getvalue().rstrip("\r\n")


def _checksum(algorithm: str, data: bytes) -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(hashlib.new(algorithm, data).digest()).rstrip(b'=').decode()}"


@contextmanager
def _opened(path: str) -> Iterator[tuple[str, Iterator[tuple[zipfile.ZipInfo, bytes]]]]:
    """Yield the name of a wheel's .dist-info, and its files, each checked against RECORD as it is read."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if not entry.is_dir()]
            for name in archive.namelist():
                if os.path.isabs(name) or os.pardir in re.split(r"[/\\]", name):
                    raise FileError(path, f"the path {name} in it leads out of the wheel")
            if sum(entry.file_size for entry in entries) > _MAX_BYTES:
                raise FileError(path, f"it unpacks to over {_MAX_BYTES // 10**9} GB, which is too large")
            names = [entry.filename for entry in entries]
            info = _dist_info(names)
            rows = csv.reader(archive.read(f"{info}/RECORD").decode().splitlines())
            hashes = {row[0]: row[1] for row in rows if len(row) > 1 and row[1]}
            if missing := sorted(hashes.keys() - names):
                raise ValueError(f"{missing[0]} is in RECORD, but not in the wheel")
            yield info, ((entry, _read_checked(archive, entry, hashes)) for entry in entries)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, csv.Error) as error:
        raise FileError(path, f"this wheel is damaged: {error}") from None
    except OSError as error:
        raise FileError(path, f"cannot unpack: {os_cause(error)}") from None


def _dist_info(names: list[str]) -> str:
    infos = [name.removesuffix("/METADATA") for name in names if re.fullmatch(r"[^/]+\.dist-info/METADATA", name)]
    has_a_path_twice = len(set(map(os.path.normpath, names))) < len(names)
    if len(infos) != 1 or f"{infos[0]}/RECORD" not in names or has_a_path_twice:
        raise ValueError("it needs one .dist-info with METADATA and RECORD, and each path once")
    return infos[0]


def _read_checked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, hashes: Mapping[str, str]) -> bytes:
    data = archive.read(entry)
    listed = hashes.get(entry.filename, "").rstrip("=")
    if listed and listed != _checksum(listed.partition("=")[0], data):
        raise ValueError(f"{entry.filename} does not match its hash in RECORD")
    return data


def unpack_source(path: str, folder: str) -> None:
    """Check a whole wheel, and unpack the files that a scan reads."""
    os.makedirs(folder)
    with _opened(path) as (_, files):
        for entry, data in files:
            may_be_a_script = _is_executable(entry) and data.startswith(b"#!")
            is_code = entry.filename.endswith((".py", ".pyc", ".ipynb")) or ".data/scripts/" in entry.filename
            if may_be_a_script or is_code:
                destination = os.path.join(folder, entry.filename)
                os.makedirs(os.path.dirname(destination), exist_ok=True)
                with open(destination, "xb") as file:
                    file.write(data)
                if may_be_a_script:
                    os.chmod(destination, 0o700)


def _is_executable(entry: zipfile.ZipInfo) -> bool:
    return bool((entry.external_attr >> 16) & stat.S_IXUSR)


def write_patched(path: str, changed: Mapping[str, bytes], folder: str, label: str) -> str:
    """Write a wheel with some files changed or added, and with `label` in its local version. Return its path."""
    parts = _NAME.fullmatch(unquote(os.path.basename(path)))  # a download may have saved + as %2B
    if not parts:
        raise FileError(path, "this is not a wheel's name, such as verl-0.9.1-py3-none-any.whl")
    base = re.sub(r"[+.]avgfix\.\d+$", "", parts["version"])
    version = f"{base}.{label}" if "+" in base else f"{base}+{label}"
    stem = f"{parts['name']}-{version}"
    contents = {}
    executables = set()
    with _opened(path) as (info, files):
        own_folders = re.compile(rf"^{re.escape(info.removesuffix('.dist-info'))}(?=\.(?:dist-info|data)/)")
        for entry, data in files:
            name = own_folders.sub(stem, entry.filename)
            contents[name] = data
            if _is_executable(entry):
                executables.add(name)
    info = f"{stem}.dist-info"
    contents.update((own_folders.sub(stem, name), data) for name, data in changed.items())
    metadata = contents[f"{info}/METADATA"]
    contents[f"{info}/METADATA"] = re.sub(rb"(?mi)^Version:[^\r\n]*", f"Version: {version}".encode(), metadata, count=1)
    contents[f"{info}/{_MARK}"] = b'{"version": 1}\n'
    destination = os.path.join(folder, stem + parts["tags"])
    before = read_if_present(destination)
    if before is not None and (os.path.samefile(path, destination) or not _is_ours(destination)):
        cause = "this is in the way, and is not a copy that avgfix made. Move it, or pick another folder"
        raise FileError(destination, cause)
    commit([Write(destination, before, _packed(contents, executables, info))])
    return destination


def _packed(contents: Mapping[str, bytes], executables: set[str], info: str) -> bytes:
    """Zip the files in a fixed order, with the .dist-info last and a new RECORD."""
    listed = contents.keys() - {f"{info}/{name}" for name in _UNLISTED}
    files = {name: contents[name] for name in sorted(listed, key=lambda name: (name.startswith(info), name))}
    rows = [record_row(name, data) for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*rows, f"{info}/RECORD,,", ""]).encode()
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # dated 1980
            mode = 0o755 if name in executables else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return output.getvalue()


def _is_ours(path: str) -> bool:
    try:
        with _opened(path) as (info, files):
            return f"{info}/{_MARK}" in [entry.filename for entry, _ in files]
    except FileError:
        return False
