"""Follows one mention of AVG through variables, containers, attributes and returns, until each path ends.

Every kind of node that is not handled here loses the trail, and a lost trail is reported.
"""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable

from avgfix.analysis.semantic.calls import Calls
from avgfix.analysis.semantic.facts import Arrival, Loss
from avgfix.analysis.semantic.references import Match, Reach, References
from avgfix.analysis.semantic.tracked import Cargo, Form, Slot, Strength, constant_key
from avgfix.analysis.semantic.values import Defined, External, Instance, Namespace, Place, class_of
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, base_of, bound_name, decorated, default_of, last_name, text_of

_MAX_LAYERS = 5
# Attributes with common names can lead everywhere.
_MAX_STEPS = {Strength.FAINT: 1000, Strength.LIKELY: 5000, Strength.SURE: 5000}
_KEEPS_AN_OPS_NAME = ("lower", "upper", "casefold", "strip", "split", "rsplit", "rpartition", "removeprefix", "value")
_FOLLOW_BY_HAND = "make sure that it ends in one of the plugin's helpers, then suppress this finding"
_FRESH = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.Constant)
_FRESH_CALLS = ("dict", "list", "set", "defaultdict", "OrderedDict", "deque", "copy", "deepcopy", "field")
_UNREAD = ("clear", "append", "add", "extend", "insert", "update", "remove", "discard", "index", "count")


class Flow:
    def __init__(self, references: References) -> None:
        self.references, self.resolver = references, references.resolver
        self.arrivals: list[Arrival] = []
        self.losses: list[Loss] = []
        self.averaging_calls: list[Place] = []
        self.picks: dict[Place, Strength] = {}  # where AVG can be picked from the ReduceOp class
        self.accounted = False
        self._calls = Calls(self)
        self._pending: deque[tuple[Module, ast.AST, Cargo]] = deque()
        self._seen: set[tuple[ast.AST, Cargo]] = set()

    def follow(self, place: Place, cargo: Cargo) -> None:
        self.carry(*place, cargo)
        for _ in range(_MAX_STEPS[cargo.strength]):
            if not self._pending:
                return
            self._step(*self._pending.popleft())
        self._pending.clear()
        self.lose(*place, cargo, "AVG spreads too widely to follow")

    def carry(self, module: Module, node: ast.AST, cargo: Cargo | None) -> None:
        """Note that an expression can evaluate to this cargo."""
        if cargo and (node, cargo) not in self._seen:
            self._seen.add((node, cargo))
            if len(cargo.layers) > _MAX_LAYERS:
                self.lose(module, node, cargo, "AVG is packed too deeply in containers to follow")
            else:
                self._pending.append((module, node, cargo))

    def lose(self, module: Module, node: ast.AST, cargo: Cargo, cause: str, advice: str = _FOLLOW_BY_HAND) -> None:
        if cargo.strength is Strength.SURE:
            self.losses.append(Loss(module, node, cause, advice))

    def reach(self, cargo: Cargo) -> Reach:
        if cargo.strength is Strength.SURE:
            return Reach.VITAL
        return Reach.NARROW if cargo.strength is Strength.FAINT and cargo.form is not Form.ENUM else Reach.ALL

    def inspected(self, cargo: Cargo) -> None:
        """Note that the cargo is compared or printed, which is harmless."""
        self.accounted |= cargo.strength is Strength.SURE

    def printed(self, module: Module, node: ast.AST, cargo: Cargo) -> None:
        self.inspected(cargo)
        if cargo.strength > Strength.FAINT:
            self.carry(module, node, Cargo(Form.TEXT, Strength.FAINT))

    def _step(self, module: Module, node: ast.AST, cargo: Cargo) -> None:
        parent = module.parent[node]
        handler: Callable[..., None] | None = getattr(self, f"_in_{type(parent).__name__.lower()}", None)
        if getattr(parent, "test", None) is node or isinstance(parent, (ast.Compare, ast.MatchValue, ast.Assert)):
            self.inspected(cargo)
        elif node is getattr(parent, "annotation", None) or node is getattr(parent, "returns", None):
            pass
        elif isinstance(parent, (ast.IfExp, ast.BoolOp, ast.Await)):
            self.carry(module, parent, cargo)
        elif handler:
            handler(module, parent, node, cargo)
        elif not isinstance(parent, ast.Expr):
            self.lose(module, node, cargo, "AVG is used in a way that cannot be followed")

    # Each `_in_*` method takes the parent node, and the child that carries the cargo.

    def _in_unaryop(self, module: Module, parent: ast.UnaryOp, node: ast.expr, cargo: Cargo) -> None:
        self.inspected(cargo)

    def _in_formattedvalue(self, module: Module, parent: ast.FormattedValue, node: ast.expr, cargo: Cargo) -> None:
        self.printed(module, module.parent[parent], cargo)

    def _in_joinedstr(self, module: Module, parent: ast.JoinedStr, node: ast.expr, cargo: Cargo) -> None:
        self.printed(module, parent, cargo)

    def _in_binop(self, module: Module, parent: ast.BinOp, node: ast.expr, cargo: Cargo) -> None:
        if isinstance(parent.op, ast.Mod):
            self.printed(module, parent, cargo)
        elif cargo.layers or cargo.strength > Strength.FAINT:
            self.carry(module, parent, cargo.reordered())

    def _in_match(self, module: Module, parent: ast.Match, node: ast.expr, cargo: Cargo) -> None:
        self.inspected(cargo)
        for case in parent.cases:
            for capture in ast.walk(case.pattern):
                if isinstance(capture, (ast.MatchAs, ast.MatchStar)) and capture.name:
                    if capture is not case.pattern and cargo.layers:
                        self.lose(module, node, cargo, "AVG is unpacked by a pattern")
                    else:
                        self.bind(Place(module, capture), cargo)

    def _in_matchmapping(self, module: Module, parent: ast.MatchMapping, node: ast.expr, cargo: Cargo) -> None:
        self.inspected(cargo)

    def _in_tuple(self, module: Module, parent: ast.Tuple | ast.List | ast.Set, node: ast.expr, cargo: Cargo) -> None:
        ordered = not isinstance(parent, ast.Set) and not any(isinstance(item, ast.Starred) for item in parent.elts)
        self.carry(module, parent, cargo.packed(Slot.ITEM, parent.elts.index(node) if ordered else None))

    _in_list = _in_set = _in_tuple

    def _in_starred(self, module: Module, parent: ast.Starred, node: ast.expr, cargo: Cargo) -> None:
        is_argument = isinstance(module.parent[parent], ast.Call)  # the call needs the index, so it unpacks
        self.carry(module, parent, cargo if is_argument else cargo.iterated())

    def _in_dict(self, module: Module, parent: ast.Dict, node: ast.expr, cargo: Cargo) -> None:
        if node in parent.keys:
            self.inspected(cargo)  # a look-up compares keys
            self.carry(module, parent, cargo.packed(Slot.KEY))
        else:
            key = parent.keys[parent.values.index(node)]
            self.carry(module, parent, cargo.packed(Slot.VALUE, constant_key(key)) if key else cargo)

    def _in_listcomp(self, module: Module, parent: ast.expr, node: ast.expr, cargo: Cargo) -> None:
        self.carry(module, parent, cargo.packed(Slot.ITEM))

    _in_setcomp = _in_generatorexp = _in_listcomp

    def _in_dictcomp(self, module: Module, parent: ast.DictComp, node: ast.expr, cargo: Cargo) -> None:
        self.carry(module, parent, cargo.packed(Slot.KEY if node is parent.key else Slot.VALUE))

    def _in_for(self, module: Module, parent: ast.For | ast.comprehension, node: ast.expr, cargo: Cargo) -> None:
        if node is parent.iter:
            self.store(module, parent.target, cargo.iterated())
        else:
            self.inspected(cargo)

    _in_asyncfor = _in_comprehension = _in_for

    def _in_subscript(self, module: Module, parent: ast.Subscript, node: ast.expr, cargo: Cargo) -> None:
        if node is parent.slice:
            self.inspected(cargo)
            if isinstance(parent.ctx, ast.Store):
                self.fill(module, parent.value, cargo.packed(Slot.KEY))
        elif not isinstance(parent.ctx, ast.Load):
            pass
        elif cargo.layers:
            sliced = isinstance(parent.slice, ast.Slice)
            self.carry(module, parent, cargo.reordered() if sliced else cargo.at(constant_key(parent.slice)))
        elif cargo.form is Form.ENUM:
            self.pick(module, parent, parent.slice)
        else:
            self.carry(module, parent, cargo)

    def pick(self, module: Module, node: ast.AST, name: ast.expr | None) -> None:
        if constant_key(name) in (None, "AVG"):
            self.picks[Place(module, node)] = Strength.SURE

    def pick_unseen(self, module: Module, call: ast.Call) -> None:
        """Note that the class goes to code that cannot be read, which may hand back any of its members."""
        names_avg = any(text_of(node) in ("AVG", "avg") for node in ast.walk(call) if isinstance(node, ast.expr))
        self.picks.setdefault(Place(module, call), Strength.SURE if names_avg else Strength.LIKELY)

    def _in_attribute(self, module: Module, parent: ast.Attribute, node: ast.expr, cargo: Cargo) -> None:
        if isinstance(parent.ctx, ast.Load):
            self.read_attribute(module, parent, parent.attr, cargo)

    def read_attribute(self, module: Module, read: ast.expr, name: str, cargo: Cargo) -> None:
        call = module.call_of(read)
        if cargo.layers:
            self._container_method(module, read, name, cargo)
        elif cargo.form is Form.ENUM:
            if name == "AVG":
                self.pick(module, read, None)
            elif name in ("RedOpType", "__members__", "__dict__"):
                self.carry(module, read, cargo)
            elif call and name in ("get", "items", "values"):
                self.pick(module, call, call.args[0] if call.args else None)
        elif name == "name":
            self.inspected(cargo)
            self.carry(module, read, cargo._replace(form=Form.TEXT))
        elif cargo.strength > Strength.FAINT or name in _KEEPS_AN_OPS_NAME:
            self.carry(module, call or read, cargo)

    def _container_method(self, module: Module, read: ast.expr, name: str, cargo: Cargo) -> None:
        call = module.call_of(read)
        is_key, inner = cargo.outer is Slot.KEY, cargo.unpacked()
        if call and name in ("get", "pop", "setdefault", "popleft"):
            by_key = cargo.outer is Slot.VALUE and call.args
            self.carry(module, call, cargo.at(constant_key(call.args[0]) if by_key else None))
        elif call and name in ("keys", "values"):
            self.carry(module, call, inner.packed(Slot.ITEM) if is_key == (name == "keys") else None)
        elif call and name == "items":
            self.carry(module, call, inner.packed(Slot.ITEM, 0 if is_key else 1).packed(Slot.ITEM))
        elif call and name == "copy":
            self.carry(module, call, cargo)
        elif name not in _UNREAD and (
            call or cargo.outer is not Slot.ITEM
        ):  # a named tuple's fields are followed apart
            self.lose(module, call or read, cargo, f"AVG is inside an object whose `{name}` cannot be followed")
        if call and name in ("insert", "remove", "pop", "popleft") and cargo.outer is Slot.ITEM:
            self.fill(module, base_of(read), cargo.reordered())

    def _in_call(self, module: Module, parent: ast.Call, node: ast.expr, cargo: Cargo) -> None:
        if node is not parent.func:
            self._calls.receive(module, parent, node, cargo)
        elif cargo.outer is Slot.RESULT:
            self.carry(module, parent, cargo.unpacked())
        elif cargo.form is Form.ENUM and not cargo.layers and parent.args and last_name(node) == "RedOpType":
            self.pick(module, parent, None)

    def _in_keyword(self, module: Module, parent: ast.keyword, node: ast.expr, cargo: Cargo) -> None:
        call = module.parent[parent]
        if isinstance(call, ast.Call):
            self._calls.receive(module, call, parent, cargo)
        else:
            self.lose(module, node, cargo, "AVG is passed to a class definition")

    def _in_assign(self, module: Module, parent: ast.Assign, node: ast.expr, cargo: Cargo) -> None:
        for target in parent.targets:
            self.store(module, target, cargo)

    def _in_annassign(self, module: Module, parent: ast.AnnAssign, node: ast.expr, cargo: Cargo) -> None:
        self.store(module, parent.target, cargo)

    def _in_augassign(self, module: Module, parent: ast.AugAssign, node: ast.expr, cargo: Cargo) -> None:
        self.fill(module, parent.target, cargo.reordered())

    def _in_namedexpr(self, module: Module, parent: ast.NamedExpr, node: ast.expr, cargo: Cargo) -> None:
        self.store(module, parent.target, cargo)
        self.carry(module, parent, cargo)

    def _in_arguments(self, module: Module, parent: ast.arguments, node: ast.expr, cargo: Cargo) -> None:
        for parameter in (*parent.posonlyargs, *parent.args, *parent.kwonlyargs):
            if default_of(parent, parameter) is node:
                self.bind(Place(module, parameter), cargo)

    def _in_lambda(self, module: Module, parent: ast.Lambda, node: ast.expr, cargo: Cargo) -> None:
        self.carry(module, parent, cargo.packed(Slot.RESULT))

    def _in_return(self, module: Module, parent: ast.AST, node: ast.expr, cargo: Cargo) -> None:
        function = module.scope(parent)
        name = bound_name(function)
        if not isinstance(function, Function) or not name or (name.startswith("__") and name.endswith("__")):
            self.lose(module, node, cargo, "AVG is returned to callers that cannot be found")
        elif (owner := class_of(module, function)) and decorated(function, "property", "cached_property"):
            self.store_field(module, owner, name, cargo)
        else:
            self.bind(Place(module, function), cargo.packed(Slot.RESULT))

    def _in_yield(self, module: Module, parent: ast.Yield, node: ast.expr, cargo: Cargo) -> None:
        self._in_return(module, parent, node, cargo.packed(Slot.ITEM))

    _in_yieldfrom = _in_return

    # Storing

    def store(self, module: Module, target: ast.expr, cargo: Cargo | None) -> None:
        if cargo is None:
            return
        if isinstance(target, ast.Name):
            self.bind(Place(module, target), cargo)
        elif isinstance(target, ast.Attribute):
            self.store_attribute(module, target.value, target.attr, cargo)
        elif isinstance(target, ast.Subscript):
            self.fill(module, target.value, cargo.packed(Slot.VALUE, constant_key(target.slice)))
            if not isinstance(constant_key(target.slice), str):  # the container may as well be a list
                self.fill(module, target.value, cargo.packed(Slot.ITEM).weakened(Strength.LIKELY))
        elif isinstance(target, (ast.Tuple, ast.List)):
            shifted = any(isinstance(element, ast.Starred) for element in target.elts)
            for index, element in enumerate(target.elts):
                if isinstance(element, ast.Starred):
                    self.store(module, element.value, cargo.reordered())
                else:
                    by_index = cargo.outer is Slot.ITEM and not shifted
                    self.store(module, element, cargo.at(index) if by_index else cargo.iterated())

    def bind(self, binding: Place, cargo: Cargo) -> None:
        """Carry the cargo to whatever reads a variable, parameter or function."""
        module, node = binding
        if (node, cargo) in self._seen:
            return
        self._seen.add((node, cargo))
        for reader in self.references.readers(binding, reach=self.reach(cargo)):
            self.carry(*reader, cargo)
        name, scope = bound_name(node), module.owner(node)
        if isinstance(scope, ast.ClassDef):
            self.store_field(module, Place(module, scope), name, cargo)
            if any(last_name(base).endswith("Enum") for base in scope.bases):  # a member can be looked up by name
                self.store_field(module, Place(module, scope), "value", cargo.weakened(Strength.LIKELY))

    def store_attribute(self, module: Module, receiver: ast.expr, name: str, cargo: Cargo) -> None:
        if name == "reduceOp":
            self.lose(module, receiver, cargo, "AVG is set on the options of a ProcessGroup method", Calls.USE_HELPERS)
            return
        for value in self.resolver.values(module, receiver):
            exporter = self.resolver.module_of(value)
            if exporter and (bindings := exporter.bindings_in(exporter.tree, name)):
                for binding in bindings:
                    self.bind(Place(exporter, binding), cargo)
            elif isinstance(value, External | Namespace):
                self.lose(module, receiver, cargo, f"AVG is stored as `{name}` in a module that cannot be followed")
            else:
                self.store_field(module, value.place if isinstance(value, Instance | Defined) else None, name, cargo)

    def store_field(self, module: Module, owner: Place | None, name: str, cargo: Cargo) -> None:
        for reader, match in self.references.field_readers(owner, name, module, reach=self.reach(cargo)):
            # A guess about the ReduceOp class would make any `getattr` on a namesake a mention of AVG.
            if match is Match.KNOWN or cargo.form is not Form.ENUM:
                self.carry(*reader, cargo.weakened(Strength.LIKELY) if match is Match.AMBIGUOUS else cargo)

    def fill(self, module: Module, container: ast.expr, cargo: Cargo) -> None:
        """Note that a container is changed in place, so that it now holds the cargo."""
        if isinstance(container, ast.Subscript):
            self.store(module, container, cargo)
            return
        is_unshared = False
        if isinstance(container, ast.Attribute):
            self.store(module, container, cargo)
            stores = [*module.attributes[container.attr], *module.bindings.get(container.attr, ())]
            is_unshared = any(_is_made_here(module.assigned_to(store)) for store in stores)
        elif isinstance(container, ast.Name):
            bindings = self.resolver.definitions(module, container)
            if isinstance(container.ctx, ast.Store):
                bindings.add(Place(module, container))
            for binding in bindings:
                self.bind(binding, cargo)
            origins = [binding for binding in bindings if not isinstance(binding.node, ast.alias)]
            is_unshared = bool(origins) and all(map(_is_unshared, origins))
        if cargo.layers and not is_unshared:
            self.lose(module, container, cargo, "AVG is put into an object that others may hold too")


def _is_made_here(value: ast.expr | None) -> bool:
    return isinstance(value, _FRESH) or (isinstance(value, ast.Call) and last_name(value) in _FRESH_CALLS)


def _is_unshared(binding: Place) -> bool:
    """Tell whether a container is made by this binding, so that every holder gets it from there."""
    module, node = binding
    parent = module.parent[node]
    if isinstance(parent, ast.arguments):
        return node is parent.kwarg
    return _is_made_here(module.assigned_to(node)) or isinstance(parent, ast.AugAssign)
