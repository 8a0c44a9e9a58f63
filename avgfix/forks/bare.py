"""Works out what a fork's files would be without their fixes, from upstream's versions of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

from avgfix.errors import FileError
from avgfix.forks.fixes import Fixer
from avgfix.forks.git import FILES
from avgfix.forks.helper_imports import apart, can_be_parsed, helpers_mentioned, without_helper_imports
from avgfix.forks.round_trip import RoundTrip
from avgfix.forks.scratch import Scratch
from avgfix.tree.stamp import helper_origins

_Files = dict[str, bytes]  # by their paths in the fork


def bare_files(fixer: Fixer, upstream: str) -> _Files:
    """Return the files at HEAD that upstream has changed, each with as few fixes as the round trip allows."""
    versions = _versions(fixer.scratch, upstream)
    guesses = _Guesses(fixer)
    for version in versions:
        guesses.keep_those_that_hold(dict(_undone(fixer, guesses, version)))
    paths = {path for version in versions for path in version}
    # An import that upstream has written is no fix.
    paths -= {path for version in versions for path, data in version.items() if helper_origins(data)}
    guesses.keep_those_that_hold(dict(_without_imports(guesses, paths)))
    return guesses.bare


class _Guesses:
    def __init__(self, fixer: Fixer) -> None:
        self.bare: _Files = {}
        self._scratch = fixer.scratch
        self._round_trip = RoundTrip(fixer)

    def so_far(self, path: str) -> bytes:
        return self.bare[path] if path in self.bare else self._scratch.read(path)

    def keep_those_that_hold(self, guesses: _Files) -> None:
        """One file's fixes can depend on another file, so those that are left are tried again."""
        guesses = {path: data for path, data in guesses.items() if data != self.so_far(path) and can_be_parsed(data)}
        while guesses and (failing := self._round_trip.failing(self.bare | guesses)):
            if failing.isdisjoint(guesses):  # they spoil an earlier guess
                return
            guesses = {path: data for path, data in guesses.items() if path not in failing}
        self.bare |= guesses


def _versions(scratch: Scratch, upstream: str) -> list[_Files]:
    """Return each merge base's versions of the fixed files that upstream has changed, and last upstream's own."""
    files = scratch.files_of("HEAD")
    versions = []
    upstreams = {}
    for base in scratch("merge-base", "--all", "HEAD", upstream).split():
        renamed = scratch.renames(base, "HEAD")
        version = {}
        for item in scratch.differences(base, upstream, follows_renames=True):
            path = renamed.get(item.old_path, item.old_path)
            if path not in files or not scratch.helper_origins(path):
                continue
            if item.old_mode in FILES:
                version[path] = scratch.as_checked_out(item.old_blob, path)
            if item.new_mode in FILES:
                upstreams[path] = scratch.as_checked_out(item.new_blob, path)
        versions.append(version)
    return [*versions, upstreams]


def _undone(fixer: Fixer, guesses: _Guesses, version: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
    """Undo in each file what `apply` does to another version of it. The fork's settings and other files count."""
    version = {path: data for path, data in version.items() if helpers_mentioned(guesses.so_far(path))}
    with suppress(FileError):
        fixed = fixer.fixed_files(instead=version) if version else {}
        for path in version.keys() & fixed.keys():
            ours, theirs = guesses.so_far(path), fixed[path]
            if _import_in(ours) != _import_in(theirs):  # it would hold back the import of torch that it has replaced
                ours, theirs = without_helper_imports(ours), without_helper_imports(theirs)
            yield path, fixer.scratch.with_the_change(ours, old=theirs, new=version[path])


def _import_in(data: bytes) -> tuple[set[str], set[bytes]]:
    parts = apart(data)
    return parts.origins, parts.names


def _without_imports(guesses: _Guesses, paths: set[str]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        with suppress(FileError):
            yield path, without_helper_imports(guesses.so_far(path))
