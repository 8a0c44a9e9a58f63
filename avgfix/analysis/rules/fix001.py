import ast
import os
from collections.abc import Iterable, Iterator, Mapping

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import last_name
from avgfix.analysis.syntax.source import Span
from avgfix.analysis.torch_api.names import is_helper
from avgfix.errors import FileError
from avgfix.tree.stamp import COPY, current_revision, fingerprint, helper_names, plugin_source, read_stamp

_NAMES_A_COPY = Trigger(b"vg", rb"_avgfix\b|# avgfix plugin:")
_KEEP_EDITS = "delete it and run `avgfix apply`, or move the edits to a module of your own and use `--helper`"


def find(scan: Scan) -> Iterator[Hit]:
    for module in scan.modules(_NAMES_A_COPY):
        for alias in module.aliases:
            statement = module.parent[alias]
            copy = _imported_copy(scan.project, module, alias)
            if copy and not scan.project.file_at(copy.removesuffix(".py")):
                message = f"this imports the plugin's copy {scan.display(copy)}, which is missing"
                yield Hit(module, statement, message, "restore it", (Fix(Action.COPY, copy),))
            elif copy and not scan.project.is_helper(copy):
                message = f"this imports {scan.display(copy)}, which lacks the plugin's stamp"
                yield Hit(module, statement, message, _KEEP_EDITS, level="warning")
            elif copy:
                yield from _unserved(scan, module, alias, copy)
    for path in scan.paths(_NAMES_A_COPY):
        try:
            if scan.project.is_helper(path):
                yield from _check_copy(scan.project.load(path))
        except FileError as error:
            scan.project.fail(error)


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
    statement = module.parent[alias]
    source = getattr(statement, "module", None) or ""
    parts = [part for part in f"{source}.{alias.name}".split(".") if part]
    if COPY not in parts:
        return None
    package = parts[: parts.index(COPY)]
    folder = None
    if level := getattr(statement, "level", 0):
        folder = os.path.normpath(os.path.join(module.path, *[os.pardir] * level, *package))
    elif package:
        folder = project.locate(os.path.dirname(module.path), ".".join(package))
    if not (folder and os.path.isdir(folder)):
        return None
    return os.path.join(folder, f"{COPY}.py")


def _check_copy(module: Module) -> Iterator[Hit]:
    stamp = read_stamp(module.source.data)
    if not stamp or module.source.data[stamp.offset :] == plugin_source():  # a fingerprint is slow to make
        return
    line = len(module.source.data[: stamp.offset + 1].splitlines())
    where = Span(line, 0, line, len(module.source.lines[line - 1].rstrip().encode()))
    if fingerprint(module.tree) != stamp.fingerprint:
        message = "this copy of the plugin has been edited, so avgfix will not refresh it"
        yield Hit(module, where, message, _KEEP_EDITS, level="warning")
    elif stamp.revision < current_revision():
        message = f"this copy of the plugin is revision {stamp.revision}, and revision {current_revision()} is out"
        if os.path.isfile(os.path.join(os.path.dirname(module.path), "runtime", "meeting.py")):
            # A vendor's guard calls private functions of the plugin beside it, so the files must stay of one release.
            yield Hit(module, where, message, "copy all the files of the guard again", level="warning")
        else:
            yield Hit(module, where, message, "refresh it", (Fix(Action.COPY, module.path),), "warning")


RULE = Rule(
    code="FIX001",
    title="The copied plugin is missing, old or edited",
    why="Patched files import `_avgfix.py`, so a missing copy is an error, and `apply` restores it. An older revision "
    "is a warning, or an error at each call that it cannot serve, and `apply` refreshes it. An edited copy is a "
    "warning too, and is never overwritten. A newer revision is left alone. A header, comments and reformatting are "
    "not edits. A copy that `apply --to` made is a warning once the install has another version.",
    example="""\
 from verl._avgfix import all_reduce_avg  # `apply` leaves this file alone, and writes verl/_avgfix.py
""",
    find=find,
    triggers=(_NAMES_A_COPY,),
)
