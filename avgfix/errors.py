"""The exceptions that avgfix raises on purpose, and the wording of messages."""

from __future__ import annotations

TREE_CHANGED = "it changed or was removed. The tree changed; run it again"


class AvgfixError(Exception):
    """Bad input or a failed write. The message names the file and the cause."""


class FileError(AvgfixError):
    """A fault in one file, which need not stop the work on the others."""

    def __init__(self, path: str, cause: str, line: int | None = None) -> None:
        super().__init__(path, cause, line)
        self.path = path
        self.cause = cause
        self.line = line

    def __str__(self) -> str:
        return located(self.path, self.line, self.cause)


class ReadOnlyError(FileError):
    """A write that the file's owner, mode or file system forbids."""


class GuardError(AvgfixError, RuntimeError):
    """The guard cannot work, or has stopped an AVG. A backend's own refusal is a RuntimeError too."""


def located(path: str, line: int | None, message: str) -> str:
    return f"{path}:{line}: {message}" if line else f"{path}: {message}"


def failed_check(path: str, reason: str) -> FileError:
    return FileError(path, f"the rewrite failed its self-check, because {reason}. Please report this as a bug")


def failed_read(path: str, action: str, error: OSError) -> FileError:
    """Word the failure to read a file or to list a folder that was there a moment ago."""
    if isinstance(error, FileNotFoundError):
        return FileError(path, TREE_CHANGED)
    return FileError(path, f"cannot {action}: {os_cause(error)}")


def os_cause(error: OSError) -> str:
    """Word an OSError without the path that `str` would repeat."""
    return error.strerror or str(error)


def printable(text: str) -> str:
    """Escape what could move the cursor, recolour the terminal, or start a new line of a CI log."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
