"""Finds what this interpreter would import, without importing it. Metadata only labels what is found.

It also runs in other interpreters, from Python 3.9 on, which need not have avgfix.
"""

from __future__ import annotations

import csv
import importlib.metadata
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import unquote, urlparse

ANSWER_MARK = "avgfix's answer: "  # other code may print as the interpreter starts or exits
_KNOWN_FINDERS = re.compile(r"_frozen_importlib|_distutils_hack|_virtualenv|editable")
_SPREADS_ITSELF = re.compile(rb"extend_path\(|declare_namespace\(")  # the older kinds of namespace package
# With `--target`, uv lists a script as bin/NAME. A `.py` file there is found as a module.
_A_COMMAND = re.compile(r"\.\./(?:.*/)?bin/[^/]+|bin/[^/]+(?<!\.py)")
# An editable install can make these importable, although its distribution would not ship them.
_ONLY_IN_A_CHECKOUT = ("tests", "examples", "scripts", "docs", "setup", "build")


class Package(NamedTuple):
    """A package, a module or a script. A namespace that others may share is given as its members."""

    name: str  # dotted. A script has no such name, and goes by its distribution's.
    path: str
    distribution: str = ""
    version: str = ""
    is_script: bool = False


class Distribution:
    """What an installed distribution's metadata says of its files."""

    def __init__(self, metadata: importlib.metadata.Distribution) -> None:
        fields = metadata.metadata  # each read of this parses the file again
        self.name = str(fields["Name"] or "")
        self.version = str(fields["Version"] or "")
        self.site = os.path.abspath(str(metadata.locate_file("")))
        self._in_site = os.path.join(self.site, "")  # `owns` is asked about every package
        self.top_names = (metadata.read_text("top_level.txt") or "").split()
        rows = csv.reader((metadata.read_text("RECORD") or "").splitlines())
        listed = [row[0] for row in rows if row]
        files = [file for file in listed if file.endswith(".py")]
        self._commands = list(filter(_A_COMMAND.fullmatch, listed))
        self.folders = {os.path.dirname(file) or file for file in files}  # a top-level module stands for itself
        origin = json.loads(metadata.read_text("direct_url.json") or "{}")
        is_editable = origin.get("dir_info", {}).get("editable")
        self.source = os.path.realpath(unquote(urlparse(origin["url"]).path)) if is_editable else ""

    def scripts(self) -> list[Package]:
        """List what it has put in bin/. Some of that may be no Python."""
        paths = map(self._path_of, self._commands)
        return [Package(self.name, path, self.name, self.version, is_script=True) for path in paths]

    def _path_of(self, command: str) -> str:
        site = os.path.realpath(self.site)
        moved = os.path.join(site, command.removeprefix("../../"))  # by `pip install --target`, which keeps the row
        if command.startswith("../../bin/") and os.path.exists(moved):
            return moved
        return os.path.normpath(os.path.join(site, command))

    def owns(self, path: str) -> bool:
        if not path.startswith(self._in_site):
            return bool(self.source) and os.path.realpath(path).startswith(os.path.join(self.source, ""))
        relative = path[len(self.site) + 1 :]
        if not self.folders:  # it has no RECORD
            return os.path.splitext(relative)[0] in [*self.top_names, self.name]
        return relative in self.folders or (relative.endswith(".py") and os.path.dirname(relative) in self.folders)


def distributions(search_path: list[str]) -> list[Distribution]:
    found = []
    for metadata in importlib.metadata.distributions(path=search_path):
        with suppress(Exception):  # damaged metadata costs a label, and nothing else
            found.append(Distribution(metadata))
    return found


def owner_of(path: str, candidates: list[Distribution]) -> Distribution | None:
    """An environment may lie inside an editable checkout, and one checkout inside another, so the nearest wins."""
    owners = [item for item in candidates if item.owns(path)]
    return min(owners, key=lambda item: (bool(item.source), -len(item.source)), default=None)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


class Finder:
    """Gathers names from wherever they may be, and asks Python's own finders where each one leads."""

    def __init__(self) -> None:
        self.distributions = distributions(sys.path)
        self._standard = {sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")}
        self._standard |= {os.path.join(folder, "lib-dynload") for folder in self._standard}
        self._hints = self._names_of_editable_installs()

    def find(self, name: str) -> list[Package]:
        """Return a package by its import name, or a distribution's packages."""
        return self.named(name.replace("-", "_")) or self._of_distribution(name) or self.named(name.replace("-", "."))

    def _of_distribution(self, name: str) -> list[Package]:
        for distribution in self.distributions:
            if normalised(distribution.name) == normalised(name):
                return [package for package in self.everything() if self._provides(distribution, package)]
        return []

    def _provides(self, distribution: Distribution, package: Package) -> bool:
        """Tell whether a package is a distribution's own, or is a copy that stands in front of one of those."""
        if distribution.source and package.name.partition(".")[0] in _ONLY_IN_A_CHECKOUT:
            return False
        if package.distribution:  # two wheels may install into one folder
            is_shared = not distribution.source and distribution.owns(package.path)
            return package.distribution == distribution.name or is_shared
        is_beside_it = package.path.startswith(os.path.join(distribution.site, ""))
        return not is_beside_it and self._installs(distribution, package.name)

    def _installs(self, distribution: Distribution, name: str) -> bool:
        """Tell whether Python would import a package of this name from a distribution, if nothing hid it."""
        if not distribution.source:
            return name.replace(".", "/") in distribution.folders
        path = list(map(os.path.realpath, sys.path))
        for root in _import_roots([distribution]):
            has_code = any(entry.endswith(".py") for entry in _list(os.path.join(root, *name.split("."))))
            if has_code and (root in path or name in self._hints):
                return True
        return False

    def siblings(self, found: list[Package]) -> list[Package]:
        """List the other packages, and the scripts, of the distributions that these belong to."""
        siblings = []
        for owner in self.distributions:
            if not any(self._provides(owner, package) for package in found):
                continue
            for package in (package for top in self._top_names_of(owner) for package in self.named(top)):
                is_found = any(f"{other.name}.".startswith(f"{package.name}.") for other in found)
                if self._provides(owner, package) and not is_found:
                    siblings.append(package._replace(distribution=owner.name, version=owner.version))
            siblings += owner.scripts()
        return siblings

    def scripts(self, name: str) -> list[Package]:
        """List the scripts of a distribution or, for the name "", of all."""
        owners = [item for item in self.distributions if normalised(name) in ("", normalised(item.name))]
        return [script for owner in owners for script in owner.scripts()]

    def _top_names_of(self, distribution: Distribution) -> list[str]:
        """List the top-level names that a distribution may provide."""
        tops = set(distribution.top_names)
        for folder in distribution.folders:
            tops.add(os.path.splitext(folder.partition("/")[0])[0])
        for root in _import_roots([distribution]):
            tops.update(_names_in(root))
        if distribution.source:
            tops.update(hint.partition(".")[0] for hint in self._hints)
        return sorted(tops)

    def everything(self) -> list[Package]:
        return list(self._members("", [entry for entry in sys.path if entry not in self._standard], ()))

    def left_out(self, found: list[Package]) -> Iterator[str]:
        for finder in sys.meta_path:
            home = getattr(finder, "__module__", "")
            if not _KNOWN_FINDERS.search(home):
                yield f"what the import hook of {home} provides was left out: avgfix cannot list it"
        for item in self.distributions:
            if item.source and not any(self._provides(item, package) for package in found):
                yield f"the editable install of {item.name} was left out: Python imports nothing from {item.source}"

    def named(self, dotted: str) -> list[Package]:
        top, *inner = dotted.split(".")
        found = list(self._packages(top, None, ())) if top.isidentifier() else []
        inside = [package for package in found if f"{package.name}.".startswith(f"{dotted}.")]
        for package in found:  # the name may lead further into one
            if inner and dotted.startswith(f"{package.name}."):
                location = os.path.join(package.path, *dotted[len(package.name) + 1 :].split("."))
                paths = filter(os.path.exists, (location, f"{location}.py"))
                inside += [package._replace(name=dotted, path=path) for path in paths]
        return inside

    def _members(self, parent: str, folders: list[str], around: tuple[str, ...]) -> Iterator[Package]:
        prefix = f"{parent}." if parent else ""
        sources = [os.path.join(root, *parent.split(".")) for root in _import_roots(self.distributions)]
        names = {name for folder in (*folders, *sources) for name in _names_in(folder)}
        names |= {hint[len(prefix) :].partition(".")[0] for hint in self._hints if hint.startswith(prefix)}
        for name in sorted(names):
            yield from self._packages(prefix + name, folders if parent else None, around)

    def _packages(self, name: str, parents: list[str] | None, around: tuple[str, ...]) -> Iterator[Package]:
        """`around` holds the namespace folders on the way, since a link can lead back to one."""
        origin, locations = _locate(name, parents)
        folders = [folder for folder in locations if os.path.isdir(folder)]
        path = os.path.dirname(origin) if locations and origin else origin
        if os.path.dirname(path) in self._standard or not set(around).isdisjoint(map(os.path.realpath, folders)):
            return
        if locations and origin and _spreads_itself(origin):
            portions = (os.path.join(entry, name.rpartition(".")[2]) for entry in parents or sys.path)
            folders = list(dict.fromkeys([*folders, *filter(os.path.isdir, portions)]))
            locations = folders
            if len(folders) != 1:
                origin = ""  # then it is a namespace like any other
        if origin:
            is_source = os.path.isdir(path) or path.endswith((".py", ".pyc"))
            if is_source and os.path.exists(path):
                yield self._labelled(name, path)
        elif len(locations) == len(folders) == 1 and any(entry.endswith(".py") for entry in _list(folders[0])):
            yield self._labelled(name, folders[0])  # a package that merely lacks an __init__.py
        elif locations:
            with _standing_in(name, locations):
                yield from list(self._members(name, locations, (*around, *map(os.path.realpath, folders))))

    def _labelled(self, name: str, path: str) -> Package:
        path = os.path.abspath(path)
        owner = owner_of(path, self.distributions)
        return Package(name, path, owner.name, owner.version) if owner else Package(name, path)

    def _names_of_editable_installs(self) -> set[str]:
        """Their finders can give a folder any name, so read the tables that setuptools and `editables` keep."""
        hints = set()
        for distribution in self.distributions:
            if distribution.source:
                hints.update([*distribution.top_names, normalised(distribution.name)])
        for finder in sys.meta_path:
            hints.update(getattr(sys.modules.get(getattr(finder, "__module__", "")), "MAPPING", ()))
            hints.update(getattr(finder, "_redirections", ()))
        return {hint for hint in hints if isinstance(hint, str) and hint}


def _locate(name: str, parents: list[str] | None) -> tuple[str, list[str]]:
    """Return a module's file, which a namespace lacks, and a package's folders."""
    spec = None if parents else getattr(sys.modules.get(name), "__spec__", None)
    for finder in sys.meta_path:
        if not spec and getattr(finder, "__module__", "") != "_distutils_hack":  # that one imports when it is asked
            with suppress(ImportError, AttributeError):
                spec = finder.find_spec(name, parents)
    if not spec:
        return "", []
    file = spec.origin if spec.has_location else ""
    return file, list(spec.submodule_search_locations or ())


@contextmanager
def _standing_in(name: str, locations: list[str]) -> Iterator[None]:
    """Python looks a namespace's parent up among the imported modules, so give it an empty one for a while."""
    stand_in = ModuleType(name)
    stand_in.__path__ = locations
    is_ours = sys.modules.setdefault(name, stand_in) is stand_in
    try:
        yield
    finally:
        if is_ours:
            del sys.modules[name]


def _spreads_itself(init: str) -> bool:
    with suppress(OSError), open(init, "rb") as file:
        return bool(_SPREADS_ITSELF.search(file.read(4096)))
    return False


def _import_roots(items: Iterable[Distribution]) -> list[str]:
    return [root for item in items if item.source for root in (item.source, os.path.join(item.source, "src"))]


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder or ".")
    except OSError:
        return []


def _names_in(folder: str) -> Iterator[str]:
    for entry in _list(folder):
        name = re.sub(r"\.pyc?$", "", entry)
        is_environment = os.path.exists(os.path.join(folder, entry, "pyvenv.cfg"))
        if name.isidentifier() and name not in ("__pycache__", "__main__") and not is_environment:
            yield name


def _answer(question: dict[str, Any]) -> dict[str, Any]:
    """Find the packages of some names or, for the name "", all. A folder of patched copies holds the file `mark`."""
    without_copies = [entry for entry in sys.path if not os.path.exists(os.path.join(entry, question["mark"]))]
    has_copies = without_copies != sys.path and not question["skips_copies"]
    if question["skips_copies"]:
        sys.path[:] = without_copies
    sys.path[:0] = question["first"]
    finder = Finder()
    found = {name: finder.find(name) if name else finder.everything() for name in question["names"]}
    siblings = finder.siblings([package for name in question["names"] if name for package in found[name]])
    left_out = list(finder.left_out(found[""])) if "" in found else []
    for name, packages in found.items():
        if not (name and packages):  # a distribution may have nothing but scripts
            packages += finder.scripts(name)
    answer: dict[str, Any] = {
        "found": found,
        "siblings": siblings,
        "has_torch": bool(finder.find("torch")),
        "avgfix": [package.path for package in finder.named("avgfix")],
        "has_safe_path": bool(getattr(sys.flags, "safe_path", False)),
        "search_path": list(sys.path),
        "left_out": left_out,
        "behind_copies": {},
    }
    if has_copies:
        packages = [package for group in (*found.values(), siblings) for package in group]
        answer["behind_copies"] = _behind_copies(finder, packages, without_copies)
    return answer


def _behind_copies(finder: Finder, packages: list[Package], without_copies: list[str]) -> dict[str, str]:
    """Return where Python would find each of these packages that is a patched copy, if that were not there."""
    copies = tuple(os.path.join(os.path.abspath(entry), "") for entry in sys.path if entry not in without_copies)
    sys.path[:] = without_copies
    paths = {}
    for package in packages:
        if package.path.startswith(copies):
            paths.update({hidden.name: hidden.path for hidden in finder.named(package.name)})
    return paths


if __name__ == "__main__":
    with open(1, "w", closefd=False) as output:  # `sys.stdout` may have been replaced
        output.write(f"{ANSWER_MARK}{json.dumps(_answer(json.loads(sys.argv[1])))}\n")
