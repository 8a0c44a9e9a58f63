"""What becomes of AVG when it is an argument of a call."""

from __future__ import annotations

import ast
import re
from typing import TYPE_CHECKING

from avgfix.analysis.semantic.facts import Arrival, Loss
from avgfix.analysis.semantic.library import LOGS, through_function, through_method
from avgfix.analysis.semantic.tracked import Argument, Cargo, Form, Slot, Strength
from avgfix.analysis.semantic.values import Defined, External, Instance, Place, Vague, Value, Values, external_names
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, attribute_read, bound_name, decorated, last_name, root_of
from avgfix.analysis.torch_api import names as torch_names

if TYPE_CHECKING:
    from avgfix.analysis.semantic.flow import Flow

_REDUCTION = re.compile(r"reduce|sync|comm|scatter", re.IGNORECASE)


class Calls:
    USE_HELPERS = "use one of the plugin's helpers, or SUM and a division by the group's size"

    def __init__(self, flow: Flow) -> None:
        self.flow, self.references = flow, flow.references

    def receive(self, module: Module, call: ast.Call, node: ast.expr | ast.keyword, cargo: Cargo) -> None:
        is_partial = bool(call.args) and "functools.partial" in self.flow.resolver.names(module, call.func)
        if is_partial and node is call.args[0]:
            self.flow.carry(module, call, cargo)
            return
        callee, positional = (call.args[0], call.args[1:]) if is_partial else (call.func, call.args)
        if not isinstance(node, ast.keyword):
            index = positional.index(node)
            offset = 0 if not any(isinstance(item, ast.Starred) for item in positional[:index]) else None
            if isinstance(node, ast.Starred):
                if not (element := cargo.iterated()):
                    return
                key, cargo = cargo.layers[0].key, element
                offset = key if offset == 0 and isinstance(key, int) else None
            self._dispatch(Argument(module, call, callee, cargo, node, None if offset is None else index + offset))
        elif node.arg:
            self._dispatch(Argument(module, call, callee, cargo, node.value, None, node.arg, True))
        elif cargo.outer is Slot.VALUE:
            key = cargo.layers[0].key
            keyword = key if isinstance(key, str) else None
            self._dispatch(Argument(module, call, callee, cargo.unpacked(), node.value, None, keyword, True))

    def _dispatch(self, argument: Argument) -> None:
        module, cargo = argument.module, argument.cargo
        callees = self.flow.resolver.values(module, argument.callee)
        if Vague.UNKNOWN in callees and cargo.strength > Strength.FAINT:
            callees = self.references.thorough.values(module, argument.callee)
        if any(map(torch_names.collective, external_names(callees))):
            self._torch_collective(argument, callees)
        for callee in (callees - {Vague.OPEN}) or {Vague.UNKNOWN}:
            if isinstance(callee, External):
                self._external(argument, callee.name)
            elif callee is Vague.UNKNOWN and through_method(self.flow, argument):
                pass
            elif not self._enter(argument, callee):
                self._guess(argument)

    def _lose(self, argument: Argument, cause: str, advice: str = USE_HELPERS) -> None:
        cargo = argument.cargo
        if cargo.form is Form.ENUM and not cargo.layers:
            self.flow.pick_unseen(argument.module, argument.call)
        looks_like_op = argument.keyword in ("op", "reduce_op") or _REDUCTION.search(last_name(argument.callee))
        if cargo.strength is Strength.LIKELY and looks_like_op and not cargo.layers:
            cargo = cargo._replace(strength=Strength.SURE)
        self.flow.lose(argument.module, argument.call, cargo, cause, advice)

    # torch

    def _torch_collective(self, argument: Argument, callees: Values) -> None:
        module, call, callee, cargo = argument[:4]
        if cargo.form is not Form.OP:
            return
        candidates = {torch_names.collective(value.name) if isinstance(value, External) else None for value in callees}
        positions = {candidate.op_position for candidate in candidates if candidate}
        if argument.keyword not in (None, "op") or argument.position not in (None, *positions):
            self.flow.lose(module, call, cargo, "AVG reaches a torch collective, but not as its op")
            return
        self.flow.averaging_calls.append(Place(module, call))
        collective = None if None in candidates else torch_names.common_collective(set(filter(None, candidates)))
        if self._is_coalesced(module, call):
            cause = "AVG is used in a `_coalescing_manager` block, which defers the collective and shares one op"
            self.flow.losses.append(Loss(module, call, cause, "use SUM for the whole block, and divide after it"))
        elif not collective or not isinstance(root_of(callee), ast.Name):
            cause = f"AVG is passed to `{_spelling(callee)}`, which is not sure to be one and the same torch collective"
            self.flow.losses.append(Loss(module, call, cause, self.USE_HELPERS))
        elif self._is_monkeypatched(module, callee, collective.name):
            cause = f"this file replaces torch's `{collective.name}`, so a helper here could end up calling itself"
            self.flow.losses.append(Loss(module, call, cause, "remove the monkeypatch"))
        else:
            placed = argument.keyword or argument.position is not None
            written = placed and callee is call.func and self._is_written_avg(module, argument.node)
            self.flow.arrivals.append(Arrival(module, call, callee, collective, argument.node if written else None))

    def _is_written_avg(self, module: Module, node: ast.expr) -> bool:
        read = attribute_read(node)
        is_plain = read and read[1] == "AVG" and isinstance(root_of(node), ast.Name)
        return bool(is_plain) and self.flow.resolver.is_surely(module, node, torch_names.is_avg)

    def _is_monkeypatched(self, module: Module, callee: ast.expr, name: str) -> bool:
        """Tell whether the callee is an original that was saved before a replacement, which the helpers would call."""
        stores = (node for node in module.attributes.get(name, ()) if isinstance(node.ctx, ast.Store))
        return isinstance(callee, ast.Name) and any(
            torch_names.collective(dotted) for node in stores for dotted in self.flow.resolver.names(module, node)
        )

    def _is_coalesced(self, module: Module, call: ast.Call) -> bool:
        managers: list[ast.expr] = []
        for node in module.ancestors(call):
            if isinstance(node, Function):
                break
            if isinstance(node, ast.With):
                managers += [item.context_expr for item in node.items]
        for manager in managers:  # grows, as variables are traced to what they were assigned
            if isinstance(manager, ast.Name):
                values = [
                    getattr(module.parent[node], "value", None) for node in self.flow.resolver.bindings(module, manager)
                ]
                managers += [value for value in values if value and value not in managers]
        return any(
            name.endswith("._coalescing_manager")
            for manager in managers
            for node in ast.walk(manager)
            if isinstance(node, ast.Call)
            for name in self.flow.resolver.names(module, node.func)
        )

    def _external(self, argument: Argument, name: str) -> None:
        module, call, _, cargo = argument[:4]
        if torch_names.collective(name) or through_function(self.flow, argument, name):
            return
        if name.startswith(f"{torch_names.PLUGIN}."):
            self.flow.accounted = True
            if cargo.form is Form.OP:
                self.flow.averaging_calls.append(Place(module, call))
        elif torch_names.takes_op_by_name(name) and cargo.form is not Form.ENUM:
            if "Partial" in name:
                cause = "a `Partial` placement of AVG sends AVG to the backend when the tensor is redistributed"
                advice = 'divide the local tensor by the mesh\'s size, and use Partial("sum")'
            else:
                cause = f"AVG is passed to the functional collective `{name.rpartition('.')[2]}`, which has no helper"
                advice = 'pass "sum", and divide the result by the group\'s size'
            if not cargo.layers or cargo.strength is Strength.SURE:
                self.flow.losses.append(Loss(module, call, cause, advice))
        elif name.rpartition(".")[2] in LOGS:
            self.flow.printed(module, call, cargo)
        else:
            spelled = _spelling(argument.callee) if name.startswith((".", "builtins.")) else name
            self._lose(argument, f"AVG is passed to `{spelled}`, which avgfix cannot rewrite")

    # The tree's own functions

    def _enter(self, argument: Argument, callee: Value) -> bool:
        """Pass the cargo to a function, class or callable object of the tree. Return whether it has a place there."""
        if not isinstance(callee, Defined | Instance):
            return False
        resolver, (home, node) = self.flow.resolver, callee.place
        if not self.references.project.has(home.path):
            return False
        if isinstance(callee, Defined) and isinstance(node, Function):
            is_super = isinstance(argument.callee, ast.Attribute) and last_name(argument.callee.value) == "super"
            if callee.bound and not is_super and bound_name(node) != "__init__":
                for override in self.references.overrides(callee.place, reach=self.flow.reach(argument.cargo)):
                    self._bind_parameters(argument, override, bound=True)
            return self._bind_parameters(argument, callee.place, bound=callee.bound)
        for name in ("__init__",) if isinstance(callee, Defined) else ("__call__", "forward"):
            methods = [value for value in resolver.member(Instance(callee.place), name) if isinstance(value, Defined)]
            if methods:
                entered = [self._enter(argument, method) for method in methods]
                return all(entered)
        return isinstance(callee, Defined) and self._fill_record(argument, callee.place)

    def _bind_parameters(self, argument: Argument, function: Place, *, bound: bool) -> bool:
        module, node = function
        assert isinstance(node, Function)
        signature, cargo = node.args, argument.cargo
        positional = [*signature.posonlyargs, *signature.args][bound:]
        if argument.by_keyword:
            named = [*signature.args[bound and not signature.posonlyargs :], *signature.kwonlyargs]
            given = {key.arg for key in argument.call.keywords}
            receivers = [
                item
                for item in named
                if item.arg == argument.keyword or (not argument.keyword and item.arg not in given)
            ]
            rest, packed = signature.kwarg, cargo.packed(Slot.VALUE, argument.keyword)
        else:
            index = argument.position
            receivers = positional if index is None else positional[index : index + 1]
            rest, packed = signature.vararg, cargo.packed(Slot.ITEM, None if index is None else index - len(positional))
        is_placed = argument.keyword or argument.position is not None
        for receiver in receivers:
            self.flow.bind(Place(module, receiver), cargo if is_placed else cargo.weakened(Strength.LIKELY))
        if rest and not (receivers and is_placed):
            self.flow.bind(Place(module, rest), packed)
        return bool(receivers or rest)

    def _fill_record(self, argument: Argument, owner: Place) -> bool:
        """Store the cargo in a field of a dataclass, or of another class that is made from its annotations."""
        fields = [
            statement.target.id
            for _, node in reversed(self.flow.resolver.lineage(owner))
            for statement in getattr(node, "body", ())
            if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
            if "ClassVar" not in ast.unparse(statement.annotation)
        ]
        receivers = [
            (index, name)
            for index, name in enumerate(dict.fromkeys(fields))
            if (name == argument.keyword if argument.keyword else argument.position in (None, index))
        ]
        is_tuple = any(last_name(base) == "NamedTuple" for base in getattr(owner.node, "bases", ()))
        for index, name in receivers:
            self.flow.store_field(owner.module, owner, name, argument.cargo)
            if is_tuple:
                as_item = argument.cargo.packed(Slot.ITEM, index).weakened(Strength.LIKELY)
                self.flow.carry(argument.module, argument.call, as_item)
        return bool(receivers)

    def _guess(self, argument: Argument) -> None:
        """Report a call that cannot be resolved, and fix the tree's own methods that it may reach."""
        callee, cargo = argument.callee, argument.cargo
        if isinstance(callee, ast.Attribute) and cargo.strength > Strength.FAINT:
            guess = argument._replace(cargo=cargo.weakened(Strength.LIKELY))
            for method in self.references.methods(callee.attr, argument.module):
                self._bind_parameters(guess, method, bound=not decorated(method.node, "staticmethod"))
        advice = f"{self.USE_HELPERS}. If it is the tree's own code, annotate the object with its class"
        self._lose(argument, f"AVG is passed to `{_spelling(callee)}`, which cannot be followed", advice)


def _spelling(node: ast.expr) -> str:
    """Spell a callee briefly, as `a.b.c` or `...().c`."""
    if isinstance(node, ast.Attribute):
        return f"{_spelling(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "(...)"
