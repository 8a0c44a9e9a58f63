"""Where an import would lead, although there may be nothing there."""

from __future__ import annotations

import ast
import os

from avgfix.analysis.project.project import Project
from avgfix.analysis.syntax.module import Module


def dotted_parts(module: Module, alias: ast.alias) -> list[str]:
    source = getattr(module.parent[alias], "module", None) or ""
    return [part for part in f"{source}.{alias.name}".split(".") if part]


def package_before(project: Project, module: Module, alias: ast.alias, name: str) -> str | None:
    """Return the tree's folder in which an import seeks a name, if that name is a part of the import."""
    parts = dotted_parts(module, alias)
    if name not in parts:
        return None
    package = parts[: parts.index(name)]
    folder = None
    if level := getattr(module.parent[alias], "level", 0):
        folder = os.path.normpath(os.path.join(module.path, *[os.pardir] * level, *package))
    elif package:
        folder = project.locate(os.path.dirname(module.path), ".".join(package))
    return folder if folder and os.path.isdir(folder) else None
