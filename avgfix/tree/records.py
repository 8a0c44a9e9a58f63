"""The RECORD files of installed distributions, edited line by line so that the other lines keep their bytes."""

from __future__ import annotations

import glob
import os
from itertools import chain, islice

from avgfix.tree.layout import SITE_FOLDERS, is_within, upwards
from avgfix.tree.transaction import Write, read_if_present
from avgfix.tree.wheels import record_row

_MAX_NAMESPACE_DEPTH = 8


class Record:
    """One RECORD file, with changes that are not yet written."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._site = os.path.dirname(os.path.dirname(path))
        self._stored = read_if_present(path) or b""
        self._lines = [os.fsdecode(line) for line in self._stored.splitlines(keepends=True)]

    def _index(self, file: str) -> int | None:
        name = os.path.relpath(file, self._site)
        starts = (f"{name},", '"{}",'.format(name.replace('"', '""')))
        return next((index for index, line in enumerate(self._lines) if line.startswith(starts)), None)

    def row(self, file: str) -> str | None:
        index = self._index(file)
        return None if index is None else self._lines[index].rstrip("\r\n")

    def set_row(self, file: str, row: str | None) -> None:
        """Replace or add a file's row, or with None remove it."""
        index = self._index(file)
        if index is None:
            if row is not None:
                self._add(row)
        elif row is None:
            del self._lines[index]
        else:
            old = self._lines[index]
            self._lines[index] = row + old.removeprefix(old.rstrip("\r\n"))

    def _add(self, row: str) -> None:
        line = row + ("\r\n" if self._lines[0].endswith("\r\n") else "\n")
        if self._lines[-1].endswith("\n"):
            self._lines.append(line)
        else:  # the last line must stay the last
            self._lines.insert(-1, line)

    def drop_rows(self, prefix: str) -> None:
        start = os.path.relpath(prefix, self._site)
        self._lines = [line for line in self._lines if not line.removeprefix('"').startswith(start)]

    def set_contents(self, file: str, data: bytes | None) -> None:
        self.set_row(file, None if data is None else record_row(os.path.relpath(file, self._site), data))

    def restore(self, file: str, row: str | None, original: bytes | None) -> None:
        """Give a file the row that it had. For a script in bin/, an undo record may not have noted that."""
        if row is None and not is_within(file, self._site):
            self.set_contents(file, original)
        else:
            self.set_row(file, row)

    def writes(self) -> list[Write]:
        data = os.fsencode("".join(self._lines))
        return [Write(self.path, self._stored, data)] if data != self._stored else []


class Records:
    """Finds the RECORD that lists a file."""

    def __init__(self) -> None:
        self._by_site: dict[str, list[Record]] = {}

    def site_of(self, home: str) -> str | None:
        """Return the folder of installed distributions that holds a package."""
        return next((folder for folder in islice(upwards(home), _MAX_NAMESPACE_DEPTH) if _installed_in(folder)), None)

    def sites_of(self, home: str) -> list[str]:
        """Return the folders of installed distributions whose RECORDs may list the files of a package, or of bin/."""
        site = self.site_of(home)
        return [site] if site else _sites_beside(home)

    def owner(self, home: str, file: str) -> Record | None:
        """Return the RECORD that lists a file or, for a file that avgfix adds, the package around it."""
        records = []
        for site in {*self.sites_of(home), *_sites_beside(os.path.dirname(file))}:
            if site not in self._by_site:
                self._by_site[site] = [Record(path) for path in _installed_in(site)]
            records += self._by_site[site]
        for listed in (file, os.path.join(home, "__init__.py")):
            for record in records:
                if record.row(listed):
                    return record
        return None

    def writes(self) -> list[Write]:
        records = chain.from_iterable(self._by_site.values())
        return [write for record in records for write in record.writes()]


def _sites_beside(folder: str) -> list[str]:
    """For an environment's bin/, list where its distributions are."""
    prefix, name = os.path.split(folder)
    if name != "bin":
        return []
    patterns = (os.path.join(glob.escape(prefix), "lib*", "*", site) for site in SITE_FOLDERS)
    return sorted({os.path.realpath(site) for pattern in patterns for site in glob.glob(pattern)})


def _installed_in(folder: str) -> list[str]:
    """List the RECORDs in a folder. That of a wheel which was only unpacked does not count."""
    try:
        infos = [os.path.join(folder, name) for name in sorted(os.listdir(folder)) if name.endswith(".dist-info")]
    except OSError:
        return []
    is_site = os.path.basename(folder) in SITE_FOLDERS
    infos = [info for info in infos if is_site or os.path.exists(os.path.join(info, "INSTALLER"))]
    return list(filter(os.path.isfile, (os.path.join(info, "RECORD") for info in infos)))
