"""One step of the flow: from an expression that holds a value to the node around it.

Every kind of node that can hold an expression has an `_in_*` method here, or else is an escape.
"""

from __future__ import annotations

import ast
from collections.abc import Callable

from avgfix.analysis.semantic.calls import Calls
from avgfix.analysis.semantic.facts import Bind, Carry, Events, Fact, Use, elements, escape
from avgfix.analysis.semantic.tracked import Certainty, Slot, Tracked
from avgfix.analysis.semantic.values import UNKNOWN, Defined, Instance, Place, class_of, in_order
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, bound_name, constant_of, decorated, default_of, spelling, text_of

# Nodes that are known to hand a value to code that cannot be followed. One that is not listed escapes too.
ESCAPES = {"ClassDef", "FunctionDef", "AsyncFunctionDef", "Raise", "Slice", "ExceptHandler", "Delete", "Interpolation"}
ESCAPES |= {"TemplateStr", "TypeAlias", "TypeVar", "ParamSpec", "TypeVarTuple", "Expression", "FunctionType"}
_TESTS = ("test", "guard")
_ANNOTATIONS = ("annotation", "returns")


class Steps(Calls):
    def handler(self, kind: type[ast.AST]) -> Callable[..., Events] | None:
        return getattr(self, f"_in_{kind.__name__.lower()}", None)

    def step(self, module: Module, node: ast.AST, value: Tracked) -> Events:
        parent = module.parent[node]
        if any(node is getattr(parent, field, None) for field in _TESTS):
            return self._tested(module, parent, node, value)
        if any(node is getattr(parent, field, None) for field in _ANNOTATIONS) or isinstance(parent, ast.Expr):
            return iter(())
        if handler := self.handler(type(parent)):
            return handler(module, parent, node, value)
        return iter([escape(module, node, value, "is used in a way that cannot be followed")])

    # Each of these takes the parent node, and the child that holds the value.

    def _tested(self, module: Module, parent: ast.AST, node: ast.AST, value: Tracked) -> Events:
        yield Fact(Use.TESTED, module, node, value)

    _in_if = _in_while = _in_assert = _in_unaryop = _in_expr = _in_arg = _tested
    _in_match_case = _in_matchvalue = _in_matchmapping = _in_matchclass = _tested

    def _in_compare(self, module: Module, parent: ast.Compare, node: ast.expr, value: Tracked) -> Events:
        has_constant = any(isinstance(side, ast.Constant) for side in (parent.left, *parent.comparators))
        is_identity = any(isinstance(op, ast.Is | ast.IsNot) for op in parent.ops) and not has_constant
        yield Fact(Use.IDENTIFIED if is_identity else Use.TESTED, module, node, value)

    def _in_ifexp(self, module: Module, parent: ast.expr, node: ast.expr, value: Tracked) -> Events:
        yield Carry(module, parent, value)

    _in_await = _in_ifexp

    def _in_boolop(self, module: Module, parent: ast.BoolOp, node: ast.expr, value: Tracked) -> Events:
        is_guard = isinstance(parent.op, ast.And) and node is not parent.values[-1]
        yield Fact(Use.TESTED, module, node, value) if is_guard else Carry(module, parent, value)

    def _in_formattedvalue(self, module: Module, parent: ast.expr, node: ast.expr, value: Tracked) -> Events:
        yield Fact(
            Use.PRINTED, module, module.parent[parent] if isinstance(parent, ast.FormattedValue) else parent, value
        )

    _in_joinedstr = _in_formattedvalue

    def _in_binop(self, module: Module, parent: ast.BinOp, node: ast.expr, value: Tracked) -> Events:
        other = self.resolver.values(module, parent.left if node is parent.right else parent.right)
        if isinstance(parent.op, ast.Mod) and self.resolver.is_surely(module, parent.left, "builtins.str()".__eq__):
            yield Fact(Use.PRINTED, module, parent, value)
        elif value.layers and not any(isinstance(operand, Instance) for operand in other):
            yield Carry(module, parent, value.reordered())
        else:
            yield escape(module, parent, value, "is given to an operator")

    # Containers

    def _in_tuple(
        self, module: Module, parent: ast.Tuple | ast.List | ast.Set, node: ast.expr, value: Tracked
    ) -> Events:
        is_fixed = isinstance(parent, ast.Tuple) and not any(isinstance(item, ast.Starred) for item in parent.elts)
        yield Carry(module, parent, value.packed(Slot.ITEM, parent.elts.index(node) if is_fixed else None))

    _in_list = _in_set = _in_tuple

    def _in_starred(self, module: Module, parent: ast.Starred, node: ast.expr, value: Tracked) -> Events:
        if isinstance(call := module.parent[parent], ast.Call):
            return self.receive(module, call, parent, value)
        return (
            item if isinstance(item, Fact) else Carry(module, parent, item) for item in elements(module, node, value)
        )

    def _in_dict(self, module: Module, parent: ast.Dict, node: ast.expr, value: Tracked) -> Events:
        if node in parent.keys:
            yield Fact(Use.TESTED, module, node, value)  # a look-up compares keys
            yield Carry(module, parent, value.packed(Slot.KEY))
        else:
            key = parent.keys[parent.values.index(node)]
            yield Carry(module, parent, value.packed(Slot.VALUE, constant_of(key)) if key else value)

    def _in_listcomp(self, module: Module, parent: ast.expr, node: ast.expr, value: Tracked) -> Events:
        yield Carry(module, parent, value.packed(Slot.ITEM))

    _in_setcomp = _in_generatorexp = _in_listcomp

    def _in_dictcomp(self, module: Module, parent: ast.DictComp, node: ast.expr, value: Tracked) -> Events:
        yield Carry(module, parent, value.packed(Slot.KEY if node is parent.key else Slot.VALUE))

    def _in_for(self, module: Module, parent: ast.For | ast.comprehension, node: ast.expr, value: Tracked) -> Events:
        for element in (
            elements(module, node, value) if node is parent.iter else [Fact(Use.TESTED, module, node, value)]
        ):
            yield from [element] if isinstance(element, Fact) else self.assign(module, parent.target, element)

    _in_asyncfor = _in_comprehension = _in_for

    def _in_subscript(self, module: Module, parent: ast.Subscript, node: ast.expr, value: Tracked) -> Events:
        if node is parent.slice:
            yield from self._as_key(module, parent, value)
        elif not isinstance(parent.ctx, ast.Load):
            return
        elif not value.layers:
            yield Fact(Use.OPENED, module, parent, value, text_of(parent.slice))
        elif value.outer is Slot.RESULT:
            yield escape(module, parent, value, "is returned by something that is indexed")
        else:
            is_slice = isinstance(parent.slice, ast.Slice)
            yield Carry(module, parent, value.reordered() if is_slice else value.at(constant_of(parent.slice)))

    def _as_key(self, module: Module, lookup: ast.Subscript, value: Tracked) -> Events:
        yield Fact(Use.TESTED, module, lookup, value)
        if isinstance(lookup.ctx, ast.Store):
            yield from self.fill(module, lookup.value, value.packed(Slot.KEY))
        owners = self.resolver.values(module, lookup.value)
        methods = [self.resolver.member(owner, "__getitem__") for owner in owners if isinstance(owner, Instance)]
        if owners >= UNKNOWN and value.certainty > Certainty.FAINT:
            methods.append(self.thorough.by_name("__getitem__", module, value.certainty))
        for method in (method for values in methods for method in in_order(values)):
            if isinstance(method, Defined) and isinstance(function := method.place.node, Function):
                yield from (Bind(method.place.module, item, value.doubted()) for item in function.args.args[1:])

    def _in_attribute(self, module: Module, parent: ast.Attribute, node: ast.expr, value: Tracked) -> Events:
        if isinstance(parent.ctx, ast.Load):
            return self.open_attribute(module, parent, parent.attr, value)
        return self._tested(module, parent, node, value)

    # Calls

    def _in_call(self, module: Module, parent: ast.Call, node: ast.expr, value: Tracked) -> Events:
        if node is not parent.func:
            yield from self.receive(module, parent, node, value)
        elif value.outer is Slot.RESULT:
            yield Carry(module, parent, value.unpacked())
        elif value.layers:
            yield escape(module, parent, value.doubted(), "is inside something that is called")
        else:
            yield Fact(Use.CALLED, module, parent, value)

    def _in_keyword(self, module: Module, parent: ast.keyword, node: ast.expr, value: Tracked) -> Events:
        if isinstance(call := module.parent[parent], ast.Call):
            return self.receive(module, call, node, value)
        return iter([escape(module, node, value, "is passed to a class definition")])

    def _in_arguments(self, module: Module, parent: ast.arguments, node: ast.expr, value: Tracked) -> Events:
        parameters = (*parent.posonlyargs, *parent.args, *parent.kwonlyargs)
        return (Bind(module, parameter, value) for parameter in parameters if default_of(parent, parameter) is node)

    def _in_lambda(self, module: Module, parent: ast.Lambda, node: ast.expr, value: Tracked) -> Events:
        yield Carry(module, parent, value.packed(Slot.RESULT))

    def _in_return(self, module: Module, parent: ast.AST, node: ast.expr, value: Tracked) -> Events:
        function = module.scope(parent)
        name, owner = bound_name(function), class_of(module, function)
        is_implicit = (name.startswith("__") and name.endswith("__")) or (owner and name == "forward")
        if not isinstance(function, Function) or not name or is_implicit:
            yield escape(module, node, value, "is returned to callers that cannot be found")
            return
        if decorator := self.resolver.opaque_decorator(Place(module, function)):
            yield escape(module, node, value.doubted(), f"is returned through the decorator `{spelling(decorator)}`")
        if owner and decorated(function, "property", "cached_property"):
            yield from self.set_field(module, owner, name, value)
        else:
            yield Bind(module, function, value.packed(Slot.RESULT))

    def _in_yield(self, module: Module, parent: ast.Yield, node: ast.expr, value: Tracked) -> Events:
        return self._in_return(module, parent, node, value.packed(Slot.ITEM))

    def _in_yieldfrom(self, module: Module, parent: ast.YieldFrom, node: ast.expr, value: Tracked) -> Events:
        for element in elements(module, node, value):
            yield from (
                [element]
                if isinstance(element, Fact)
                else self._in_return(module, parent, node, element.packed(Slot.ITEM))
            )
        if not isinstance(module.parent[parent], ast.Expr):  # its value is what the inner generator returns
            yield escape(module, parent, value.doubted(), "may be what a generator returns")

    # Assignments

    def _in_assign(self, module: Module, parent: ast.Assign, node: ast.expr, value: Tracked) -> Events:
        return (event for target in parent.targets for event in self.assign(module, target, value))

    def _in_annassign(self, module: Module, parent: ast.AnnAssign, node: ast.expr, value: Tracked) -> Events:
        return self.assign(module, parent.target, value)

    def _in_augassign(self, module: Module, parent: ast.AugAssign, node: ast.expr, value: Tracked) -> Events:
        if not value.layers:
            yield escape(module, node, value, "is given to an operator")
            return
        held = value.unpacked().packed(Slot.ITEM) if value.outer is Slot.ITEM else value
        yield from self.assign(module, parent.target, held)
        yield from self.fill(module, parent.target, held)

    def _in_namedexpr(self, module: Module, parent: ast.NamedExpr, node: ast.expr, value: Tracked) -> Events:
        yield Bind(module, parent.target, value)
        yield Carry(module, parent, value)

    def _in_withitem(self, module: Module, parent: ast.withitem, node: ast.expr, value: Tracked) -> Events:
        if value.outer is not Slot.ITEM:
            yield escape(module, node, value, "is used as a context manager")
        elif parent.optional_vars:  # `contextmanager` has made this of a generator
            yield from self.assign(module, parent.optional_vars, value.unpacked())

    def _in_match(self, module: Module, parent: ast.Match, node: ast.expr, value: Tracked) -> Events:
        yield Fact(Use.TESTED, module, node, value)
        yield from (event for case in parent.cases for event in self.match(module, case.pattern, value))
