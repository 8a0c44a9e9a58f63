"""What becomes of a value that is an argument of a call."""

from __future__ import annotations

import ast

from avgfix.analysis.semantic.arguments import Argument, arguments_of, parameters_for
from avgfix.analysis.semantic.facts import Bind, Carry, Events, Fact, Use, elements, escape
from avgfix.analysis.semantic.library import Library
from avgfix.analysis.semantic.tracked import Certainty, Slot, Tracked
from avgfix.analysis.semantic.values import (
    UNKNOWN,
    Defined,
    External,
    Instance,
    Place,
    Unknown,
    Value,
    Values,
    in_order,
)
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, attribute_read, last_name, spelling


class Calls(Library):
    def receive(self, module: Module, call: ast.Call, node: ast.AST, value: Tracked) -> Events:
        """`node` is the argument, with its star if it has one, and `value` is what stands behind the star."""
        is_partial = bool(call.args) and "functools.partial" in self.resolver.names(module, call.func)
        if is_partial and node is call.args[0]:
            yield Carry(module, call, value)
            return
        argument = next(item for item in arguments_of(call, is_partial=is_partial) if item.node is node)
        key = value.layers[0].key if value.layers else None
        if isinstance(node, ast.Starred):
            before = call.args[is_partial : call.args.index(node)]
            is_placed = value.outer is Slot.ITEM and not any(isinstance(item, ast.Starred) for item in before)
            argument = argument._replace(position=len(before) + key if is_placed and isinstance(key, int) else None)
            for element in elements(module, node.value, value):
                yield from [element] if isinstance(element, Fact) else self._dispatch(module, argument, element)
        elif argument.is_placed or not argument.is_named:
            yield from self._dispatch(module, argument, value)
        elif value.outer is Slot.VALUE:
            yield from self._dispatch(
                module, argument._replace(keyword=key if isinstance(key, str) else None), value.unpacked()
            )
        elif value.outer is not Slot.KEY:
            yield escape(module, call, value, "is unpacked with `**` from something that cannot be followed")

    def callees(self, module: Module, callee: ast.expr, certainty: Certainty) -> Values:
        quick = self.resolver.values(module, callee)
        if certainty is Certainty.FAINT or (quick and all(isinstance(value, External) for value in quick)):
            return quick or UNKNOWN
        return self.thorough.values(module, callee) or UNKNOWN

    def _dispatch(self, module: Module, argument: Argument, value: Tracked) -> Events:
        for callee in in_order(self.callees(module, argument.callee, value.certainty)):
            if isinstance(callee, Unknown):
                yield from self._guess(module, argument, value)
            else:
                yield from self._enter(module, argument, value, callee)

    def _guess(self, module: Module, argument: Argument, value: Tracked) -> Events:
        """Try all that the tree has under a method's name, and then the methods of containers and loggers."""
        read = attribute_read(argument.callee)
        namesakes = self.thorough.by_name(read[1], module, value.certainty) if read else UNKNOWN
        for callee in in_order(namesakes):
            if isinstance(callee, Defined | Instance) or (isinstance(callee, External) and "()" not in callee.name):
                yield from self._enter(module, argument, value.doubted(), callee, is_guess=True)
        known = self.through_method(module, argument, value)
        yield from known or [_passed(module, argument, value, None)]
        if known and namesakes >= UNKNOWN:
            yield _passed(module, argument, value.doubted(), None)

    def _enter(
        self, module: Module, argument: Argument, value: Tracked, callee: Value, *, is_guess: bool = False
    ) -> Events:
        if isinstance(callee, External):
            is_direct = argument.callee is argument.call.func  # not through a `partial`
            known = self.through_function(module, argument, value, callee.name) if is_direct else None
            if "()." in callee.name or callee.name.startswith(("logging.", "loguru.", "os.environ.")):
                known = self.through_method(module, argument, value)
            yield from known or [_passed(module, argument, value, callee.name)]
            return
        is_inside = isinstance(callee, Defined | Instance) and self.references.project.has(callee.place.module.path)
        events = list(self._into(module, argument, value, callee)) if is_inside else []
        yield from events or ([] if is_guess else [_passed(module, argument, value, None)])

    def _into(self, module: Module, argument: Argument, value: Tracked, callee: Value) -> Events:
        """Yield where the value goes in a function, class or callable object of the tree."""
        assert isinstance(callee, Defined | Instance)
        if isinstance(callee, Defined) and isinstance(callee.place.node, Function):
            yield from self._bind_parameters(module, argument, value, callee)
            return
        resolver = self.resolver if value.certainty is Certainty.FAINT else self.thorough
        instance = callee if isinstance(callee, Instance) else Instance(callee.place, is_exact=True)
        names = ("__call__", "forward") if isinstance(callee, Instance) else ("__new__", "__init__")
        for name in names:
            for method in in_order(resolver.member(instance, name)):
                if isinstance(method, Defined) and isinstance(method.place.node, Function):
                    yield from self._bind_parameters(module, argument, value, method)
        if isinstance(callee, Defined) and not callee.place.module.bindings_in(callee.place.node, "__init__"):
            yield from self._fill_record(module, argument, value, callee.place)

    def _bind_parameters(self, module: Module, argument: Argument, value: Tracked, function: Defined) -> Events:
        home, node = function.place
        assert isinstance(node, Function)
        signature = node.args
        for parameter in parameters_for(argument, signature, is_bound=function.is_bound):
            if parameter is signature.kwarg:
                yield Bind(home, parameter, value.packed(Slot.VALUE, argument.keyword))
            elif parameter is signature.vararg:
                named = len([*signature.posonlyargs, *signature.args]) - function.is_bound
                index = None if argument.position is None else argument.position - named
                yield Bind(home, parameter, value.packed(Slot.ITEM, index))
            else:
                yield Bind(home, parameter, value if argument.is_placed else value.doubted())
        if decorator := self.resolver.opaque_decorator(function.place):
            cause = f"passes through the decorator `{spelling(decorator)}`"
            yield escape(module, argument.call, value.doubted(), cause)

    def _fill_record(self, module: Module, argument: Argument, value: Tracked, owner: Place) -> Events:
        """Store the value in a field of a dataclass, or of another class that is made from its annotations."""
        lineage = self.resolver.lineage(owner)
        fields = {
            statement.target.id: ast.unparse(statement)
            for _, node in reversed(lineage)
            for statement in getattr(node, "body", ())
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
            if "ClassVar" not in ast.unparse(statement.annotation)
        }
        bases = [last_name(base) for _, node in lineage for base in getattr(node, "bases", ())]
        marks = [
            *fields.values(),
            *(ast.unparse(mark) for _, node in lineage for mark in getattr(node, "decorator_list", ())),
        ]
        is_shuffled = not argument.is_named and any(
            hint in text.lower() for text in marks for hint in ("kw_only", "init=")
        )
        for index, (name, text) in enumerate(fields.items()):
            if is_shuffled or argument.may_be(index, name):
                if "InitVar" in text:
                    yield escape(module, argument.call, value, "is passed for an `InitVar`")
                elif "TypedDict" in bases:
                    yield Carry(module, argument.call, value.packed(Slot.VALUE, name))
                    continue
                elif "NamedTuple" in bases:
                    yield Carry(module, argument.call, value.packed(Slot.ITEM, index).doubted())
                yield Fact(Use.STORED, module, argument.call, value, name)
                yield from self.set_field(owner.module, owner, name, value.doubted() if is_shuffled else value)


def _passed(module: Module, argument: Argument, value: Tracked, callee: str | None) -> Fact:
    return Fact(Use.PASSED, module, argument.call, value, callee, argument)
