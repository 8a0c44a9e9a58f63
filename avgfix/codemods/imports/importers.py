"""Which other files take names from a module."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Collection, Iterator

from avgfix.analysis.project.project import stem_of
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.values import External
from avgfix.analysis.syntax.module import Module


def importers_of(resolver: Resolver, module: Module, names: Collection[str]) -> Iterator[Module]:
    """Yield the files that may import one of these names from a module. A name can be `*`."""
    project = resolver.project
    stem = stem_of(module.path)
    source = rf"[\w.]*\b{re.escape(stem)}"
    needle = stem
    if module.path.endswith("__init__.py"):  # `from . import x` reads it too
        source = rf"(?:{source}|\.+)"
        needle = "import"
    star = r"\*" if set(names) == {"*"} else ""
    statement = re.compile(os.fsencode(rf"from\s+{source}\s+import\s*{star}"))
    paths = [path for path in project.holding_anywhere(needle) if statement.search(project.read(path))]
    for reader in project.modules(paths, may_hold_site=False):
        for alias in reader.aliases:
            if alias.name in names and isinstance(reader.parent[alias], ast.ImportFrom):
                origin = resolver.import_source(reader, alias)
                # An import that leads nowhere may still be this module, under a name that only the launcher knows.
                is_namesake = isinstance(origin, External) and origin.name.rpartition(".")[2] == stem
                if is_namesake or resolver.module_of(origin) is module:
                    yield reader
