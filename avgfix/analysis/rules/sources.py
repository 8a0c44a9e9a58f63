"""Where AVG comes into a region: spelled out, in a string of code, or picked from the ReduceOp class."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import ITERATED, Fact, Use
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.values import Defined, External, Place, Unknown, Value
from avgfix.analysis.syntax.nodes import base_of, constant_of, last_name, text_of
from avgfix.analysis.torch_api import names, triggers

TRIGGERS = (triggers.AVG, *triggers.OP_ENUM)
_ENUM_NAMES = ("ReduceOp", "RedOpType")
_PATH_TO_AVG = re.compile(r"(?:\w+[.:])*(?:ReduceOp|RedOpType)\.AVG")
_MEMBER_TABLES = ("RedOpType", "__members__", "__dict__", "builtins.dict", "builtins.vars", "types.MappingProxyType")

# A place, and whether AVG is known to be there. If only a name suggests so, it is fixed but never reported.
Source = tuple[Place, bool]


def sources(scan: Scan) -> dict[Place, bool]:
    found = [*_attributes(scan), *_code_in_strings(scan), *_picked_from_the_class(scan)]
    return dict(sorted(found, key=lambda source: source[1]))  # one place can be found in several ways


def _attributes(scan: Scan) -> Iterator[Source]:
    for module in scan.modules(triggers.AVG):
        for node in module.attribute_reads("AVG"):
            base = base_of(node)
            if verdicts := {_judge(scan, base, value) for value in scan.resolver.values(module, base)} - {None}:
                yield Place(module, node), True in verdicts
        for name in module.loads.get("AVG", ()):
            if any(dotted.endswith(".AVG") for dotted in scan.resolver.names(module, name)):  # another library's
                yield Place(module, name), False


def _judge(scan: Scan, base: ast.AST, value: Value) -> bool | None:
    """Judge `base.AVG`. Skip an `AVG` that the project defines itself: if that holds torch's, the flow gets there."""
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
            if not loader or last_name(loader) != "print":
                yield Place(module, module.call_of(loader) or loader if loader else path), True


def _picked_from_the_class(scan: Scan) -> Iterator[Source]:
    """Follow the ReduceOp class itself, to places such as `getattr(ops, name)`."""
    flow = Flow(scan.references)
    for module in scan.modules(*triggers.OP_ENUM):
        for name in ("ReduceOp", "reduce_op"):
            for place in scan.references.spelled(name, module):
                if any(map(names.is_op_enum, scan.resolver.names(*place))):
                    flow.add(*place)
    for fact in flow:
        if fact.detail in _MEMBER_TABLES:
            flow.add(fact.module, fact.node, fact.held)
        elif not fact.held.table and (picked := _pick(fact)):
            yield Place(fact.module, picked[0]), picked[1] and fact.held.is_sure


def _pick(fact: Fact) -> tuple[ast.AST, bool] | None:
    """Return the expression by which a use of the class can yield AVG, and whether that is known."""
    use, module, node, _, detail, _ = fact
    if use is Use.OPENED and detail in (None, "AVG", ITERATED):
        return node, True
    if use is Use.OPENED and detail in ("get", "items", "values") and (call := module.call_of(node)):
        return (call, True) if not call.args or constant_of(call.args[0]) in (None, "AVG") else None
    if use is Use.CALLED and last_name(node) == "RedOpType":
        return node, True
    if fact.argument:  # code that cannot be read may hand back any member
        return node, "getmembers" in (detail or "") or any(text_of(part) in ("AVG", "avg") for part in ast.walk(node))
    return None
