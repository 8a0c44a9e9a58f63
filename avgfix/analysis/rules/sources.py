"""Where AVG comes into a region: spelled out, in a string of code, or picked from the ReduceOp class."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import ITERATED, Fact, Use
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.values import Defined, External, Place, Unknown, Value
from avgfix.analysis.syntax.nodes import base_of, constant_of, last_name, spelling, text_of
from avgfix.analysis.torch_api import names, triggers

TRIGGERS = (triggers.AVG, *triggers.OP_ENUM, triggers.COALESCING)
_ENUM_NAMES = ("ReduceOp", "RedOpType")
_PATH_TO_AVG = re.compile(r"(?:\w+[.:])*(?:ReduceOp|RedOpType)\.AVG")
# What leads from the class to a table of its members.
_TABLE_ATTRIBUTES = ("RedOpType", "__members__", "__dict__")
_TABLE_MAKERS = ("builtins.dict", "builtins.vars", "types.MappingProxyType")

# A place, and whether AVG is known to be there. If only a name suggests so, it is fixed but never reported.
Source = tuple[Place, bool]


def sources(scan: Scan) -> dict[Place, bool]:
    found = [*_attributes(scan), *_code_in_strings(scan), *_picked_from_the_class(scan)]
    # One place can be found in several ways. The known ones come last, and win.
    return dict(sorted(found, key=lambda source: source[1]))


def _attributes(scan: Scan) -> Iterator[Source]:
    for module in scan.modules(triggers.AVG):
        for node in module.attribute_reads("AVG"):
            base = base_of(node)
            verdicts = {_judge(scan, base, value) for value in scan.resolver.values(module, base)}
            if verdicts - {None}:
                yield Place(module, node), True in verdicts
        for name in module.loads.get("AVG", ()):
            if any(dotted.endswith(".AVG") for dotted in scan.resolver.names(module, name)):  # another library's
                yield Place(module, name), False


def _judge(scan: Scan, base: ast.AST, value: Value) -> bool | None:
    """Tell whether `base.AVG` is known to be torch's, or only may be.

    Return None for an `AVG` that the project defines itself. If that holds torch's, the flow gets there by itself.
    """
    if isinstance(value, External):
        return names.is_op_enum(value.name) or value.name.endswith(_ENUM_NAMES)
    if isinstance(value, Unknown):
        return last_name(base) in _ENUM_NAMES
    if isinstance(value, Defined) and not scan.project.has(value.place.module.path):
        return getattr(value.place.node, "name", "") in _ENUM_NAMES
    module = scan.resolver.module_of(value)
    return False if module and not scan.project.has(module.path) else None


def _code_in_strings(scan: Scan) -> Iterator[Source]:
    for module in scan.modules(triggers.AVG):
        for call in module.calls_of("eval", "exec"):
            if isinstance(call.func, ast.Name) and "ReduceOp.AVG" in ast.unparse(call):
                yield Place(module, call), True
        # Such as `locate("torch.distributed.ReduceOp.AVG")` or `reduce(getattr, ["ReduceOp", "AVG"], dist)`.
        paths = [node for text in filter(_PATH_TO_AVG.fullmatch, module.strings) for node in module.strings[text]]
        for part in module.strings.get("AVG", ()):
            if any(text_of(item) in _ENUM_NAMES for item in getattr(module.parent[part], "elts", ())):
                paths.append(part)
        for path in paths:
            loader = module.call_around(path)
            if not loader:
                yield Place(module, path), True
            elif last_name(loader) != "print":
                yield Place(module, module.call_of(loader) or loader), True


def uses_of_the_class(scan: Scan) -> list[Fact]:
    """Follow the ReduceOp class itself."""
    flow = Flow(scan.references)
    for place in scan.references.spelled_in(scan.modules(*triggers.OP_ENUM), "ReduceOp", "reduce_op"):
        if any(map(names.is_op_enum, scan.resolver.names(*place))):
            flow.add(*place)
    uses = []
    for fact in flow:
        if fact.attribute in _TABLE_ATTRIBUTES or fact.callee in _TABLE_MAKERS:
            flow.add(fact.module, fact.node, fact.held)
        else:
            uses.append(fact)
    return uses


def _picked_from_the_class(scan: Scan) -> Iterator[Source]:
    """Yield places such as `getattr(ops, name)`."""
    for fact in scan.shared(uses_of_the_class):
        if not fact.held.table and (picked := _pick(fact)):
            node, is_known = picked
            yield Place(fact.module, node), is_known and fact.held.is_sure


def _pick(fact: Fact) -> tuple[ast.AST, bool] | None:
    """Return the expression by which a use of the class can yield AVG, and whether that is known."""
    node = fact.node
    if fact.use is Use.OPENED and fact.attribute in (None, "AVG", ITERATED):
        return node, True
    if fact.use is Use.OPENED and fact.attribute in ("get", "items", "values") and (call := fact.module.call_of(node)):
        asks_for_another_op = call.args and constant_of(call.args[0]) not in (None, "AVG")
        return None if asks_for_another_op else (call, True)
    if fact.use is Use.CALLED and last_name(node) == "RedOpType":
        return node, True
    if fact.argument:  # code that cannot be read may hand back any member
        takes_them_all = "getmembers" in (fact.callee or spelling(fact.argument.callee))
        names_avg = any(text_of(part) in ("AVG", "avg") for part in ast.walk(node))
        return node, takes_them_all or names_avg
    return None
