"""Makes sure that the module which the helpers come from has them: a copy of the plugin, or a vendor's own."""

from __future__ import annotations

import ast
import os
import pkgutil
import re
import sys
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from avgfix.analysis.project.project import Project
from avgfix.analysis.rules.fix001 import can_be_refreshed, lacking
from avgfix.analysis.rules.scan import references_for
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.values import External
from avgfix.analysis.syntax.module import Module
from avgfix.config import suggestion
from avgfix.errors import AvgfixError, FileError
from avgfix.tree.helper_imports import helper_imports
from avgfix.tree.stamp import PLUGIN, as_comments, is_a_copy, plugin_source, read_stamp, renewed_header

Needs = Mapping[str, Iterable[str]]  # the helpers that patched code calls, and the keywords that it gives each

_LICENCE = re.compile(rb"(?im)^#.*\b(?:copyright|licen[cs]e)")


def fresh_copy(project: Project, path: str, needed: Needs, header: str | None) -> bytes | None:
    """Return what to write to a copy of the plugin, or None to leave it as it is."""
    if not os.path.lexists(path):
        return as_comments(header) + plugin_source()
    module = project.load(path)
    data = module.source.data
    stamp = read_stamp(data)
    if not stamp:
        cause = "this is not a copy of avgfix's plugin, and is in the way of one. Move it, or use --helper"
        raise FileError(path, cause)
    old_header = data[: stamp.offset]
    code = data[stamp.offset :]
    if can_be_refreshed(module):
        code = plugin_source()
    else:
        _require(references_for(project).resolver, module, needed, "Delete this edited copy and run avgfix again")
    fresh = renewed_header(old_header, header) + code
    return fresh if fresh != data else None


def starts_with_a_licence(data: bytes) -> bool:
    return bool(_LICENCE.search(data[:500]))


class OtherHelper(NamedTuple):
    helpers: set[str]  # those that the targets import from it
    is_at_hand: bool


def other_helpers(project: Project) -> dict[str, OtherHelper]:
    """Return the modules that the targets import helpers from, apart from this run's."""
    found: dict[str, OtherHelper] = {}
    for path in sorted(project.files.targets):
        if project.is_stamped(path) or project.is_own_helper(path):
            continue
        folder = os.path.dirname(path)
        named = helper_imports(project.searchable(path)) or {}
        imports = {module: helpers for module, helpers in named.items() if helpers}
        copies = set(filter(is_a_copy, imports))
        if project.helper:
            expected = {project.helper}
        elif copies or not project.layout.packages_around(folder):  # a script may import either
            expected = {*copies, PLUGIN}
        else:
            expected = set()
        for module in imports.keys() - expected:
            is_at_hand = module == PLUGIN or (not module.startswith(".") and bool(project.locate(folder, module)))
            found.setdefault(module, OtherHelper(set(), is_at_hand)).helpers.update(imports[module])
    return found


def check_vendor(project: Project, importer: str, needed: Needs, search_path: Iterable[str]) -> None:
    """Fail if the `--helper` module's package can be found, and lacks the module or a helper."""
    assert project.helper
    top, *inner = project.helper.split(".")
    places = [os.path.abspath(os.path.join(folder, top)) for folder in (*search_path, *sys.path, "")]
    places = [place for place in (project.locate(os.path.dirname(importer), top), *places) if place]
    for depth, name in enumerate(inner, 1):
        packages = [place for place in places if project.exists(place)]
        modules = {found.name for found in pkgutil.iter_modules(packages)}  # compiled ones too
        places = [os.path.join(package, name) for package in packages]
        is_found = modules or any(map(project.file_at, packages))
        if is_found and name not in modules and not any(map(os.path.isdir, places)):
            parent = ".".join([top, *inner[: depth - 1]])
            hint = suggestion(project.helper, sorted(f"{parent}.{module}" for module in modules)) if modules else ""
            raise AvgfixError(
                f"the helper {project.helper} does not exist: {packages[0]} has no {name}. {hint}".strip()
            )
    if path := next(filter(None, map(project.file_at, places)), None):
        advice = "Define it there, or import it from avgfix.plugin"
        _require(references_for(project).resolver, project.load(path), needed, advice)


def _require(resolver: Resolver, module: Module, needed: Needs, advice: str) -> None:
    star_sources = [resolver.import_source(module, star) for star in module.bindings.get("*", ())]
    unread_stars = any(isinstance(source, External) and source.name != PLUGIN for source in star_sources)
    is_dynamic = any(isinstance(node, ast.FunctionDef) for node in module.bindings_in(module.tree, "__getattr__"))
    if (missing := list(lacking(resolver, module, needed))) and not (unread_stars or is_dynamic):
        raise FileError(module.path, f"the patched code needs {', '.join(missing)}, which this lacks. {advice}")
