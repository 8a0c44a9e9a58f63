import ast
import os
from collections.abc import Iterable, Iterator, Mapping

from avgfix.analysis.findings import Action, Fix, Level
from avgfix.analysis.project.imports import dotted_parts, package_before
from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.rules import merged, vendored_guard
from avgfix.analysis.rules.rule import Hit, Rule, line_at
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name
from avgfix.analysis.torch_api import triggers
from avgfix.analysis.torch_api.names import is_helper
from avgfix.errors import FileError
from avgfix.tree.layout import is_within
from avgfix.tree.stamp import COPY, current_revision, fingerprint, helper_names, known_faults, plugin_source, read_stamp

_NAMES_A_COPY = (Trigger(b"vg", rb"_avgfix\b"), Trigger(b"vg", rb"# avgfix plugin:"))
_IMPORTS_AVGFIX = Trigger(b"vg", rb"(?:from|import)[ \t]+avgfix\b")
_RUNS_IN_A_JOB = ("plugin", "guard", "hook", "autoload")  # the modules of avgfix that average
_KEEP_EDITS = "delete it and run `avgfix apply`, or move the edits to a module of your own and use `--helper`"


def find(scan: Scan) -> Iterator[Hit]:
    for module in scan.modules(*_NAMES_A_COPY):
        for alias in module.aliases:
            statement = module.parent[alias]
            copy = _imported_copy(scan.project, module, alias)
            if copy and not scan.project.file_at(copy.removesuffix(".py")):
                message = f"this imports the plugin's copy {scan.display(copy)}, which is missing"
                yield Hit(module, statement, message, "restore it", (Fix(Action.COPY, copy),))
            elif copy and not (scan.project.is_stamped(copy) or scan.project.is_own_helper(copy)):
                message = f"this imports {scan.display(copy)}, which lacks the plugin's stamp"
                yield Hit(module, statement, message, _KEEP_EDITS, level="warning")
            elif copy:
                yield from _unserved(scan, module, alias, copy)
                yield from _old_copy_beyond_the_targets(scan, module, statement, copy)
    for path in scan.paths(*_NAMES_A_COPY):
        try:
            if scan.project.is_stamped(path) and not vendored_guard.copy_of_the_guard_around(scan, path):
                yield from _check_copy(scan.project.load(path))
        except FileError as error:
            scan.project.fail(error)
    for path in scan.paths(_IMPORTS_AVGFIX):
        yield from _old_install(scan, path)
    yield from merged.find(scan)
    yield from vendored_guard.find(scan)


def _old_copy_beyond_the_targets(scan: Scan, module: Module, statement: ast.AST, path: str) -> Iterator[Hit]:
    files = scan.project.files
    stamp = read_stamp(scan.project.searchable(path))
    if path in files.targets or path in files.excluded or not stamp or not known_faults(stamp.revision):
        return
    try:
        is_unedited = can_be_refreshed(scan.project.load(path))
    except FileError:
        is_unedited = False
    message = f"this imports the plugin's copy {scan.display(path)}. It {_age(stamp.revision)}"
    if is_unedited:
        yield Hit(module, statement, message, "refresh it", (Fix(Action.COPY, path),))
    else:
        yield Hit(module, statement, message, _KEEP_EDITS)


def _old_install(scan: Scan, path: str) -> Iterator[Hit]:
    """Report a file's imports from an avgfix that is known to give wrong numbers."""
    project = scan.project
    beside = project.locate(os.path.dirname(path), "avgfix")
    plugin = project.files.installed_plugin or (beside and os.path.join(beside, "plugin.py"))
    if not plugin or is_within(path, os.path.dirname(plugin)) or plugin in project.files.excluded:
        return
    stamp = read_stamp(project.searchable(plugin))
    if not (stamp and known_faults(stamp.revision)):
        return
    try:
        module = project.load(path)
    except FileError as error:
        project.fail(error)
        return
    message = f"this imports from the avgfix in {scan.display(os.path.dirname(plugin))}. It {_age(stamp.revision)}"
    for alias in module.aliases:
        statement = module.parent[alias]
        top, inner, *_ = [*dotted_parts(module, alias), ""]
        if top == "avgfix" and inner in _RUNS_IN_A_JOB and not getattr(statement, "level", 0):
            yield Hit(module, statement, message, "upgrade avgfix in that environment")


def _age(revision: int) -> str:
    if faults := known_faults(revision):
        return f"is revision {revision}, which can give wrong numbers: {faults}"
    return f"is revision {revision}, and the current one is {current_revision()}"


def _unserved(scan: Scan, module: Module, alias: ast.alias, path: str) -> Iterator[Hit]:
    """Report the uses of an import that this copy would fail on: a helper, or a keyword, that it lacks."""
    try:
        copy = scan.project.load(path)
    except FileError:
        return  # it is reported with the copy
    imports_them_all = alias.name.rpartition(".")[2] in (COPY, "*")
    helpers = sorted(helper_names()) if imports_them_all else [alias.name]
    for helper in helpers:
        for use in [*module.loads.get(alias.asname or helper, ()), *module.attribute_reads(helper)]:
            if not any(map(is_helper, scan.resolver.names(module, use))):
                continue
            call = _call_or_partial(module, use)
            keywords = [keyword.arg for keyword in call.keywords if keyword.arg] if call else []
            for lack in lacking(scan.resolver, copy, {helper: keywords}):
                message = f"this needs {lack}, which the plugin's copy {scan.display(path)} lacks"
                if can_be_refreshed(copy):
                    yield Hit(module, call or use, message, "refresh it", (Fix(Action.COPY, path),))
                else:
                    yield Hit(module, call or use, message, _KEEP_EDITS)


def _call_or_partial(module: Module, function: ast.AST) -> ast.Call | None:
    if call := module.call_of(function):
        return call
    outer = module.call_around(function)
    return outer if outer and last_name(outer) == "partial" else None


def can_be_refreshed(copy: Module) -> bool:
    """Tell whether a copy of the plugin is an older revision, and has not been edited."""
    stamp = read_stamp(copy.source.data)
    return bool(stamp and stamp.revision < current_revision() and fingerprint(copy.tree) == stamp.fingerprint)


def lacking(resolver: Resolver, provider: Module, needs: Mapping[str, Iterable[str]]) -> Iterator[str]:
    """Name the helpers that a module does not have, and the keywords that those it has do not take."""
    for helper, keywords in sorted(needs.items()):
        bindings = resolver.exports(provider, helper)
        if not bindings:
            yield f"`{helper}`"
        for function in bindings:
            if isinstance(function, ast.FunctionDef) and not function.args.kwarg:
                taken = {parameter.arg for parameter in (*function.args.args, *function.args.kwonlyargs)}
                for keyword in sorted(set(keywords) - taken):
                    yield f"`{helper}({keyword}=...)`"


def _imported_copy(project: Project, module: Module, alias: ast.alias) -> str | None:
    """Return the path that an import's copy of the plugin must have, if it imports one from the tree."""
    folder = package_before(project, module, alias, COPY)
    return folder and os.path.join(folder, f"{COPY}.py")


def _check_copy(module: Module) -> Iterator[Hit]:
    stamp = read_stamp(module.source.data)
    if not stamp or module.source.data[stamp.offset :] == plugin_source():  # a fingerprint is slow to make
        return
    where = line_at(module, stamp.offset)
    level: Level = "error" if known_faults(stamp.revision) else "warning"
    is_old = stamp.revision < current_revision()
    message = f"this copy of the plugin {_age(stamp.revision)}"
    if vendored_guard.is_avgfix_itself(os.path.dirname(module.path)):
        if is_old:  # its other files call private functions of this one
            yield Hit(module, where, message, "upgrade this avgfix", level=level)
    elif fingerprint(module.tree) != stamp.fingerprint:
        edited = "has been edited, so avgfix will not refresh it"
        message = f"{message}. It {edited}" if level == "error" else f"this copy of the plugin {edited}"
        yield Hit(module, where, message, _KEEP_EDITS, level=level)
    elif is_old:
        yield Hit(module, where, message, "refresh it, with `avgfix apply`", (Fix(Action.COPY, module.path),), level)


RULE = Rule(
    code="FIX001",
    title="The copied plugin is missing, old or edited",
    why="Patched files import `_avgfix.py`, so a missing copy is an error, and `apply` restores it. The same holds for "
    "the import of a helper that a file uses, as after a merge has dropped that line. A revision that "
    "is known to give wrong numbers is an error too, in a copy or in an installed avgfix that files import from. "
    "A revision that is merely older is a warning, or an error at each call that it cannot serve. `apply` refreshes "
    "an old copy, and leaves a newer one alone. An edited copy is a warning, and is never overwritten. A header, "
    "comments and reformatting are not edits. A copy that `apply --to` made is an error once its source has changed. "
    "So is a vendor's copy of the guard that is missing, is old, is not of one release, or was made by hand. "
    "A person must mend what else a merge can break in a patched file: an import of torch's that a fix has dropped, "
    "a helper's argument that nothing defines, and a helper's name that also stands for something else.",
    example="""\
 from verl._avgfix import all_reduce_avg  # `apply` leaves this file alone, and writes verl/_avgfix.py
""",
    find=find,
    triggers=(*_NAMES_A_COPY, _IMPORTS_AVGFIX, *triggers.HELPERS, *vendored_guard.TRIGGERS),
)
