"""Finds an installed package, in this environment or another, without importing it."""

from __future__ import annotations

import json
import subprocess
import sys
from typing import NamedTuple

from avgfix.errors import AvgfixError, os_cause

# Runs in the other interpreter, which may be old and need not have avgfix.
_FINDER = r"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]  # the working folder is not an installation
import importlib.metadata, importlib.util, json, os

def locations(dotted):
    top, *rest = dotted.split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None  # imports nothing, as the name has no dot
    if not spec:
        return []
    roots = list(spec.submodule_search_locations or []) or [os.path.splitext(spec.origin or "")[0]]
    paths = [os.path.join(root, *rest) + ending for root in roots for ending in ("", ".py")]
    return [path for path in paths if os.path.isabs(path) and os.path.exists(path)]

def distribution_locations(name):
    try:
        distribution = importlib.metadata.distribution(name)
    except (importlib.metadata.PackageNotFoundError, ValueError):
        return []
    files = [file.parts for file in distribution.files or [] if file.suffix == ".py" and file.parts[0] != ".."]
    packages = {parts[:-1] for parts in files if parts[-1] == "__init__.py"}
    tops = {next((parts[:n] for n in range(1, len(parts)) if parts[:n] in packages), parts) for parts in files}
    found = [str(distribution.locate_file(os.path.join(*top))) for top in tops if not top[0].startswith("_")]
    names = (distribution.read_text("top_level.txt") or "").split()
    return found or [path for top in names for path in locations(top)]

name = sys.argv[1]
found = locations(name.replace("-", "_")) or distribution_locations(name) or locations(name.replace("-", "."))
print("\n" + json.dumps([sorted(found), sys.path]))
"""


class Installed(NamedTuple):
    paths: list[str]
    search_path: list[str]  # the environment's sys.path


def find_installed(name: str, python: str | None = None) -> Installed:
    python = python or sys.executable
    command = [python, "-B", "-c", _FINDER, name]
    try:
        result = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=120, check=False)
    except OSError as error:
        raise AvgfixError(f"{python}: cannot run: {os_cause(error)}") from None
    except subprocess.TimeoutExpired:
        raise AvgfixError(f"{python}: no answer within 120 seconds") from None
    try:
        found = Installed(*json.loads(result.stdout.splitlines()[-1]))
    except (ValueError, IndexError, TypeError):
        said = (result.stderr.decode(errors="replace").strip().splitlines() or ["it gave no answer"])[-1]
        raise AvgfixError(f"{python}: this does not work as Python 3.8 or newer: {said}") from None
    if not found.paths:
        raise AvgfixError(f"{name} is not installed for {python}. Name the environment's interpreter with --python")
    return found
