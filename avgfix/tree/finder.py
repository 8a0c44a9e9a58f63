"""Finds installed packages without importing them. Also runs in other interpreters, which need not have avgfix."""

from __future__ import annotations

import csv
import importlib.metadata
import importlib.util
import json
import os
import sys
from typing import Any


def find(name: str) -> list[str]:
    """Return the paths of a package, by its import name or its distribution's."""
    found = _locations(name.replace("-", "_"))
    if not found and name:
        distributions = importlib.metadata.distributions(name=name)
        found = next((list(_packages(distribution).values()) for distribution in distributions), [])
    return sorted(found or _locations(name.replace("-", ".")))


def environment() -> list[dict[str, Any]]:
    """List each distribution's name, version, and paths by import name."""
    found: dict[str, dict[str, Any]] = {}
    for distribution in importlib.metadata.distributions():
        if name := (metadata := distribution.metadata)["Name"]:
            found.setdefault(
                name.lower(), {"name": name, "version": metadata["Version"], "packages": _packages(distribution)}
            )
    return [found[name] for name in sorted(found)]


def _locations(dotted: str) -> list[str]:
    top, *rest = dotted.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None  # imports nothing, as the name has no dot
    if not spec:
        return []
    roots = list(spec.submodule_search_locations or []) or [os.path.splitext(spec.origin or "")[0]]
    paths = [os.path.join(root, *rest) + ending for root in roots for ending in ("", ".py")]
    return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]


def _packages(distribution: importlib.metadata.Distribution) -> dict[str, str]:
    listed = [row[0] for row in csv.reader((distribution.read_text("RECORD") or "").splitlines()) if row]
    files = [
        tuple(name.split("/"))
        for name in listed
        if name.endswith(".py") and not name.startswith(("..", "__editable__"))
    ]
    packages = {parts[:-1] for parts in files if parts[-1] == "__init__.py"}
    tops = {next((parts[:size] for size in range(1, len(parts)) if parts[:size] in packages), parts) for parts in files}
    found = {
        os.path.splitext("/".join(top))[0].replace("/", "."): str(distribution.locate_file("/".join(top)))
        for top in tops
    }
    if found:
        return {name: path for name, path in found.items() if os.path.exists(path)}
    # An editable or an old install lists no source. It has the names, or a .pth file with their folder.
    names = (distribution.read_text("top_level.txt") or "").split()
    for name in [name for name in listed if name.endswith(".pth")] * (not names):
        with open(str(distribution.locate_file(name)), errors="replace") as file:
            for folder in filter(os.path.isdir, file.read().splitlines()):
                names += [top for top in os.listdir(folder) if os.path.isfile(os.path.join(folder, top, "__init__.py"))]
    names = [name for name in names if name not in ("tests", "examples", "scripts")]  # a checkout's, not installed
    return {name: path for name in names for path in _locations(name)}


if __name__ == "__main__":
    print("\n" + json.dumps([environment() if len(sys.argv) < 2 else find(sys.argv[1]), sys.path]))
