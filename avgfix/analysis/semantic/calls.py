"""What becomes of the value as an argument of a call."""

from __future__ import annotations

import ast
import re

from avgfix.analysis.semantic import autograd, storage, tables
from avgfix.analysis.semantic.arguments import Argument, arguments_of, parameters_for
from avgfix.analysis.semantic.facts import Carry, Events, Fact, Held, Use, given_up, lost, passed
from avgfix.analysis.semantic.references import References, TooCommonError
from avgfix.analysis.semantic.values import UNKNOWN, Defined, External, Instance, Place, Value, in_order
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, attribute_read, bound_name, decorated, last_name, spelling, text_of

_LOOKS = re.compile(
    r"print|str|repr|format|isinstance|issubclass|len|bool|hash|hasattr|dir|any|all|callable|help|warnings\.warn"
    r"|pprint\.pprint|typing\.TypeVar|inspect\.(signature|isfunction)|(unittest\.)?mock\.call.*|(logging|loguru)\..*"
)
_LOOKING_METHODS = re.compile(r"debug|info|warn(ing)?|error|exception|critical|log|index|count|assert[A-Z_]\w*")
# Library functions that hand back one argument, with its position or keyword.
_HAND_BACK = (("typing.cast", 1), ("getattr", 2), ("dataclasses.field", "default"))
_MAKE_FIELDS_OF_KEYWORDS = ("types.SimpleNamespace", "argparse.Namespace", "dataclasses.replace")
_CONTAINER_METHODS = re.compile(
    r"(append|add|extend|insert|update|setdefault|put|send|write|remove|discard|set)(left|_nowait)?"
)


def receive(references: References, module: Module, call: ast.Call, node: ast.AST, held: Held) -> Events:
    """Follow an argument into the function. `node` is the argument, with its star if it has one."""
    is_partial = bool(call.args) and "functools.partial" in references.resolver.names(module, call.func)
    if is_partial and node is call.args[0]:
        yield Carry(module, call, held)
        return
    argument = next(item for item in arguments_of(call, is_partial=is_partial) if item.node is node)
    is_unpacked = isinstance(node, ast.Starred) or (argument.is_named and not argument.keyword)
    if is_unpacked:
        if not held.table or tables.is_key(held) or tables.is_mapping(held) != argument.is_named:
            yield lost(module, call, held, "is unpacked with `*` or `**`")
            return
        if isinstance(key := tables.key_of(held), str):
            argument = argument._replace(keyword=key)
        held = tables.taken_out(held)
    callees = references.resolver.values(module, argument.callee) or UNKNOWN
    if forwards := autograd.forwards_behind(references, module, argument.callee):
        for forward in forwards:
            yield from _into_function(references, module, argument, held, forward)
    elif attribute_read(argument.callee) and not all(isinstance(callee, External) for callee in callees):
        yield from _into_method(references, module, argument, held)
    else:
        for callee in in_order(callees):
            yield from _enter(references, module, argument, held, callee)


def _into_method(references: References, module: Module, argument: Argument, held: Held) -> Events:
    """Go into every method of that name that the object may have, and out of the tree if it may be a library's."""
    call = argument.call
    receiver, name = attribute_read(argument.callee) or (argument.callee, "")
    resolved = references.resolver.values(module, argument.callee)
    try:
        namesakes = references.methods(module, receiver, name) - resolved
    except TooCommonError:
        yield given_up(module, call, held, f"is passed to `{name}`, a name that very many files use", argument)
        namesakes = frozenset()
    known = [*in_order(resolved - UNKNOWN), *in_order(namesakes)]
    takers = [callee for callee in known if callee in resolved or _takes(callee, argument)]
    for callee in takers:
        yield from _enter(references, module, argument, held.doubted(callee not in resolved), callee)
    if resolved and not resolved >= UNKNOWN:
        return
    try:
        if takers and not any(isinstance(origin, External) for origin in references.origins(module, receiver)):
            return
    except TooCommonError:
        cause = f"is passed to `{name}` of an object that may come from very many places"
        yield given_up(module, call, held.doubted(), cause, argument)
        return
    yield from _into_a_librarys_method(module, argument, held.doubted(bool(takers)), name)


def _takes(callee: Value, argument: Argument) -> bool:
    if isinstance(callee, Defined) and isinstance(function := callee.place.node, Function):
        return bool(parameters_for(argument, function.args, is_bound=callee.is_bound))
    return True


def _into_a_librarys_method(module: Module, argument: Argument, held: Held, name: str) -> Events:
    call = argument.call
    if name in ("format", "join") or (name in ("get", "pop") and argument.position == 0):
        yield Fact(Use.TESTED, module, call, held)
    elif name in ("get", "pop") and argument.position == 1:
        yield Carry(module, call, held)
    elif _LOOKING_METHODS.fullmatch(name):
        yield Fact(Use.TESTED, module, call, held)
        yield Carry(module, call, held.doubted())  # if it only has a logger's name, it may return its argument
    elif _CONTAINER_METHODS.fullmatch(name):
        yield lost(module, call, held, f"is handed to `{spelling(argument.callee)}`", argument)
    else:
        yield passed(module, argument, held)


def _enter(references: References, module: Module, argument: Argument, held: Held, callee: Value) -> Events:
    if isinstance(callee, External):
        yield from _into_library(references, module, argument, held, callee.name)
    elif not isinstance(callee, Defined | Instance):
        yield lost(module, argument.call, held, f"is passed to the unknown `{spelling(argument.callee)}`", argument)
    elif not references.project.has(callee.place.module.path):
        yield passed(module, argument, held)
    elif isinstance(callee, Defined) and isinstance(callee.place.node, Function):
        yield from _into_function(references, module, argument, held, callee)
    else:
        events = _into_class(references, module, argument, held, callee)
        # A class that does nothing with the argument has a library's constructor.
        yield next(events, passed(module, argument, held))
        yield from events


def _into_function(references: References, module: Module, argument: Argument, held: Held, callee: Defined) -> Events:
    home, function = callee.place
    assert isinstance(function, Function)
    parameters = parameters_for(argument, function.args, is_bound=callee.is_bound)
    for parameter in parameters:
        if parameter in (function.args.vararg, function.args.kwarg):
            yield lost(module, argument.call, held, f"is packed into `{parameter.arg}`", argument)
        else:
            yield from storage.read_variable(references, home, parameter, held.doubted(not argument.is_placed))
    if decorator := references.resolver.opaque_decorator(callee.place):
        cause = f"passes through the decorator `{spelling(decorator)}`"
        yield lost(module, argument.call, held.doubted(), cause, argument)
    elif not parameters:
        yield lost(module, argument.call, held, f"fits no parameter of `{spelling(argument.callee)}`", argument)


def _into_class(
    references: References, module: Module, argument: Argument, held: Held, callee: Defined | Instance
) -> Events:
    """Follow a call of a class, or of one of its instances."""
    resolver = references.resolver
    owner = callee.place
    is_exact = isinstance(callee, Defined) and last_name(argument.callee) == getattr(owner.node, "name", None)
    names = ("__call__", "forward") if isinstance(callee, Instance) else ("__new__", "__init__")
    try:
        subclasses = [] if is_exact else references.subclasses(owner)
    except TooCommonError:
        subclasses = []
        cause = f"may be passed to any subclass of `{bound_name(owner.node)}`, which very many files use"
        yield given_up(module, argument.call, held.doubted(), cause, argument)
    for place in [owner, *subclasses]:
        methods = [method for name in names for method in in_order(resolver.member(Instance(place), name))]
        for method in methods:
            if isinstance(method, Defined) and isinstance(method.place.node, Function):
                yield Fact(Use.STORED, module, argument.call, held)  # even if the method does nothing with it
                yield from _into_function(references, module, argument, held, method)
        if isinstance(callee, Defined) and not place.module.bindings_in(place.node, "__init__"):
            yield from _into_fields(references, module, argument, held, place)


def _into_fields(references: References, module: Module, argument: Argument, held: Held, owner: Place) -> Events:
    """Store the value in a field of a dataclass, or of another class that is made from its annotations."""
    classes = [node for _, node in references.resolver.lineage(owner) if isinstance(node, ast.ClassDef)]
    statements = (statement for node in reversed(classes) for statement in node.body)
    fields = {last_name(field.target): ast.unparse(field) for field in statements if isinstance(field, ast.AnnAssign)}
    marks = [*fields.values(), *(ast.unparse(mark) for node in classes for mark in node.decorator_list)]
    is_shuffled = not argument.is_named and bool(re.search(r"(?i)kw_only|init=|ClassVar", " ".join(marks)))
    for index, (name, text) in enumerate(fields.items()):
        if is_shuffled or argument.may_be(index, name):
            store = Place(module, argument.call)
            yield Fact(Use.STORED, *store, held, attribute=name)
            yield from storage.set_field(references, store, owner, name, held.doubted(is_shuffled))
            if "InitVar" in text or not any(decorated(node, "dataclass") for node in classes):
                yield lost(module, argument.call, held, f"is put into `{name}`, which is no plain field", argument)


def _into_library(references: References, module: Module, argument: Argument, held: Held, dotted: str) -> Events:
    call = argument.call
    position = argument.position
    name = dotted.removeprefix("builtins.")
    if argument.callee is not call.func:  # it goes through a `partial`
        yield passed(module, argument, held, dotted)
    elif _LOOKS.fullmatch(name) or (name == "type" and len(call.args) == 1):
        yield Fact(Use.TESTED, module, call, held)
    elif "()." in name or name.startswith("os.environ."):
        yield from _into_a_librarys_method(module, argument, held, name.rpartition(".")[2])
    elif (name, position) in _HAND_BACK or (name, argument.keyword) in _HAND_BACK:
        yield Carry(module, call, held)
    elif name == "dict" and argument.keyword and argument.node in [keyword.value for keyword in call.keywords]:
        yield tables.put(module, call, argument.node, held)
    elif storage.is_loop_builtin(dotted) and argument.node in call.args and position is not None:
        yield from storage.loop_over(references, module, argument.node, held)
    elif name == "getattr" and position == 0 and not held.table:
        attribute = text_of(call.args[1]) if len(call.args) > 1 else None
        yield Fact(Use.OPENED, module, call, held, attribute=attribute)
    elif name == "setattr" and position == 2 and (attribute := text_of(call.args[1])):
        yield from storage.set_attribute(references, module, call.args[0], attribute, held)
    elif name in _MAKE_FIELDS_OF_KEYWORDS and argument.keyword:
        yield from storage.set_field(references, Place(module, call), None, argument.keyword, held)
    else:
        yield passed(module, argument, held, dotted)
