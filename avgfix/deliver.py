"""The ways of writing that the command line has beside the API's: a patched copy, and suppressions."""

from __future__ import annotations

import os
from collections.abc import Sequence

from avgfix.config import Options
from avgfix.errors import AvgfixError, FileError, os_cause
from avgfix.run import Plan, Run, settings_of
from avgfix.targets import opened
from avgfix.tree import copies, store, wheels
from avgfix.tree.discovery import absolute
from avgfix.tree.layout import is_within
from avgfix.tree.stamp import current_revision


def whole_packages(paths: Sequence[str]) -> list[str]:
    """Return the packages and wheels that a patched copy of some paths consists of."""
    with opened([path for path in paths if not wheels.is_wheel(path)] or ["."]) as targets:
        found: list[str] = []
        for path in paths:
            is_as_given = wheels.is_wheel(path) or not os.path.exists(path)
            found += [path] if is_as_given else map(targets.display, copies.packages_in(absolute(path)))
    return found


def write_copies(plan: Plan, folder: str) -> list[str]:
    """Write a patched copy of each of a plan's packages and wheels, and return their paths."""
    if not folder:
        raise AvgfixError("--to needs a folder")
    changed = {change.path: change.after for change in plan._changes}
    with opened([os.path.join(folder, "")]) as output:
        for path in changed:
            if not any(is_within(path, root) for root in plan._roots):
                raise FileError(path, "the copy would need this file too. Name its package as well")
        for root in filter(lambda root: is_within(os.path.realpath(folder), root), plan._roots):
            raise FileError(folder, f"the copy would overlap its source, {output.display(root)}. Pick another folder")
        try:
            os.makedirs(folder, exist_ok=True)
        except OSError as error:
            raise FileError(folder, f"cannot make this folder: {os_cause(error)}") from None
        written = []
        for given, root in zip(plan._targets.given, plan._roots, strict=True):
            if given in plan._targets.wheels:
                inside = {os.path.relpath(path, root): data for path, data in changed.items() if is_within(path, root)}
                written.append(wheels.write_patched(given, inside, absolute(folder), f"avgfix.{current_revision()}"))
            else:
                written.append(copies.write_copy(root, os.path.dirname(root), changed, absolute(folder)))
        return list(map(output.display, written))


def add_ignores(paths: Sequence[str], options: Options) -> Plan:
    """Suppress each finding that needs a person, all or nothing, and return what was done."""
    with opened(paths) as targets:
        if targets.wheels:
            raise AvgfixError("--add-ignore edits source, so it cannot take a wheel")
        plan = Run(targets, settings_of(targets, options)).plan_ignores()
        store.apply(plan._changes, (), starts_records=False)
    return plan
