"""Rewrites the call sites of installed packages in memory, as their modules are imported. It writes nothing."""

from __future__ import annotations

import gc
import linecache
import multiprocessing
import os
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import Any

from avgfix.analysis.project.project import stem_of
from avgfix.analysis.project.stamp import PLUGIN
from avgfix.analysis.syntax.source import split_lines
from avgfix.config import Options
from avgfix.errors import AvgfixError, FileError
from avgfix.report.terminal import plural, printable
from avgfix.run import Plan, Run
from avgfix.targets import opened
from avgfix.tree import finder
from avgfix.tree.change import Change
from avgfix.tree.discovery import absolute
from avgfix.tree.layout import is_within

__all__ = ["install"]

_LISTED_FINDINGS = 10


def install(
    *packages: str,
    helper: str | None = None,
    select: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
) -> None:
    """Patch these packages, by default verl, from now on. The helpers come from `avgfix.plugin`, or from `helper`.

    Raises AvgfixError, and says so on standard error, if that is too late or cannot be done.
    """
    options = Options(helper=helper, select=select, ignore=ignore, exclude=exclude)
    try:
        _FINDER.add(packages or ("verl",), options)
    except Exception as error:
        # verl swallows what a plugin's entry point raises.
        print(f"avgfix: error: the import hook is NOT installed: {printable(str(error))}", file=sys.stderr, flush=True)
        raise


class _Finder:
    """Asks the other finders for a module, and gives it another loader if it has a site."""

    def __init__(self) -> None:
        self._roots: dict[str, Options] = {}
        self._changes: dict[str, Change] = {}
        self._stems: set[str] = set()

    def add(self, packages: Sequence[str], options: Options) -> None:
        roots = []
        for root in _roots_of(packages):
            earlier = next((used for known, used in self._roots.items() if is_within(root, known)), None)
            if earlier is None:
                roots.append(root)
            elif earlier != options:
                warnings.warn(f"avgfix: {root} is hooked already, and keeps its earlier options", stacklevel=3)
        if not roots:
            return
        plan = _plan(roots, options)
        changes = {change.path: change for change in plan._changes if change.path not in self._changes}
        _require_not_imported(changes)
        self._roots.update(dict.fromkeys(roots, options))
        self._changes.update(changes)
        self._stems.update(map(stem_of, changes))
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
            _print_tracebacks_through_linecache()
        # A process that is spawned gets this table, and unpickles it before its target.
        inherited = vars(multiprocessing.current_process())["_config"]
        inherited["avgfix"] = [*inherited.get("avgfix", ()), _Reinstall(packages, options)]
        _warn_of_what_is_left(plan)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.rpartition(".")[2] not in self._stems:
            return None
        # Only those behind this one: a finder in front that asks all the others would come back here.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (other.find_spec(name, path, target) for other in later if hasattr(other, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and (change := self._changes.get(absolute(spec.origin))):
            spec.loader = _Loader(name, spec.origin, change)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, change: Change) -> None:
        super().__init__(name, path)
        self._change = change

    def get_source(self, fullname: str) -> str:
        return decode_source(self._change.after)

    def get_code(self, fullname: str) -> CodeType:
        """Compile the patched text, without a look at the cached bytecode, which belongs to the file on disk."""
        if self.get_data(self.path) != self._change.before:
            # Not an ImportError, which many callers take for an absent option.
            raise FileError(self.path, "it has changed since avgfix's hook was installed. Start the process again")
        text = self.get_source(fullname)
        # An entry without a time is never refreshed from the disk.
        linecache.cache[self.path] = (len(text), None, split_lines(text), self.path)
        return self.source_to_code(self._change.after, self.path)


class _Reinstall:
    """Installs the hook in the process that unpickles it."""

    def __init__(self, packages: Sequence[str], options: Options) -> None:
        self.packages, self.options = packages, options

    def __reduce__(self) -> Any:
        return _reinstall, (self.packages, self.options)


def _reinstall(packages: Sequence[str], options: Options) -> _Reinstall:
    install(*packages, helper=options.helper, select=options.select, ignore=options.ignore, exclude=options.exclude)
    return _Reinstall(packages, options)


def _roots_of(packages: Sequence[str]) -> list[str]:
    roots: list[str] = []
    for name in packages:
        if not (found := finder.find(name)):
            raise AvgfixError(f"{name} is not installed for {sys.executable}")
        roots += map(absolute, found)
    return list(dict.fromkeys(roots))


def _plan(roots: list[str], options: Options) -> Plan:
    was_collecting = gc.isenabled()
    gc.disable()  # with torch loaded, the collections that parsing sets off would take longer than the parsing
    try:
        with opened(roots) as targets:
            run = Run(targets, options)
            codes = frozenset(code for code in run.settings.codes if not code.startswith("FIX"))  # those concern files
            run.settings = replace(run.settings, codes=codes, helper=run.settings.helper or PLUGIN, header=None)
            plan = run.plan(can_patch=False)
    finally:
        if was_collecting:
            gc.enable()
    for problem in plan.after.errors:
        raise FileError(problem.path, problem.message, problem.line)
    return plan


def _require_not_imported(changes: dict[str, Change]) -> None:
    file_names = {os.path.basename(path) for path in changes}
    for name, module in list(sys.modules.items()):
        # A lazy module would load itself if it were asked in the usual way.
        names = object.__getattribute__(module, "__dict__") if issubclass(type(module), ModuleType) else {}
        file = names.get("__file__")
        if isinstance(file, str) and os.path.basename(file) in file_names and absolute(file) in changes:
            if name in ("__main__", "__mp_main__"):
                raise FileError(
                    file, "it has a site, and is the running script. Run it with `python -m`, or use `avgfix apply`"
                )
            raise FileError(file, f"it has a site, and was imported as {name} already. Install the hook earlier")


def _warn_of_what_is_left(plan: Plan) -> None:
    if findings := plan.after.findings:
        lines = [
            printable(f"{item.path}:{item.line}: {item.code} {item.message}") for item in findings[:_LISTED_FINDINGS]
        ]
        head = f"avgfix: the hook leaves {plural(len(findings), 'site')} for a person; `avgfix check` lists them"
        warnings.warn("\n  ".join([head, *lines]), stacklevel=4)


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
