"""Writes several files so that each is always whole, and so that a failure leaves all of them as they were."""

from __future__ import annotations

import errno
import os
import re
import signal
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from avgfix.errors import TREE_CHANGED, FileError, ReadOnlyError, os_cause

_TEMPORARY = re.compile(r"\.avgfix-[0-9a-f]{8}\.(new|old)")


class Write(NamedTuple):
    path: str
    before: bytes | None  # what the file must still hold; None if it must not exist
    after: bytes | None  # None deletes it
    link: str | None = None  # make it a symbolic link to this, which holds `after`


def read_if_present(path: str) -> bytes | None:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise FileError(path, "it is not a regular file")
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise FileError(path, f"cannot read: {os_cause(error)}") from None


@contextmanager
def locked(folders: Iterable[str]) -> Iterator[None]:
    """Wait for other runs of avgfix in these folders. The lock is on the folder itself, and ends with the process."""
    import fcntl

    with ExitStack() as stack:
        for folder in sorted(set(folders)):
            # Some network file systems cannot lock a folder. The check of each file's contents still guards them.
            with suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def sweep(folders: Iterable[str]) -> None:
    """Remove the temporary files of a run that was killed."""
    for folder in set(folders):
        with suppress(OSError):
            for name in filter(_TEMPORARY.fullmatch, os.listdir(folder)):
                os.unlink(os.path.join(folder, name))


def commit(writes: Sequence[Write]) -> None:
    """Make the writes in order. On any failure, Ctrl-C included, undo those that were made."""
    started: list[Write] = []
    new_folders: list[str] = []
    try:
        for write in writes:
            folder = os.path.dirname(write.path)
            if not os.path.isdir(folder):
                new_folders.append(folder)
                os.mkdir(folder)
                _inherit(folder, os.path.dirname(folder), 0o2775)
            old_link = os.readlink(write.path) if os.path.islink(write.path) else None
            started.append(write._replace(link=old_link))
            # A second name for the old file lets a rollback work on a full disk.
            with suppress(FileNotFoundError):
                os.unlink(_temporary(write.path, "old"))
            with suppress(OSError, NotImplementedError):
                os.link(write.path, _temporary(write.path, "old"), follow_symlinks=False)
            _put(write)
    except BaseException as error:
        with uninterrupted():
            stuck = [write.path for write in reversed(started) if not _roll_back(write)]
            _clean_up(started, new_folders)
        if not isinstance(error, OSError):
            raise
        outcome = f"Run `avgfix revert` to put back {', '.join(stuck)}" if stuck else "Nothing was changed"
        kind = ReadOnlyError if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) else FileError
        raise kind(write.path, f"cannot write: {os_cause(error)}. {outcome}") from None
    with uninterrupted():
        _clean_up(started, [])


@contextmanager
def uninterrupted() -> Iterator[None]:
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _clean_up(writes: Iterable[Write], folders: Iterable[str]) -> None:
    for leftover in (_temporary(write.path, kind) for write in writes for kind in ("new", "old")):
        with suppress(OSError):
            os.unlink(leftover)
    for folder in folders:
        with suppress(OSError):
            os.rmdir(folder)


def _temporary(path: str, kind: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".avgfix-{zlib.crc32(os.fsencode(name)):08x}.{kind}")


def _put(write: Write) -> None:
    """Replace the directory entry. Writing through it could change a cache that other environments link to."""
    if write.after is None:
        _require_unchanged(write)
        os.unlink(write.path)
        return
    staged = _temporary(write.path, "new")
    with suppress(FileNotFoundError):
        os.unlink(staged)
    if write.link:
        os.symlink(write.link, staged)
        with suppress(OSError):
            status = os.lstat(write.path)
            os.lchown(staged, status.st_uid, status.st_gid)
    else:
        with open(staged, "xb") as file:
            if write.before is None:
                _inherit(file.fileno(), os.path.dirname(write.path), 0o664)
            else:
                _inherit(file.fileno(), write.path)
            file.write(write.after)
            file.flush()
            os.fsync(file.fileno())
    _require_unchanged(write)
    os.replace(staged, write.path)


def _require_unchanged(write: Write) -> None:
    if read_if_present(write.path) != write.before:
        raise FileError(write.path, TREE_CHANGED)


def _inherit(made: str | int, model: str, modes: int = 0o7777) -> None:
    """Give what avgfix makes the owner and mode of the file that it replaces, or of the folder that it stands in."""
    status = os.stat(model)
    with suppress(OSError):  # only root can give a file away
        os.chown(made, status.st_uid, status.st_gid)
    if stat.S_ISREG(status.st_mode):
        for name in _attribute_names(model):
            with suppress(OSError):
                os.setxattr(made, name, os.getxattr(model, name))
    os.chmod(made, stat.S_IMODE(status.st_mode) & modes)


def _attribute_names(path: str) -> list[str]:
    try:
        return os.listxattr(path)
    except (OSError, AttributeError):  # not every file system or platform has them
        return []


def _roll_back(write: Write) -> bool:
    """Undo a write, whose `link` here is what the entry was before. Return whether that worked."""
    try:
        if read_if_present(write.path) != write.after:
            return True  # it was never made, or someone else has written since
        backup = _temporary(write.path, "old")
        if os.path.lexists(backup):
            os.replace(backup, write.path)
        else:
            _put(Write(write.path, write.after, write.before, write.link))
    except (OSError, FileError):
        return False
    return True
