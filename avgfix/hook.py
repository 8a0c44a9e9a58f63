"""Rewrites the call sites of installed packages in memory, as their modules are imported. It writes nothing."""

from __future__ import annotations

import gc
import linecache
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType

from avgfix.analysis.project.project import stem_of
from avgfix.analysis.syntax.source import split_lines
from avgfix.config import Options, settings_for
from avgfix.errors import AvgfixError, FileError, printable
from avgfix.report.terminal import plural
from avgfix.runs.run import Plan, Run, refuse_torch, require_no_errors, work_of
from avgfix.runs.targets import opened
from avgfix.runtime.children import repeat_in_children
from avgfix.tree.change import Change
from avgfix.tree.discovery import absolute
from avgfix.tree.finder import Finder
from avgfix.tree.layout import is_within
from avgfix.tree.stamp import PLUGIN
from avgfix.tree.transaction import read_if_present

__all__ = ["install"]

_LISTED_FINDINGS = 10


def install(
    *packages: str,
    helper: str | None = None,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    guard: bool = True,
) -> None:
    """Patch these packages, by default verl, from now on. The helpers come from `avgfix.plugin`, or from `helper`.

    The guard covers what the hook misses, so that is only a warning. With `guard=False`, or with a `helper`, there is
    no guard, and a miss raises AvgfixError. So does a wrong argument.
    """
    is_guarded = guard and not helper and _start_the_guard()
    options = Options(helper=helper, select=select, ignore=ignore, exclude=exclude)
    try:
        is_new = _FINDER.add(_roots_of(packages or ("verl",), options), options, is_guarded)
    except Exception as error:
        # verl swallows what a plugin's entry point raises.
        print(f"avgfix: error: the import hook is NOT installed: {printable(str(error))}", file=sys.stderr, flush=True)
        raise
    if is_new:
        repeat_in_children(
            partial(install, *packages, helper=helper, select=select, ignore=ignore, exclude=exclude, guard=guard)
        )


def _start_the_guard() -> bool:
    from avgfix import guard  # it imports torch

    try:
        guard.install()
    except AvgfixError:
        return False  # it has said why, and the hook can do without it
    return True


def _roots_of(packages: Sequence[str], options: Options) -> list[str]:
    """Find the packages, and raise if an argument is wrong."""
    settings_for([], options)
    finder = Finder()
    roots = []
    for name in packages:
        if not (found := finder.find(name)):
            raise AvgfixError(f"{name} is not installed for {sys.executable}")
        roots += [absolute(package.path) for package in found]
    refuse_torch(roots)
    return list(dict.fromkeys(roots))


def _warn(message: str) -> None:
    """Bypass the warning filters. They could hide this, or raise it, and verl would then drop a whole plugin."""
    warnings.showwarning(f"avgfix: {message}", UserWarning, "avgfix.hook", 0)


def _miss(error: Exception, is_guarded: bool) -> None:
    if not is_guarded:
        raise error
    _warn(f"{printable(str(error))}. Until then the guard stands in for the hook")


class _Finder:
    """Asks the other finders for a module, and gives it another loader if it has a site."""

    def __init__(self) -> None:
        self._roots: dict[str, Options] = {}
        self._changes: dict[str, tuple[Change, bool]] = {}  # each with whether the guard is behind it
        self._stems: set[str] = set()

    def add(self, roots: list[str], options: Options, is_guarded: bool) -> bool:
        """Return whether any of the roots is new."""
        earlier = {root: used for root in roots for known, used in self._roots.items() if is_within(root, known)}
        for root, used in earlier.items():
            if used != options:
                _warn(f"{printable(root)} is hooked already, and keeps its earlier options")
        roots = [root for root in roots if root not in earlier]
        if not roots:
            return False
        changes = {}
        try:
            changes = {change.path: change for change in work_of(_plan(roots, options)).changes}
            _require_not_imported(changes)
        except Exception as error:
            _miss(error, is_guarded)
        self._roots.update(dict.fromkeys(roots, options))
        self._changes = {path: (change, is_guarded) for path, change in changes.items()} | self._changes
        self._stems.update(map(stem_of, changes))
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            _print_tracebacks_through_linecache()
        return True

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.rpartition(".")[2] not in self._stems:
            return None
        # Only those behind this one: a finder in front that asks all the others would come back here.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (other.find_spec(name, path, target) for other in later if hasattr(other, "find_spec"))
        spec = next(filter(None, specs), None)
        if not (spec and spec.origin and absolute(spec.origin) in self._changes):
            return spec
        change, is_guarded = self._changes[absolute(spec.origin)]
        if read_if_present(change.path) != change.before:
            _miss(FileError(change.path, "it has changed since the hook was installed. Start again"), is_guarded)
        elif type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin, change.after)
        elif not is_guarded:
            _warn(f"{name} has a site and no guard, so avgfix loads it in the place of {type(spec.loader).__name__}")
            spec.loader = _Loader(name, spec.origin, change.after)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, patched: bytes) -> None:
        super().__init__(name, path)
        self._patched = patched

    def get_source(self, fullname: str) -> str:
        return decode_source(self._patched)

    def get_code(self, fullname: str) -> CodeType:
        """Compile the patched text, without a look at the cached bytecode, which belongs to the file on disk."""
        text = self.get_source(fullname)
        # An entry without a time is never refreshed from the disk.
        linecache.cache[self.path] = (len(text), None, split_lines(text), self.path)
        return self.source_to_code(self._patched, self.path)


def _plan(roots: list[str], options: Options) -> Plan:
    was_collecting = gc.isenabled()
    gc.disable()  # with torch loaded, the collections that parsing sets off would take longer than the parsing
    try:
        with opened(roots) as targets:
            settings = settings_for(roots, options)  # and none from the working folder, which is the job's
            codes = frozenset(code for code in settings.codes if not code.startswith("FIX"))  # those concern files
            settings = replace(settings, codes=codes, helper=settings.helper or PLUGIN, header=None)
            plan = Run(targets, settings, is_source_enough=True).plan()
    finally:
        if was_collecting:
            gc.enable()
    require_no_errors(plan)
    if findings := plan.after.findings:
        head = f"the hook leaves {plural(len(findings), 'site')} for a person; `avgfix check` lists them"
        lines = [f"{item.path}:{item.line}: {item.code} {item.message}" for item in findings[:_LISTED_FINDINGS]]
        _warn("\n  ".join([head, *map(printable, lines)]))
    return plan


def _require_not_imported(changes: dict[str, Change]) -> None:
    file_names = {os.path.basename(path) for path in changes}
    for name, module in list(sys.modules.items()):
        # A lazy module would load itself if it were asked in the usual way.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        file = names.get("__file__")
        if isinstance(file, str) and os.path.basename(file) in file_names and absolute(file) in changes:
            if name in ("__main__", "__mp_main__"):
                raise FileError(file, "it has a site, and is the running script. Run it with `python -m`")
            raise FileError(file, f"it has a site, and was imported as {name} already. Install the hook earlier")


def _print_tracebacks_through_linecache() -> None:
    """Before Python 3.13, the built-in hooks read the lines of a traceback from the disk."""

    def print_threads(arguments: threading.ExceptHookArgs) -> None:
        if arguments.exc_type is not SystemExit:
            print(f"Exception in thread {getattr(arguments.thread, 'name', '')}:", file=sys.stderr)
            traceback.print_exception(arguments.exc_value)

    if sys.version_info < (3, 13):
        if sys.excepthook is sys.__excepthook__:
            sys.excepthook = traceback.print_exception
        if threading.excepthook is threading.__excepthook__:
            threading.excepthook = print_threads


_FINDER = _Finder()
