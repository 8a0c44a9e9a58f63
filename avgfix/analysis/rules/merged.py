"""FIX001 for a patched file that git has merged with no conflict, and has broken all the same."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator

from avgfix.analysis.findings import Action
from avgfix.analysis.rules.rule import Hit, fix
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import bound_name
from avgfix.analysis.torch_api import names, triggers
from avgfix.tree.stamp import helper_names

# A fix drops an import of torch's whose last use it has taken away. These are the names that such imports bind.
_MAY_BE_DROPPED = ("torch", "distributed", "dist", "distributed_c10d", "c10d", *names.OP_ENUMS, *names.COLLECTIVES)


def find(scan: Scan) -> Iterator[Hit]:
    for module in scan.modules(*triggers.HELPERS):
        yield from _lost_helpers(scan, module)
        imports = [alias for alias in module.aliases if alias.name in helper_names()]
        if imports and "*" not in module.bindings:  # a star import may bind anything
            yield from _dropped_imports(module)
            yield from _lost_arguments(module, imports)
        if scan.holds_helpers(module.path):
            continue  # it may import a helper, and define it anew
        for alias in imports:
            if scan.resolver.imports_the_helper(module, alias, alias.name):
                yield from _namesakes(scan, module, alias)


def _lost_helpers(scan: Scan, module: Module) -> Iterator[Hit]:
    """The fix swaps each name for its own helper, which brings the import as for any other site."""
    for name, uses in list(module.loads.items()):
        if not (helper := scan.resolver.lost_helper(module, name)):
            continue
        for use in uses:
            if not scan.resolver.bindings(module, use):
                message = f"nothing imports `{name}` here, so this raises NameError"
                yield Hit(module, use, message, "import the helper", (fix(Action.SWAP, module, use, helper),))


def _dropped_imports(module: Module) -> Iterator[Hit]:
    for name in _MAY_BE_DROPPED:
        for use in module.loads.get(name, ()):
            if _is_unbound(module, use):
                message = f"nothing imports `{name}` here, so this raises NameError"
                yield Hit(module, use, message, "put its import back. A fix may have dropped it before this code came")


def _lost_arguments(module: Module, imports: list[ast.alias]) -> Iterator[Hit]:
    """A generated line repeats a name from the call above it, and a rename in that call passes it by."""
    for call in module.calls_of(*map(bound_name, imports)):
        for use in ast.walk(call):
            if use is call.func or not (isinstance(use, ast.Name) and isinstance(use.ctx, ast.Load)):
                continue
            if _is_unbound(module, use):
                message = f"a helper is given `{use.id}`, which nothing defines here, so this raises NameError"
                yield Hit(module, use, message, "use the name that the code around it has now")


def _is_unbound(module: Module, use: ast.Name) -> bool:
    is_pythons_own = hasattr(builtins, use.id) or use.id.startswith("__")
    return not (is_pythons_own or _bindings_of(module, use))


def _bindings_of(module: Module, use: ast.Name) -> list[ast.AST]:
    return [binding for scope in module.scopes_read(use) for binding in module.bindings_in(scope, use.id)]


def _namesakes(scan: Scan, module: Module, alias: ast.alias) -> Iterator[Hit]:
    """Whichever of the two comes last wins, and takes the calls that were written for the other."""
    name = bound_name(alias)
    for use in module.loads.get(name, ()):
        bindings = {*_bindings_of(module, use), *scan.resolver.bindings(module, use)}
        if not (module.call_of(use) or alias in bindings):
            continue  # it is a mere variable of that name
        lines = [module.statement(other).lineno for other in bindings if _is_a_rival(scan, module, other, alias.name)]
        if lines:
            message = f"`{name}` names avgfix's helper, and also something else, from line {min(lines)}"
            advice = f"import the helper `as avgfix_{alias.name}`, and use that name in the calls that are meant for it"
            yield Hit(module, use, message, advice)


def _is_a_rival(scan: Scan, module: Module, binding: ast.AST, helper: str) -> bool:
    value = module.assigned_to(binding)
    is_none = isinstance(value, ast.Constant) and value.value is None  # as for an import that may fail
    return not (is_none or scan.resolver.imports_the_helper(module, binding, helper))
