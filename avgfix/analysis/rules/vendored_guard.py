"""FIX001 for a copy of the guard in a vendor's package. Its files call each other, so `apply` never refreshes one."""

from __future__ import annotations

import ast
import os
import shlex
from collections.abc import Iterator

from avgfix.analysis.findings import Level
from avgfix.analysis.project.imports import package_before
from avgfix.analysis.project.triggers import NOT_PROSE, Trigger, word
from avgfix.analysis.rules.rule import Hit, line_at
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.values import Namespace
from avgfix.analysis.syntax.module import Module
from avgfix.errors import FileError
from avgfix.tree import guard_stamp
from avgfix.tree.guard_stamp import GuardStamp, read_guard_stamp
from avgfix.tree.stamp import current_revision, known_faults, read_stamp

_STAMP = Trigger(b"vg", rb"# avgfix (?:guard|plugin):")
_NAMES_THE_FOLDER = word(guard_stamp.FOLDER, NOT_PROSE, needle=b"vg")
TRIGGERS = (_STAMP, _NAMES_THE_FOLDER)


def copy_of_the_guard_around(scan: Scan, path: str) -> str | None:
    """Return the folder of the copy that a stamped file is a part of, if it is one. avgfix itself is no copy."""
    folder, name = os.path.split(path)
    if read_guard_stamp(scan.project.searchable(path)):
        return os.path.dirname(folder) if os.path.basename(folder) == "runtime" else folder
    has_the_guard = os.path.isfile(os.path.join(folder, "guard.py")) and os.path.isdir(os.path.join(folder, "runtime"))
    is_a_copy = name == "plugin.py" and has_the_guard and not is_avgfix_itself(folder)
    return folder if is_a_copy and scan.project.is_stamped(path) else None


def is_avgfix_itself(folder: str) -> bool:
    return all(os.path.isfile(os.path.join(folder, name)) for name in ("__main__.py", "api.py", "plugin.py"))


def find(scan: Scan) -> Iterator[Hit]:
    copies: dict[str, list[str]] = {}
    for path in scan.paths(_STAMP):
        if path in scan.project.files.targets and (copy := copy_of_the_guard_around(scan, path)):
            copies.setdefault(copy, []).append(path)
    for copy, paths in copies.items():
        try:
            yield from _check(scan, copy, paths)
        except FileError as error:
            scan.project.fail(error)
    for module in scan.modules(_NAMES_THE_FOLDER):
        yield from _missing_copies(scan, module)


def _missing_copies(scan: Scan, module: Module) -> Iterator[Hit]:
    for alias in module.aliases:
        package = package_before(scan.project, module, alias, guard_stamp.FOLDER)
        if not package or _has_the_name(scan, package, alias):
            continue
        copy = scan.display(os.path.join(package, guard_stamp.FOLDER))
        advice = (
            f"run `avgfix vendor {shlex.quote(scan.display(package))}`. If this is an install or a wheel, "
            "make its build take that folder in, with the folders below it"
        )
        yield Hit(
            module, module.parent[alias], f"this imports the copy of the guard in {copy}, which is missing", advice
        )


def _has_the_name(scan: Scan, package: str, alias: ast.alias) -> bool:
    """Tell whether a package has any code under the copy's name. It may also have imported avgfix itself."""
    copy = os.path.join(package, guard_stamp.FOLDER)
    if scan.project.file_at(copy) or guard_stamp.python_files_in(copy):
        return True
    init = scan.resolver.module_of(Namespace(package)) if alias.name == guard_stamp.FOLDER else None
    return bool(init and set(scan.resolver.exports(init, alias.name)) - {alias})


def _check(scan: Scan, copy: str, paths: list[str]) -> Iterator[Hit]:
    project = scan.project
    contents = {name: project.read(os.path.join(copy, name)) for name in guard_stamp.python_files_in(copy)}
    stamps = {name: stamp for name, data in contents.items() if (stamp := read_guard_stamp(data))}
    if any(stamp.format > guard_stamp.FORMAT for stamp in stamps.values()):
        return  # a newer avgfix has made it
    run = f"run `avgfix vendor {shlex.quote(scan.display(os.path.dirname(copy)))}`"
    delete = f"delete {scan.display(copy)}, and {run}"
    is_in_the_way = any(name in contents and name not in stamps for name in ("__init__.py", *guard_stamp.guard_files()))
    if fault := _fault(stamps, contents.get("plugin.py", b"")):
        plugin = os.path.join(copy, "plugin.py")
        advice = f"{delete if is_in_the_way else run}. If the package is not yours, upgrade it"
        yield _hit(scan, plugin if plugin in paths else paths[0], f"this copy of the guard {fault}", advice, "error")
    for name, stamp in stamps.items():
        if not guard_stamp.is_unedited(contents[name], stamp):
            message = "this file of the guard has been edited, so avgfix will not refresh the copy"
            yield _hit(scan, os.path.join(copy, name), message, delete, "warning")


def _fault(stamps: dict[str, GuardStamp], plugin: bytes) -> str | None:
    plugin_stamp = read_stamp(plugin)
    faults = plugin_stamp and known_faults(plugin_stamp.revision)
    danger = f". It can give wrong numbers: {faults}" if faults else ""
    if not stamps:
        return f"was made by hand, so avgfix cannot tell whether it is whole{danger}"
    release = guard_stamp.release_digest({name: stamp.file for name, stamp in stamps.items()})
    if any(stamp.release != release for stamp in stamps.values()):
        return f"lacks a file, or has files of two releases{danger}"
    revision = min(stamp.revision for stamp in stamps.values())
    if revision < guard_stamp.REVISION:
        return f"is revision {revision}, and the current one is {guard_stamp.REVISION}{danger}"
    if plugin_stamp and plugin_stamp.revision < current_revision():
        return f"has a plugin that is revision {plugin_stamp.revision}, and so of another release{danger}"
    return None


def _hit(scan: Scan, path: str, message: str, advice: str, level: Level) -> Hit:
    module = scan.project.load(path)
    stamp = read_guard_stamp(module.source.data) or read_stamp(module.source.data)
    return Hit(module, line_at(module, stamp.offset if stamp else 0), message, advice, level=level)
