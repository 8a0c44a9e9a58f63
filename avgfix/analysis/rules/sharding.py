"""Follows FSDP2's `fully_shard` and `replicate`, and keeps the facts that the FSDP rules judge."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from avgfix.analysis.rules.force_sum import Setting, State, settings
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import ITERATED, Carry, Fact, Use
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.references import TooCommonError
from avgfix.analysis.semantic.values import UNKNOWN, Defined, Place, class_of, external_names, union
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read, last_name, text_of
from avgfix.analysis.torch_api import names, triggers

TRIGGERS = tuple(triggers.SHARDERS.values())
_INSPECTORS = ("inspect.", "functools.wraps", "functools.update_wrapper", "unittest.mock.", "builtins.id")
_ONLY_NAMES_IT = ("hasattr", "setattr", "delattr", "patch", "object", "print", "add_argument", "getLogger")
_LOOKS_UP = re.compile(r"^(getattr|attrgetter|vars|globals|__dict__)$|import")
_PATH_OF_A_MODULE = r"(?:torch|torch_npu|verl)[\w.]*[.:]"


class Provider(IntEnum):
    """Whose sharder a value is."""

    UNKNOWN = 1  # only its name suggests that it is one, so its calls are fixed and nothing else is reported
    LIBRARY = 2  # another library's, or one that is loaded by name
    TORCH = 3


@dataclass
class HandOn:
    """A place where the sharder goes further than a variable, and what becomes of it from there."""

    place: Place
    provider: Provider
    can_be_wrapped: bool = True  # the place is the sharder itself
    calls: list[Fact] = field(default_factory=list)
    escapes: list[Fact] = field(default_factory=list)
    is_inspected: bool = False
    is_identified: bool = False  # compared with `is`, which a wrapper would fail
    is_wrapped: bool = False  # it is given to a helper
    is_kept: bool = False  # stored or returned, so that code outside the tree could use it


@dataclass
class Sharding:
    calls: dict[Place, Provider] = field(default_factory=dict)  # those that no hand-on answers for
    hand_ons: list[HandOn] = field(default_factory=list)
    settings: dict[ast.AST, Setting] = field(default_factory=dict)  # for every call of either kind


def sharding(scan: Scan) -> Sharding:
    result = Sharding()
    sources = list(_sources(scan))
    for provider in Provider:  # the surest comes last, and wins
        _follow_variables(scan, [place for place, own in sources if own is provider], provider, result)
    result.hand_ons = list({item.place: item for item in result.hand_ons}.values())
    reached = [Place(fact.module, fact.node) for item in result.hand_ons for fact in item.calls]
    by_module = defaultdict(list)
    for module, call in (*result.calls, *reached):
        assert isinstance(call, ast.Call)
        by_module[module].append(call)
    for module, calls in by_module.items():
        result.settings.update(settings(scan.resolver, module, calls).items())
    for place in reached:
        if result.settings[place.node].state is State.OFF:  # no fix at the hand-on would help
            result.calls[place] = Provider.TORCH
    return result


def _follow_variables(scan: Scan, sources: list[Place], provider: Provider, result: Sharding) -> None:
    """Note the sharder's own calls, and follow each hand-on by itself."""
    handed_on = []

    def stays_in_a_variable(carry: Carry) -> bool:
        if provider is Provider.UNKNOWN or _is_called_or_named(carry.module, carry.node):
            return True
        handed_on.append(Place(carry.module, carry.node))
        return False

    flow = Flow(scan.references, stays_in_a_variable)
    for place in sources:
        if isinstance(place.node, ast.Dict):  # it names the sharder for a loader, as Hydra's `_target_` does
            result.hand_ons.append(HandOn(place, provider, can_be_wrapped=False))
        else:
            flow.add(*place)
    for fact in _facts(flow, provider):
        place = Place(fact.module, fact.node)
        if fact.is_past_a_bound or (fact.use is Use.LOST and provider is not Provider.UNKNOWN):
            result.hand_ons.append(HandOn(place, provider, can_be_wrapped=False, escapes=[fact]))
        elif fact.use is Use.CALLED and (provider is Provider.TORCH or _has_arguments(fact.node)):
            result.calls[place] = provider
    items = [_follow(scan, HandOn(place, provider)) for place in handed_on]
    is_identified = any(item.is_identified for item in items)
    for item in items:
        # A sharder that is lost may turn up in any such test.
        item.is_identified |= is_identified and any(fact.use is Use.LOST for fact in item.escapes)
    result.hand_ons += items


def _has_arguments(call: ast.AST) -> bool:
    return isinstance(call, ast.Call) and bool(call.args or call.keywords)


def _facts(flow: Flow, provider: Provider) -> Iterator[Fact]:
    """Yield a flow's facts, and go on through the attributes and items that are the sharder again."""
    for fact in flow:
        if fact.use is not Use.OPENED:
            yield fact
            continue
        may_be_a_loaders_tuple = fact.attribute is None and provider is not Provider.TORCH
        if fact.attribute in ("__call__", "__wrapped__", "func") or may_be_a_loaders_tuple:
            flow.add(fact.module, fact.node, fact.held)
        elif fact.attribute in (None, ITERATED, "send", "throw"):
            yield fact._replace(use=Use.LOST)
        else:
            yield fact


def _is_called_or_named(module: Module, node: ast.AST) -> bool:
    parent = module.parent[node]
    statement = module.statement(node)
    if isinstance(parent, ast.IfExp | ast.BoolOp) or module.call_of(node):
        return True
    if not isinstance(statement, ast.Assign | ast.AnnAssign) or isinstance(module.scope(statement), ast.ClassDef):
        return False
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    variables = [part for target in targets for part in getattr(target, "elts", [target])]
    is_whole = statement.value is node or (statement.value is parent and isinstance(targets[0], ast.Tuple))
    return is_whole and all(isinstance(variable, ast.Name) for variable in variables)


def _follow(scan: Scan, item: HandOn) -> HandOn:
    def note_if_kept(carry: Carry) -> bool:
        parent = carry.module.parent[carry.node]
        item.is_kept |= isinstance(parent, ast.Assign | ast.AnnAssign | ast.Return | ast.arguments)
        return True

    for fact in _facts(Flow(scan.references, note_if_kept).add(*item.place), item.provider):
        is_wrapped = names.is_helper(fact.callee)
        item.is_identified |= fact.use is Use.IDENTIFIED
        item.is_wrapped |= is_wrapped
        if fact.use is Use.CALLED:
            item.calls.append(fact)
        elif fact.use in (Use.LOST, Use.PASSED) and not (is_wrapped or fact.callee.startswith(_INSPECTORS)):
            item.escapes.append(fact)
        elif fact.use is not Use.STORED:
            item.is_inspected = True
    return item


def _sources(scan: Scan) -> Iterator[tuple[Place, Provider]]:
    for name, sharder in names.SHARDERS.items():
        modules = scan.modules(triggers.SHARDERS[name])
        if sharder.is_common_word:  # a file that imports it from one of these need not hold the trigger
            reads = scan.references.exported_by_any((name, module) for module in modules)
        else:
            reads = scan.references.spelled_in(modules, name)
        for place in reads:
            if provider := _judge(scan, place):
                yield place, provider
    for name in names.TELLING_SHARDERS:
        for module in scan.modules(triggers.SHARDERS[name]):
            yield from _loaded_by_name(scan, module, name)


def _judge(scan: Scan, read: Place) -> Provider | None:
    module, node = read
    values = scan.resolver.values(module, node)
    receiver, name = attribute_read(node) or (None, last_name(node))
    if values >= UNKNOWN and receiver:  # the `fsdp` of `fsdp.fully_shard` may be a parameter
        try:
            owners = scan.references.origins(module, receiver)
        except TooCommonError:  # it may be torch's, so its calls are fixed
            return Provider.UNKNOWN
        members = union(scan.resolver.member(owner, name) for owner in owners)
        values |= {member for member in members if "()" not in getattr(member, "name", "")}
    if any(map(names.is_sharder, external_names(values))):
        return Provider.TORCH
    if any(map(names.may_be_sharder, external_names(values))):
        return Provider.LIBRARY
    if name not in names.TELLING_SHARDERS or not values >= UNKNOWN:
        return None
    if receiver and name in scan.shared(_methods_named_like_sharders):
        return None
    return Provider.UNKNOWN


def _methods_named_like_sharders(scan: Scan) -> set[str]:
    near = next(iter(scan.triggered))
    found = set()
    for name in names.TELLING_SHARDERS:
        paths = scan.project.holding(near, triggers.SHARDERS[name], triggers.method_named(name))
        for module in scan.project.modules(paths, may_hold_site=False):
            if any(class_of(module, binding) for binding in module.bindings.get(name, ())):
                found.add(name)
                break
    return found


def _loaded_by_name(scan: Scan, module: Module, name: str) -> Iterator[tuple[Place, Provider]]:
    """Yield what is made of a string that holds a sharder's name, or a dotted path to it."""
    form = re.compile(f"(?:{_PATH_OF_A_MODULE})?{name}")
    for text in list(filter(form.fullmatch, module.strings)):
        for string in module.strings[text]:
            uses = [Place(module, string)]
            statement = module.parent[string]
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name):
                try:
                    uses = [place for place, _ in scan.references.readers(Place(module, statement.targets[0]))]
                except TooCommonError:  # the flow will lose it there
                    yield Place(module, string), Provider.LIBRARY
                    continue
            for use in uses:
                yield from _loaded(scan, *use, is_path=text != name)


def _loaded(scan: Scan, module: Module, name: ast.AST, *, is_path: bool) -> Iterator[tuple[Place, Provider]]:
    parent = module.parent[name]
    provider = Provider.LIBRARY
    if is_path and isinstance(parent, ast.Dict):
        yield Place(module, parent), provider
        return
    loader = parent if isinstance(parent, ast.Subscript) else module.call_around(name)
    if not loader or attribute_read(loader) or last_name(loader) in _ONLY_NAMES_IT:
        return
    if not is_path and not any(_names_torch(scan, module, part) for part in ast.walk(loader)):
        callees = scan.resolver.values(module, loader.func) if isinstance(loader, ast.Call) else ()
        code = [loader, *(callee.place.node for callee in callees if isinstance(callee, Defined))]
        if not any(_LOOKS_UP.search(last_name(part)) for node in code for part in ast.walk(node)):
            return  # it is a mere word, such as the name of a mode
        provider = Provider.UNKNOWN
    if last_name(loader) == "attrgetter":
        loader = module.call_of(loader) or loader
    match module.parent[loader]:
        case ast.Assign([ast.Tuple([ast.Name() as first, *_])]):  # as in `sharder, is_found = safe_import(...)`
            try:
                yield from ((place, provider) for place, _ in scan.references.readers(Place(module, first)))
            except TooCommonError:  # the flow will lose it there
                yield Place(module, loader), Provider.LIBRARY
        case _:
            yield Place(module, loader), provider


def _names_torch(scan: Scan, module: Module, node: ast.AST) -> bool:
    dotted = scan.resolver.names(module, node) if isinstance(node, ast.Name) else {text_of(node) or ""}
    return any(name.startswith("torch.distributed") for name in dotted)
