"""Patched copies: which packages a target stands for, and under what names Python must find them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from avgfix.analysis.project.project import Project
from avgfix.codemods.homes.package_names import PackageNames
from avgfix.errors import AvgfixError, FileError, os_cause
from avgfix.runs.run import Work
from avgfix.runs.targets import opened
from avgfix.tree import copies, finder, wheels
from avgfix.tree.discovery import SKIPPED_FOLDERS, absolute, discover, is_environment
from avgfix.tree.installed import Installed, ask
from avgfix.tree.layout import SHARED_FOLDERS, SITE_FOLDERS, Layout, is_project_root, is_within, upwards
from avgfix.tree.ledger import Install
from avgfix.tree.stamp import current_revision

# The folders of a checkout that hold no package for a copy.
_NOT_COPIED = {*SHARED_FOLDERS, *SKIPPED_FOLDERS, "docs", "build"}


def whole_packages(paths: Sequence[str], installed: Installed | None) -> dict[str, str]:
    """Return the packages and wheels that a patched copy consists of, each with its import name if it has one."""
    with opened([path for path in paths if not wheels.is_wheel(path)] or ["."]) as targets:
        found: dict[str, str] = {}
        names = {package.path: package.name for package in installed.packages} if installed else {}
        for path in paths:
            if wheels.is_wheel(path) or not os.path.exists(path):
                found[path] = ""
                continue
            whole = absolute(path)
            layout = Layout()
            is_inner = layout.packages_around(os.path.dirname(whole)) and os.path.basename(whole) != "verl"
            if not os.path.isdir(whole) or is_inner:
                raise FileError(whole, "a copy needs a whole package or a wheel, and this is only a part of one")
            packages = [(whole, names[path])] if path in names else _packages_in(whole, layout)
            found.update((targets.display(package), name) for package, name in packages)
    return found


def _packages_in(target: str, layout: Layout) -> list[tuple[str, str]]:
    in_a_site = any(os.path.basename(outer) in SITE_FOLDERS for outer in upwards(os.path.dirname(target)))
    shipped = []
    if not (layout.is_package(target) or in_a_site):
        shipped = list(_shipped(target, target, layout))
    has_modules = any(name.endswith(".py") for name in os.listdir(target))
    has_packages = any(os.path.dirname(package) == target and layout.is_package(package) for package, _ in shipped)
    if shipped and (is_project_root(target) or has_packages or not has_modules):
        return [(package, _import_name(package, root, layout)) for package, root in shipped]
    return [(target, _import_name(target, None, layout))]


def _shipped(folder: str, root: str, layout: Layout) -> Iterator[tuple[str, str]]:
    """Yield the packages of a checkout, those in namespaces too, each with the folder that it is imported from."""
    for name in sorted(os.listdir(folder)):
        child = os.path.join(folder, name)
        if name in _NOT_COPIED or name.startswith(".") or not os.path.isdir(child) or os.path.islink(child):
            continue
        entries = os.listdir(child)
        if is_environment(entries):
            continue
        if not layout.is_package(child) and (name == "src" or is_project_root(child) or not name.isidentifier()):
            yield from _shipped(child, child, layout)
        elif any(entry.endswith(".py") for entry in entries):
            yield child, root
        else:
            yield from _shipped(child, root, layout)


def _import_name(package: str, root: str | None, layout: Layout) -> str:
    """Go by the package's own imports, and else by where it stands."""
    tops = PackageNames(Project(discover([package], (), layout), layout, None)).tops(package)
    if sure := [top for top in tops if top.is_sure]:
        return sure[0].dotted(package)
    parent = os.path.dirname(package)
    root = root or next((outer for outer in upwards(parent) if os.path.basename(outer) in SITE_FOLDERS), None)
    is_import_root = os.path.basename(parent) == "src" or is_project_root(parent)
    if not (root or is_import_root) and is_project_root(os.path.dirname(parent)):  # its parent may be a namespace
        raise FileError(
            package,
            "avgfix cannot tell how this is imported. Give the folder that it is imported from, or use --installed",
        )
    name = os.path.relpath(package, root or parent).replace(os.sep, ".")
    if not all(map(str.isidentifier, name.split("."))):
        raise FileError(package, "this holds no package that Python could import from a copy")
    return name


def write_copies(work: Work, names: Sequence[str], folder: str) -> list[str]:
    """Write a patched copy of each of a plan's targets, which have these import names. Return the copies' paths."""
    if not folder:
        raise AvgfixError("--to needs a folder")
    changed = {change.path: change.after for change in work.changes}
    targets = work.targets
    installed = targets.installed
    roots = work.roots
    with opened([os.path.join(folder, "")]) as output:
        for path in changed:
            if not any(is_within(path, root) for root in roots):
                raise FileError(path, "the copy would need this file too. Name its package as well")
        for root in roots:
            if is_within(os.path.realpath(folder), root):
                cause = f"the copy would overlap its source, {output.display(root)}. Pick another folder"
                raise FileError(folder, cause)
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise FileError(folder, f"cannot make this folder: {os_cause(error)}") from None
        written = []
        for given, root, name in zip(targets.given, roots, names, strict=True):
            inside = {os.path.relpath(path, root): data for path, data in changed.items() if is_within(path, root)}
            if given in targets.wheels:
                written.append(wheels.write_patched(given, inside, absolute(folder), f"avgfix.{current_revision()}"))
            else:
                origin = _origin(os.path.abspath(given), installed)
                place = name.replace(".", os.sep)
                is_installed = bool(installed or origin)
                copy = copies.write_copy(root, place, changed, absolute(folder), origin, is_installed=is_installed)
                written.append(copy)
        if installed:
            _require_imported_from(absolute(folder), names, installed.python)
        return list(map(output.display, written))


def _origin(package: str, installed: Installed | None) -> Install | None:
    sites = [outer for outer in upwards(package) if os.path.basename(outer) in SITE_FOLDERS]
    owner = finder.owner_of(package, finder.distributions(installed.search_path if installed else sites))
    return Install(owner.name, owner.version, owner.site) if owner else None


def _require_imported_from(folder: str, names: Sequence[str], python: str) -> None:
    for package in ask(python, names, first=[folder]).packages:
        is_copied = os.path.exists(os.path.join(folder, *package.name.split(".")))
        if is_copied and not is_within(package.path, folder):
            cause = f"with this on PYTHONPATH, Python still takes {package.name} from {package.path}"
            raise FileError(folder, f"{cause}. Patch it in place, or use the import hook")
