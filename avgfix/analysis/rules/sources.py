"""Where AVG comes into a region: as the op, as its name, or picked from the ReduceOp class."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from enum import Enum

from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import ITERATED, Fact, Use
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.tracked import Certainty, Slot, Tracked
from avgfix.analysis.semantic.values import Defined, External, Place, Unknown, Value
from avgfix.analysis.syntax.nodes import base_of, constant_of, last_name, text_of
from avgfix.analysis.torch_api import names, triggers

TRIGGERS = (triggers.AVG, triggers.AVG_TEXT, *triggers.OP_ENUM, *triggers.READS_OP_NAMES)
_ENUM_NAMES = ("ReduceOp", "RedOpType")
_PATH_TO_AVG = re.compile(r"(?:\w+[.:])*(?:ReduceOp|RedOpType)\.AVG")


class Form(Enum):
    OP = "the op itself"
    TEXT = "the op's name, as functional collectives take it"
    CLASS = "the ReduceOp class, from which AVG can be picked"


Source = tuple[Place, Tracked]


def sources(scan: Scan) -> dict[Place, Tracked]:
    ops = [*_attributes(scan), *_code_in_strings(scan), *_picked_from_the_class(scan)]
    ops.sort(key=lambda source: source[1].certainty)  # one place can be found in several ways, and the surest wins
    return dict([*ops, *((place, Tracked(Form.TEXT, Certainty.FAINT)) for place in op_names(scan))])


def op_names(scan: Scan) -> Iterator[Place]:
    """Yield each string "avg", if anything in the run could take it for an op."""
    if not scan.anywhere.isdisjoint(triggers.READS_OP_NAMES):
        readers = set(scan.paths(*triggers.READS_OP_NAMES))
        for path in scan.paths(triggers.AVG, triggers.AVG_TEXT):
            # The string alone is too common to make a broken file an error.
            for module in scan.project.modules([path], may_hold_site=path in readers):
                yield from (
                    Place(module, node) for text in ("avg", "AVG", "Avg") for node in module.strings.get(text, ())
                )


def _op(certainty: Certainty) -> Tracked:
    return Tracked(Form.OP, certainty)


def _attributes(scan: Scan) -> Iterator[Source]:
    for module in scan.modules(triggers.AVG):
        for node in module.attribute_reads("AVG"):
            base = base_of(node)
            if found := [level for value in scan.resolver.values(module, base) if (level := _judge(scan, base, value))]:
                yield Place(module, node), _op(max(found))
        for name in module.loads.get("AVG", ()):
            if any(dotted.endswith(".AVG") for dotted in scan.resolver.names(module, name)):  # another library's
                yield Place(module, name), _op(Certainty.FAINT)


def _judge(scan: Scan, base: ast.AST, value: Value) -> Certainty | None:
    """Judge `base.AVG`. Skip an `AVG` that the project defines itself: if that holds torch's, the flow gets there."""
    if isinstance(value, External):
        is_op = names.is_op_enum(value.name) or value.name.endswith(_ENUM_NAMES)
    elif isinstance(value, Unknown):
        is_op = last_name(base) in _ENUM_NAMES
    elif isinstance(value, Defined) and not scan.project.has(value.place.module.path):
        is_op = getattr(value.place.node, "name", "") in _ENUM_NAMES
    else:
        module = scan.resolver.module_of(value)
        return Certainty.FAINT if module and not scan.project.has(module.path) else None
    return Certainty.SURE if is_op else Certainty.FAINT


def _code_in_strings(scan: Scan) -> Iterator[Source]:
    for module in scan.modules(triggers.AVG):
        for call in module.calls_of("eval", "exec"):
            if isinstance(call.func, ast.Name) and "ReduceOp.AVG" in ast.unparse(call):
                yield Place(module, call), _op(Certainty.SURE)
        # Such as `locate("torch.distributed.ReduceOp.AVG")` or `reduce(getattr, ["ReduceOp", "AVG"], dist)`.
        paths = [node for text in filter(_PATH_TO_AVG.fullmatch, module.strings) for node in module.strings[text]]
        for part in module.strings.get("AVG", ()):
            paths += [part] * any(text_of(item) in _ENUM_NAMES for item in getattr(module.parent[part], "elts", ()))
        for path in paths:
            loader = module.call_around(path)
            yield Place(module, module.call_of(loader) or loader if loader else path), _op(Certainty.DOUBTFUL)


def _picked_from_the_class(scan: Scan) -> Iterator[Source]:
    """Follow the ReduceOp class itself, to places such as `getattr(ops, name)`."""
    flow = Flow(scan.steps)
    for module in scan.modules(*triggers.OP_ENUM):
        for name in ("ReduceOp", "reduce_op"):
            for place in scan.references.spelled(name, module, is_exported=False, certainty=Certainty.DOUBTFUL):
                if any(map(names.is_op_enum, scan.resolver.names(*place))):
                    flow.add(*place, Tracked(Form.CLASS, Certainty.SURE))
    for fact in flow:
        is_table = fact.detail in ("RedOpType", "__members__", "__dict__", "builtins.dict", "types.MappingProxyType")
        if is_table and fact.use in (Use.OPENED, Use.PASSED):
            flow.add(fact.module, fact.node, fact.value)
        elif not fact.value.layers and (picked := _pick(fact)):
            # AVG itself is not in play yet, so a namesake of the class is no reason for a warning.
            yield picked[0], picked[1] if fact.value.certainty is Certainty.SURE else picked[1].at_most(Certainty.FAINT)


def _pick(fact: Fact) -> Source | None:
    """Return the member that a use of the class can yield, if that can be AVG."""
    use, module, node, _, detail, _ = fact
    if use is Use.OPENED and detail == ITERATED:
        return Place(module, node), _op(Certainty.DOUBTFUL).packed(Slot.ITEM)
    if use is Use.OPENED and detail in (None, "AVG"):
        return Place(module, node), _op(Certainty.SURE)
    if use is Use.OPENED and detail in ("get", "items", "values") and (call := module.call_of(node)):
        if call.args and constant_of(call.args[0]) not in (None, "AVG"):
            return None
        member = _op(Certainty.SURE).packed(Slot.ITEM, 1) if detail == "items" else _op(Certainty.SURE)
        return Place(module, call), member if detail == "get" else member.packed(Slot.ITEM)
    if use is Use.CALLED and last_name(node) == "RedOpType":
        return Place(module, node), _op(Certainty.SURE)
    if use is Use.PASSED:  # code that cannot be read may hand back any member
        is_named = "getmembers" in (detail or "") or any(text_of(part) in ("AVG", "avg") for part in ast.walk(node))
        return Place(module, node), _op(Certainty.SURE if is_named else Certainty.FAINT)
    return None
