"""Finds every mention of AVG in a region, and accounts for each."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from avgfix.analysis.project.triggers import OP_NAME_READERS, Trigger
from avgfix.analysis.semantic.facts import Loss, Trail
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.references import Reach
from avgfix.analysis.semantic.tracked import Cargo, Form, Strength
from avgfix.analysis.semantic.values import Defined, External, Place, Vague, Value
from avgfix.analysis.syntax.nodes import base_of, last_name
from avgfix.analysis.torch_api import names as torch_names

if TYPE_CHECKING:
    from avgfix.analysis.rules.scan import Scan

_ENUM_NAMES = ("ReduceOp", "RedOpType")
_PATH_TO_AVG = re.compile(r"(?:\w+[.:])*(?:ReduceOp|RedOpType)\.AVG")


def trace(scan: Scan) -> Trail:
    trail = Trail()
    ops = [*_attributes(scan), *_code_in_strings(scan), *_picked_from_the_class(scan).items()]
    # One place can be found in several ways, and the surest comes last.
    mentions = {place: Cargo(Form.OP, strength) for place, strength in sorted(ops, key=lambda op: op[1])}
    mentions.update(dict.fromkeys(_strings(scan), Cargo(Form.TEXT, Strength.FAINT)))
    for mention, cargo in mentions.items():
        flow = Flow(scan.references)
        flow.follow(mention, cargo)
        _account(scan, mention, cargo, flow, trail)
    return trail


def _attributes(scan: Scan) -> Iterator[tuple[Place, Strength]]:
    for module in scan.modules(Trigger.AVG):
        for node in module.attribute_reads("AVG"):
            base = base_of(node)
            strengths = [_strength(scan, base, value) for value in scan.resolver.values(module, base)]
            if any(strengths):
                yield Place(module, node), max(filter(None, strengths))
        for name in module.loads.get("AVG", ()):
            if scan.resolver.names(module, name):  # imported from another library
                yield Place(module, name), Strength.FAINT


def _code_in_strings(scan: Scan) -> Iterator[tuple[Place, Strength]]:
    for module in scan.modules(Trigger.AVG):
        for call in filter(None, map(module.call_of, [*module.loads.get("eval", ()), *module.loads.get("exec", ())])):
            if "ReduceOp.AVG" in ast.unparse(call):
                yield Place(module, call), Strength.SURE
        for path in filter(_PATH_TO_AVG.fullmatch, module.strings):
            for loader in map(module.parent.get, module.strings[path]):
                if isinstance(loader, ast.Call):  # such as `locate(path)` or `attrgetter(path)(torch)`
                    yield Place(module, module.call_of(loader) or loader), Strength.LIKELY


def _strength(scan: Scan, base: ast.expr, value: Value) -> Strength | None:
    """Judge `base.AVG`. The tree's own AVG is no mention: if it holds torch's, the trail leads there."""
    if isinstance(value, External):
        is_op = torch_names.is_op_enum(value.name) or value.name.endswith(_ENUM_NAMES)
    elif isinstance(value, Vague):
        is_op = last_name(base) in _ENUM_NAMES
    elif isinstance(value, Defined) and not scan.project.has(value.place.module.path):
        is_op = getattr(value.place.node, "name", "") in _ENUM_NAMES
    else:
        module = scan.resolver.module_of(value)
        return Strength.FAINT if module and not scan.project.has(module.path) else None
    return Strength.SURE if is_op else Strength.FAINT


def _picked_from_the_class(scan: Scan) -> dict[Place, Strength]:
    """Follow the ReduceOp class itself, to places such as `getattr(ops, name)`."""
    flow = Flow(scan.references)
    for module in scan.modules(Trigger.OP_ENUM, Trigger.OLD_OP_ENUM):
        for word in ("ReduceOp", "reduce_op"):
            for place in scan.references.spelled(word, module, exported=False, reach=Reach.ALL):
                if any(map(torch_names.is_op_enum, scan.resolver.names(*place))):
                    flow.follow(place, Cargo(Form.ENUM, Strength.FAINT))
    return flow.picks


def _strings(scan: Scan) -> Iterator[Place]:
    if scan.reads_ops_by_name:
        paths = scan.paths(Trigger.AVG, Trigger.AVG_TEXT)
        # The string alone is too common to make a broken file an error.
        readers = set(scan.paths(*OP_NAME_READERS))
        modules = (module for path in paths for module in scan.project.modules([path], may_hold_site=path in readers))
        for module in modules:
            for spelling in ("avg", "AVG", "Avg"):
                yield from (Place(module, node) for node in module.strings.get(spelling, ()))


def _account(scan: Scan, mention: Place, cargo: Cargo, flow: Flow, trail: Trail) -> None:
    trail.averaging_calls.update(flow.averaging_calls)
    for arrival in flow.arrivals:
        if arrival.written or arrival.call not in trail.arrivals:
            trail.arrivals[arrival.call] = arrival
    losses = list(flow.losses)
    ends = [(end.module, end.call) for end in flow.arrivals] + [(end.module, end.node) for end in flow.losses]
    if outside := [(module, node) for module, node in ends if not scan.is_checked(module)]:
        module, node = outside[0]
        cause = f"AVG goes on to {scan.display(module.path)}:{getattr(node, 'lineno', 1)}, which is not being checked"
        losses.append(_at_mention(mention, cause, "check and patch that file together with this one"))
    elif cargo.strength is Strength.SURE and not (ends or flow.accounted):
        cause = "AVG is not used anywhere that avgfix can see, so code elsewhere may send it to a backend"
        losses.append(_at_mention(mention, cause, "remove it, or suppress this finding if its users are safe"))
    for loss in losses:
        trail.losses.setdefault(loss.node, loss)


def _at_mention(mention: Place, cause: str, advice: str) -> Loss:
    module, node = mention
    return Loss(module, module.call_around(node) or node, cause, advice)
