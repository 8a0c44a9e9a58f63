"""What the standard library's functions, and the methods of containers and loggers, do with AVG."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING

from avgfix.analysis.semantic.tracked import Argument, Cargo, Form, Slot, constant_key
from avgfix.analysis.syntax.nodes import text_of
from avgfix.analysis.torch_api import names as torch_names

if TYPE_CHECKING:
    from avgfix.analysis.semantic.flow import Flow

_LOOKS = {"print", "isinstance", "issubclass", "type", "len", "bool", "id", "hash", "hasattr", "dir", "any", "all"}
_SPELLS = {"builtins.str", "builtins.repr", "builtins.format"}
_LISTS = {f"builtins.{name}" for name in ("list", "tuple", "set", "frozenset", "sorted", "reversed", "iter")}
_MAPPINGS = {"builtins.dict", "collections.OrderedDict", "types.MappingProxyType"}
_COPIES = {"copy.copy", "copy.deepcopy", "typing.cast", "builtins.staticmethod"}
_RECORDS = {"types.SimpleNamespace", "argparse.Namespace", "dataclasses.replace"}
LOGS = {"debug", "info", "warning", "warn", "error", "exception", "critical", "format"}
_CHECKS = re.compile(r"assert(Equal|NotEqual|Is|IsNot|In|NotIn|_called\w*|_any_call)")


def through_function(flow: Flow, argument: Argument, name: str) -> bool:
    """Follow the cargo through a function whose behaviour is known. Return whether this is one."""
    module, call, _, cargo = argument[:4]
    builtin = name.removeprefix("builtins.") if name.startswith("builtins.") else ""
    element = cargo.iterated()
    if builtin in _LOOKS or builtin.endswith(("Error", "Exception")) or name in ("warnings.warn", "pprint.pprint"):
        flow.inspected(cargo)
    elif name in _SPELLS:
        flow.printed(module, call, cargo)
    elif name in _COPIES or (torch_names.is_op_enum(name) and cargo.form is Form.OP):
        flow.carry(module, call, cargo)
    elif name in _LISTS:
        flow.carry(module, call, element and element.packed(Slot.ITEM))
    elif builtin == "next":
        flow.carry(module, call, element if argument.position == 0 else cargo)
    elif builtin in ("zip", "enumerate"):
        index = 1 if builtin == "enumerate" else argument.position
        flow.carry(module, call, element and element.packed(Slot.ITEM, index).packed(Slot.ITEM))
    elif cargo.form is Form.ENUM and not cargo.layers and (builtin == "vars" or name in _MAPPINGS):
        flow.carry(module, call, cargo)
    elif cargo.form is Form.ENUM and name.startswith("inspect.getmembers"):
        flow.pick(module, call, None)
    elif name in _MAPPINGS:
        for entry in _entries(argument):
            flow.carry(module, call, entry)
    elif builtin == "getattr" and len(call.args) > 1:
        _getattr(flow, argument)
    elif builtin == "setattr" and argument.position == 2 and (field := text_of(call.args[1])):
        flow.store_attribute(module, call.args[0], field, cargo)
    elif name in _RECORDS and argument.keyword:
        flow.store_field(module, None, argument.keyword, cargo)
    elif name == "dataclasses.field" and argument.keyword in ("default", "default_factory"):
        flow.carry(module, call, cargo if argument.keyword == "default" else cargo.unpacked())
    else:
        return False
    return True


def _getattr(flow: Flow, argument: Argument) -> None:
    module, call, _, cargo = argument[:4]
    if argument.position == 2:
        flow.carry(module, call, cargo)
    elif argument.position == 0 and (name := text_of(call.args[1])):
        flow.read_attribute(module, call, name, cargo)
    elif argument.position == 0 and cargo.form is Form.ENUM and not cargo.layers:
        flow.pick(module, call, None)
    elif argument.position == 0:
        flow.lose(module, call, cargo, "AVG is inside an object that is read with `getattr`")
    else:
        flow.inspected(cargo)


def through_method(flow: Flow, argument: Argument) -> bool:
    """Follow the cargo through what looks like a method of a container or a logger. Return whether it does."""
    module, call, callee, cargo = argument[:4]
    if not isinstance(callee, ast.Attribute):
        return False
    name, container, element = callee.attr, callee.value, cargo.iterated()
    if name in LOGS or name in ("index", "count", "remove", "discard") or _CHECKS.fullmatch(name):
        flow.printed(module, call, cargo)
    elif name in ("get", "pop", "setdefault") and argument.position == 0:
        flow.inspected(cargo)
    elif name in ("get", "pop", "setdefault") and argument.position == 1 and len(call.args) == 2:
        flow.carry(module, call, cargo)
        if name == "setdefault":
            flow.fill(module, container, cargo.packed(Slot.VALUE, constant_key(call.args[0])))
    elif (name in ("append", "add") and len(call.args) == 1 and not call.keywords) or name == "insert":
        flow.fill(module, container, cargo.packed(Slot.ITEM))
    elif name == "extend" and element:
        flow.fill(module, container, element.packed(Slot.ITEM))
    elif name == "update" and (entries := _entries(argument)):
        for entry in entries:
            flow.fill(module, container, entry)
    else:
        return False
    return True


def _entries(argument: Argument) -> list[Cargo]:
    """Return what a mapping holds after `dict(argument)` or `update(argument)`."""
    cargo = argument.cargo
    if argument.by_keyword:
        return [cargo.packed(Slot.VALUE, argument.keyword)]
    if cargo.outer in (Slot.KEY, Slot.VALUE):
        return [cargo]
    pair = cargo.iterated()
    parts = [(slot, pair.at(index)) for index, slot in enumerate((Slot.KEY, Slot.VALUE))] if pair else []
    return [part.packed(slot) for slot, part in parts if part]
