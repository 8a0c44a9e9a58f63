"""What the standard library's functions, and the methods of containers and loggers, do with a value."""

from __future__ import annotations

import ast
import re
from collections import deque
from collections.abc import Callable
from types import GeneratorType

from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.semantic.facts import Carry, Events, Fact, Use, elements, escape
from avgfix.analysis.semantic.stores import Stores
from avgfix.analysis.semantic.tracked import Slot, Tracked
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import constant_of, text_of

_LOOKS = {"print", "isinstance", "issubclass", "len", "bool", "hash", "hasattr", "dir", "any", "all", "callable"}
_LOOKS |= {"help", "warnings.warn", "pprint.pprint", "typing.TypeVar", "inspect.signature", "inspect.isfunction"}
_LISTS = {"list", "tuple", "set", "frozenset", "sorted", "reversed", "iter", "collections.deque"}
_MAPPINGS = {"dict", "collections.OrderedDict", "types.MappingProxyType"}
_COPIES = {"copy.copy", "copy.deepcopy", "typing.cast", "staticmethod"}
_RECORDS = {"types.SimpleNamespace", "argparse.Namespace", "dataclasses.replace"}
_LOGS = re.compile(r"debug|info|warn(ing)?|error|exception|critical|format")
_COMPARES = re.compile(r"index|count|remove|discard|assert(Equal|NotEqual|Is|IsNot|In|NotIn|_called\w*|_any_call)")
_READS_NOTHING = {"append", "add", "extend", "insert", "update", "remove", "discard", "clear", "reverse"}
_READS_NOTHING |= {"index", "count"}
_ADDS = {("append", 0, 1), ("add", 0, 1), ("insert", 1, 2)}  # the method, the item's position, and the argument count
_READS_AN_EXCEPTION = Trigger(b".args", rb"(?s)except[^\n]* as (\w+):.*\b\1\.args\b")


class Library(Stores):
    def through_function(self, module: Module, argument: Argument, value: Tracked, dotted: str) -> Events | None:
        """Follow the value through a function. Return None if its behaviour is not known."""
        call, position, name = argument.call, argument.position, dotted.removeprefix("builtins.")
        is_alone = len(call.args) == 1 and not call.keywords and position == 0

        def each(pack: Callable[[Tracked], Tracked]) -> Events:
            for element in elements(module, argument.node, value):
                yield element if isinstance(element, Fact) else Carry(module, call, pack(element))

        def gives(*results: Tracked | None) -> Events:
            return (Carry(module, call, result) for result in results)

        if name in _LOOKS or (name == "type" and is_alone):
            return iter([Fact(Use.TESTED, module, call, value)])
        if name in ("str", "repr", "format"):
            return iter([Fact(Use.PRINTED, module, call, value)])
        if re.fullmatch(r"\w*(Error|Exception)", name):
            is_read = self.references.project.holding(module.path, _READS_AN_EXCEPTION)
            lost = escape(module, call, value.doubted(), "is put into an exception, whose `args` may be read")
            return iter([Fact(Use.TESTED, module, call, value), *([lost] if is_read else [])])
        if name in _COPIES or (name in ("next", "os.getenv") and position != 0) or (name, position) == ("getattr", 2):
            return gives(value)
        if name in _LISTS and is_alone:
            return each(lambda element: element.packed(Slot.ITEM))
        if name == "next":
            return each(lambda element: element)
        if name in ("zip", "enumerate"):
            return each(lambda element: element.packed(Slot.ITEM, position if name == "zip" else 1).packed(Slot.ITEM))
        if name in _MAPPINGS and (entries := _entries(argument, value)):
            return gives(*entries)
        if name in ("getattr", "vars") and position == 0:
            attribute = text_of(call.args[1]) if len(call.args) > 1 else "__dict__"
            return self.open_attribute(module, call, attribute, value)
        if name == "getattr" or (name == "setattr" and position == 0):
            return iter([Fact(Use.TESTED, module, call, value)])
        if (name, position) == ("setattr", 2) and (attribute := text_of(call.args[1])):
            return self.set_attribute(module, call.args[0], attribute, value)
        if name in _RECORDS and argument.keyword:
            return self.set_field(module, None, argument.keyword, value)
        if (name, argument.keyword) == ("dataclasses.field", "default"):
            return gives(value)
        if (name, argument.keyword, value.outer) == ("dataclasses.field", "default_factory", Slot.RESULT):
            return gives(value.unpacked())
        return None

    def through_method(self, module: Module, argument: Argument, value: Tracked) -> Events | None:
        """Follow the value through what looks like a method of a container or a logger. Return None if it does not."""
        call, callee, position = argument.call, argument.callee, argument.position
        if not isinstance(callee, ast.Attribute) or callee is not call.func:
            return None
        name, container = callee.attr, callee.value
        if _LOGS.fullmatch(name):
            return iter([Fact(Use.PRINTED, module, call, value)])
        if _COMPARES.fullmatch(name) or (name in ("get", "pop") and position == 0):
            return iter([Fact(Use.TESTED, module, call, value)])
        if name in ("get", "pop") and position == 1:
            return iter([Carry(module, call, value)])
        if name == "setdefault" and position == 1:
            stored = self.fill(module, container, value.packed(Slot.VALUE, constant_of(call.args[0])))
            return (event for events in ([Carry(module, call, value)], stored) for event in events)
        if name == "setdefault" and position == 0:
            held = [value.packed(Slot.KEY)]
        elif (name, position, len(call.args)) in _ADDS and not call.keywords:
            held = [value.packed(Slot.ITEM)]
        elif name == "extend" and value.outer in (Slot.ITEM, Slot.KEY):
            held = [value.unpacked().packed(Slot.ITEM)]
        else:
            held = _entries(argument, value) if name == "update" else []
        return (event for item in held for event in self.fill(module, container, item)) if held else None

    def open_attribute(self, module: Module, read: ast.expr, name: str | None, value: Tracked) -> Events:
        """Follow the read of an attribute, from the value or from a container that holds it."""
        if not value.layers and name not in ("send", "throw"):  # those belong to a coroutine that returns the value
            yield Fact(Use.OPENED, module, read, value, name)
            return
        call = module.call_of(read) if value.outer is not Slot.RESULT else None
        is_key, inner = value.outer is Slot.KEY, value.unpacked()
        if call and name in ("get", "pop", "setdefault", "popleft"):
            yield Carry(
                module, call, value.at(constant_of(call.args[0]) if call.args and value.outer is Slot.VALUE else None)
            )
        elif call and name in ("keys", "values"):
            yield Carry(module, call, inner.packed(Slot.ITEM) if is_key == (name == "keys") else None)
        elif call and name == "items":
            yield Carry(module, call, inner.packed(Slot.ITEM, 0 if is_key else 1).packed(Slot.ITEM))
        elif call and name == "copy":
            yield Carry(module, call, value)
        elif name not in _READS_NOTHING and (call or not _is_a_tuples_field(name, value)):
            yield escape(
                module, call or read, value, f"is inside an object whose `{name or 'getattr'}` cannot be followed"
            )


def _is_a_tuples_field(name: str | None, value: Tracked) -> bool:
    """A named tuple's fields are followed as attributes, apart from its items."""
    is_method = (
        not name or name.startswith("_") or any(hasattr(kind, name) for kind in (list, set, deque, GeneratorType))
    )
    return value.outer is Slot.ITEM and value.layers[0].key is not None and not is_method


def _entries(argument: Argument, value: Tracked) -> list[Tracked]:
    """Return what a mapping holds after `dict(argument)` or `update(argument)`."""
    if argument.is_named:
        return [value.packed(Slot.VALUE, argument.keyword)]
    if value.outer in (Slot.KEY, Slot.VALUE):
        return [value]
    pair = value.unpacked()
    if value.outer is not Slot.ITEM or pair.outer is not Slot.ITEM:
        return []
    return [part.packed(slot) for index, slot in enumerate((Slot.KEY, Slot.VALUE)) if (part := pair.at(index))]
