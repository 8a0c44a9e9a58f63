"""Follows FSDP2's `fully_shard` and `replicate`, and keeps the facts that the FSDP rules judge."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from avgfix.analysis.rules.force_sum import Setting, State, settings
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import Fact, Use
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.tracked import Certainty, Slot, Tracked
from avgfix.analysis.semantic.values import UNKNOWN, Defined, Place, external_names
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read, last_name, text_of
from avgfix.analysis.torch_api import names, triggers

TRIGGERS = (triggers.SHARD, triggers.REPLICATE)
_INSPECTORS = ("inspect.", "functools.wraps", "functools.update_wrapper", "unittest.mock.", "builtins.id")
_ONLY_NAMES_IT = ("hasattr", "setattr", "delattr", "patch", "object", "print", "add_argument", "getLogger")
_LOOKS_UP = re.compile(r"^(getattr|attrgetter|vars|globals|__dict__)$|import")
_PATH = re.compile(r"(?:torch|torch_npu|verl)[\w.]*[.:]fully_shard")


@dataclass
class HandOn:
    """A place where the sharder goes further than a variable, and what becomes of it from there."""

    place: Place
    value: Tracked
    calls: list[Fact] = field(default_factory=list)
    escapes: list[Fact] = field(default_factory=list)
    is_inspected: bool = False
    is_identified: bool = False  # compared with `is`, which a wrapper would fail
    is_kept: bool = False  # stored or returned, so that code outside the tree could use it


@dataclass
class Sharding:
    calls: dict[Place, Certainty] = field(default_factory=dict)  # those that no hand-on answers for
    hand_ons: list[HandOn] = field(default_factory=list)
    settings: dict[ast.AST, Setting] = field(default_factory=dict)  # for every call of either kind


def sharding(scan: Scan) -> Sharding:
    result = Sharding()

    def stays_in_a_variable(module: Module, node: ast.AST, value: Tracked) -> bool:
        if value.certainty is Certainty.FAINT or _is_called_or_named(module, node, value):
            return True
        result.hand_ons.append(HandOn(Place(module, node), value))
        return False

    flow = Flow(scan.steps, stays_in_a_variable)
    for place, value in _sources(scan):
        flow.add(*place, value)
    lost = []
    for fact in _facts(flow):
        if fact.use is Use.ESCAPED and fact.value.certainty > Certainty.FAINT:
            lost.append(HandOn(Place(fact.module, fact.node), fact.value.packed(Slot.RESULT), escapes=[fact]))
        elif fact.use is Use.CALLED and (fact.value.certainty is Certainty.SURE or _has_arguments(fact.node)):
            place = Place(fact.module, fact.node)
            result.calls[place] = max(result.calls.get(place, Certainty.FAINT), fact.value.certainty)
    surest = {item.place: item for item in sorted(result.hand_ons, key=lambda item: item.value.certainty)}
    result.hand_ons = [_follow(scan, item) for item in surest.values()] + lost
    by_module = defaultdict(list)
    for module, call in (*result.calls, *(fact[1:3] for item in result.hand_ons for fact in item.calls)):
        assert isinstance(call, ast.Call)
        by_module[module].append(call)
    for module, calls in by_module.items():
        result.settings.update(settings(scan.resolver, module, calls).items())
    for fact in (fact for item in result.hand_ons for fact in item.calls):
        if result.settings[fact.node].state is State.OFF:  # no fix at the hand-on would help
            result.calls[Place(fact.module, fact.node)] = fact.value.certainty
    return result


def _has_arguments(call: ast.AST) -> bool:
    return isinstance(call, ast.Call) and bool(call.args or call.keywords)


def _facts(flow: Flow) -> Iterator[Fact]:
    for fact in flow:
        is_item = fact.detail is None and fact.value.certainty < Certainty.SURE  # a loader may return a tuple
        if fact.use is Use.OPENED and (is_item or fact.detail in ("__call__", "__wrapped__", "func")):
            flow.add(fact.module, fact.node, fact.value)
        else:
            yield fact


def _is_called_or_named(module: Module, node: ast.AST, value: Tracked) -> bool:
    parent, statement = module.parent[node], module.statement(node)
    if value.outer is Slot.VALUE:
        return False
    if isinstance(parent, ast.IfExp | ast.BoolOp) or module.call_of(node):
        return True
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or isinstance(module.scope(statement), ast.ClassDef):
        return False
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    variables = [part for target in targets for part in getattr(target, "elts", [target])]
    is_whole = statement.value is node or (statement.value is parent and isinstance(targets[0], ast.Tuple))
    return is_whole and all(isinstance(variable, ast.Name) for variable in variables)


def _follow(scan: Scan, item: HandOn) -> HandOn:
    def note_if_kept(module: Module, node: ast.AST, value: Tracked) -> bool:
        item.is_kept |= isinstance(module.parent[node], ast.Assign | ast.AnnAssign | ast.Return | ast.arguments)
        return True

    for fact in _facts(Flow(scan.steps, note_if_kept).add(*item.place, item.value)):
        callee = (fact.detail or "") if fact.use is Use.PASSED else ""
        item.is_identified |= fact.use is Use.IDENTIFIED
        if fact.use is Use.CALLED:
            item.calls.append(fact)
        elif fact.use in (Use.ESCAPED, Use.PASSED) and not (callee.startswith(_INSPECTORS) or names.is_helper(callee)):
            item.escapes.append(fact)
        elif fact.use is not Use.STORED:
            item.is_inspected = True
    return item


def _sources(scan: Scan) -> Iterator[tuple[Place, Tracked]]:
    for trigger, name in ((triggers.SHARD, "fully_shard"), (triggers.REPLICATE, "replicate")):
        for module in scan.modules(trigger):
            # Each file that holds `fully_shard` is a starting point already, but `replicate` is too common a word.
            is_exported = trigger is triggers.REPLICATE
            for place in scan.references.spelled(name, module, is_exported=is_exported, certainty=Certainty.SURE):
                if certainty := _judge(scan, place):
                    yield place, Tracked("sharder", certainty)
    for module in scan.modules(triggers.SHARD):
        yield from _loaded_by_name(scan, module)


def _judge(scan: Scan, read: Place) -> Certainty | None:
    module, node = read
    values = scan.resolver.values(module, node)
    if values >= UNKNOWN and attribute_read(node):  # the `fsdp` of `fsdp.fully_shard` may be a parameter
        values = scan.steps.thorough.values(module, node)
    if any(map(names.is_sharder, external_names(values))):
        return Certainty.SURE
    if any(map(names.may_be_sharder, external_names(values))):
        return Certainty.DOUBTFUL
    name = (attribute_read(node) or (node, last_name(node)))[1]
    return Certainty.FAINT if values >= UNKNOWN and name == "fully_shard" else None


def _loaded_by_name(scan: Scan, module: Module) -> Iterator[tuple[Place, Tracked]]:
    """Yield what is made of the string "fully_shard", or of a dotted path to it."""
    for text in [text for text in module.strings if text == "fully_shard" or _PATH.fullmatch(text)]:
        for string in module.strings[text]:
            uses = [Place(module, string)]
            statement = module.parent[string]
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                readers = scan.references.readers(Place(module, statement.targets[0]), Certainty.DOUBTFUL)
                uses = [place for place, _ in readers]
            yield from filter(None, (_loaded(scan, *use, is_path=text != "fully_shard") for use in uses))


def _loaded(scan: Scan, module: Module, name: ast.AST, *, is_path: bool) -> tuple[Place, Tracked] | None:
    parent, value = module.parent[name], Tracked("sharder", Certainty.DOUBTFUL)
    if is_path and isinstance(parent, ast.Dict):  # such as Hydra's `_target_`
        return Place(module, parent), value.packed(Slot.VALUE)
    loader = parent if isinstance(parent, ast.Subscript) else module.call_around(name)
    if not loader or attribute_read(loader) or last_name(loader) in _ONLY_NAMES_IT:
        return None
    if not is_path and not any(_names_torch(scan, module, part) for part in ast.walk(loader)):
        callees = scan.resolver.values(module, loader.func) if isinstance(loader, ast.Call) else ()
        code = [loader, *(callee.place.node for callee in callees if isinstance(callee, Defined))]
        if not any(_LOOKS_UP.search(last_name(part)) for node in code for part in ast.walk(node)):
            return None  # it is a mere word, such as the name of a mode
        value = value.at_most(Certainty.FAINT)
    loader = (last_name(loader) == "attrgetter" and module.call_of(loader)) or loader
    is_unpacked = isinstance(getattr(module.parent[loader], "targets", [None])[0], ast.Tuple)
    return Place(module, loader), value.packed(Slot.ITEM, 0) if is_unpacked else value


def _names_torch(scan: Scan, module: Module, node: ast.AST) -> bool:
    dotted = scan.resolver.names(module, node) if isinstance(node, ast.Name) else {text_of(node) or ""}
    return any(name.startswith("torch.distributed") for name in dotted)
