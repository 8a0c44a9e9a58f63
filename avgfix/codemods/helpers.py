"""Makes sure that the module which the helpers come from has them: a copy of the plugin, or a vendor's own."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable

from avgfix.analysis.module import Module
from avgfix.analysis.project import Project
from avgfix.analysis.resolver import Resolver
from avgfix.analysis.stamp import current_revision, fingerprint, plugin_source, read_stamp
from avgfix.analysis.values import External
from avgfix.errors import FileError


def fresh_copy(project: Project, path: str, needed: Iterable[str], header: str | None) -> bytes | None:
    """Return what to write to a copy of the plugin, or None to leave it as it is."""
    if not os.path.lexists(path):
        return _comment(header) + plugin_source()
    module = project.load(path)
    stamp = read_stamp(module.source.data)
    if not stamp:
        raise FileError(
            path, "this is not a copy of avgfix's plugin, and is in the way of one. Move it, or use --helper"
        )
    if stamp.revision < current_revision() and fingerprint(module.tree) == stamp.fingerprint:
        return (_comment(header) or module.source.data[: stamp.offset]) + plugin_source()
    _require(Resolver(project), module, needed, "Delete this edited copy and run avgfix again")
    return None


def _comment(header: str | None) -> bytes:
    lines = (header or "").strip("\r\n").splitlines()
    return "".join(f"{line if line.startswith('#') else f'# {line}'}".rstrip() + "\n" for line in lines).encode()


def check_vendor(project: Project, importer: str, needed: Iterable[str], search_path: Iterable[str]) -> None:
    """Fail if the source of the `--helper` module can be found, and lacks a helper."""
    assert project.helper
    places = [os.path.join(folder, *project.helper.split(".")) for folder in (*search_path, *sys.path, "")]
    in_tree = project.locate(os.path.dirname(importer), project.helper)
    path = next(filter(None, map(project.file_at, [in_tree, *places] if in_tree else places)), None)
    if path:
        advice = "Define it there, or import it from avgfix.plugin"
        _require(Resolver(project), project.load(os.path.abspath(path)), needed, advice)


def _require(resolver: Resolver, module: Module, needed: Iterable[str], advice: str) -> None:
    unread_stars = any(
        isinstance(source := resolver.import_source(module, star), External) and source.name != "avgfix.plugin"
        for star in module.bindings.get("*", ())
    )
    is_dynamic = any(isinstance(node, ast.FunctionDef) for node in module.bindings_in(module.tree, "__getattr__"))
    missing = sorted(name for name in needed if not resolver.exports(module, name))
    if missing and not (unread_stars or is_dynamic):
        raise FileError(module.path, f"the patched code needs `{'`, `'.join(missing)}`, which this lacks. {advice}")
