"""Where Python caches bytecode."""

from __future__ import annotations

import os


def cache_folders(folder: str) -> list[str]:
    """List the places for a folder's bytecode. A job may run with or without the prefix that is set now."""
    caches = [f"{folder}{os.sep}__pycache__"]
    if prefix := os.environ.get("PYTHONPYCACHEPREFIX"):
        caches.append(os.path.realpath(prefix).rstrip(os.sep) + folder)
    return caches
