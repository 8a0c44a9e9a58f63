"""Follows a value from its source along the ordinary ways, and yields a fact for each thing that happens to it.

The ordinary ways are variables, conditionals, defaults, parameters, returns, attributes and literal tables.
Anywhere else the value is lost, which is a fact too.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from avgfix.analysis.semantic import calls, storage, tables
from avgfix.analysis.semantic.facts import Carry, Events, Fact, Held, Use, given_up, lost
from avgfix.analysis.semantic.references import References
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import bound_name, default_of, last_name

_MAX_STEPS = 1000  # for each source. The longest flow among verl's neighbours has 60.


class Flow:
    """Carries values forwards from where `add` puts them. Iterate over it for the facts.

    `add` may be called during the iteration, for a value that a fact gives rise to.
    """

    def __init__(self, references: References, goes_on: Callable[[Carry], bool] = lambda carry: True) -> None:
        """`goes_on` is asked before each step, and can end a path."""
        self._references = references
        self._goes_on = goes_on
        self._pending: list[Events] = []
        self._seen: set[Carry] = set()
        self._steps_left = 0

    def add(self, module: Module, node: ast.AST, held: Held = Held()) -> Flow:  # noqa: B008
        self._pending.append(iter([Carry(module, node, held)]))
        self._steps_left += _MAX_STEPS
        return self

    def __iter__(self) -> Iterator[Fact]:
        while self._pending:
            event = next(self._pending[-1], None)
            if event is None:
                self._pending.pop()
            elif isinstance(event, Fact):
                yield event
            elif event not in self._seen:
                if not self._steps_left:
                    self._pending.clear()
                    yield given_up(*event, "goes to very many places")
                    continue
                self._steps_left -= 1
                self._seen.add(event)
                if self._goes_on(event):
                    self._pending.append(_step(self._references, *event))


def is_only_looked_at(references: References, module: Module, node: ast.AST) -> bool:
    """Tell whether a value is compared or printed, and has no other use."""
    is_looked_at = False
    for fact in Flow(references).add(module, node):
        if fact.use not in (Use.TESTED, Use.IDENTIFIED) and fact.attribute != "name":
            return False
        is_looked_at = True
    return is_looked_at


def _step(references: References, module: Module, node: ast.AST, held: Held) -> Events:
    """Go from an expression that holds the value to the node around it."""
    tested = Fact(Use.TESTED, module, node, held)
    match parent := module.parent[node]:
        case ast.Expr() | ast.arg():
            pass
        case ast.FunctionDef(returns=annotation) | ast.AnnAssign(annotation=annotation) if node is annotation:
            pass
        case ast.IfExp(test) if node is test:
            yield tested
        case ast.BoolOp(ast.And(), [*guards, _]) if node in guards:
            yield tested
        case ast.IfExp() | ast.BoolOp() | ast.Await():
            yield Carry(module, parent, held)
        case ast.If() | ast.While() | ast.Assert() | ast.UnaryOp() | ast.FormattedValue():
            yield tested
        case ast.match_case() | ast.MatchValue() | ast.MatchClass():
            yield tested
        case ast.Match(_, cases) if not any(_captures(case.pattern) for case in cases):
            yield tested
        case ast.BinOp(ast.Constant(str()), ast.Mod()):
            yield tested
        case ast.Compare(left, operators, others):
            is_identity = any(isinstance(operator, ast.Is | ast.IsNot) for operator in operators)
            has_constant = any(isinstance(side, ast.Constant) for side in (left, *others))
            if is_identity and not has_constant:
                yield Fact(Use.IDENTIFIED, module, node, held)
            else:
                yield tested

        case ast.Assign(targets):
            for target in targets:
                yield from storage.assign(references, module, target, held)
        case ast.AnnAssign(target):
            yield from storage.assign(references, module, target, held)
        case ast.NamedExpr(target):
            yield Carry(module, parent, held)
            yield from storage.assign(references, module, target, held)
        case ast.arguments(positional_only, ordinary, _, keyword_only):
            for parameter in (*positional_only, *ordinary, *keyword_only):
                if default_of(parent, parameter) is node:
                    yield from storage.read_variable(references, module, parameter, held)
        case ast.Return():
            yield from storage.give_back(references, module, node, held)
        case ast.Lambda() if getattr(module.parent[parent], "arg", None) == "default_factory":
            factory_user = module.parent[module.parent[parent]]
            if last_name(factory_user).lower() == "field":
                yield Carry(module, factory_user, held)
            else:
                yield lost(module, node, held, "is made by a factory")

        case ast.Tuple() | ast.List() | ast.Set() | ast.Dict():
            yield tables.put(module, parent, node, held)
        case ast.Subscript(_, key) if node is key:
            is_a_dict = references.resolver.is_surely(module, parent.value, lambda name: name == "builtins.dict()")
            if is_a_dict and isinstance(parent.ctx, ast.Load):
                yield tested
            else:
                yield lost(module, parent, held, "is used as a key")
        case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store() | ast.Del()):
            yield tested
        case ast.Subscript(_, key):
            yield from tables.look_up(module, parent, key, held)
        case ast.Attribute():
            yield from storage.open_attribute(references, module, parent, held)
        case ast.comprehension(_, iterable) if node is not iterable:
            yield tested
        case ast.For() | ast.comprehension():
            yield from storage.loop_over(references, module, node, held)

        case ast.Call(function) if node is function and held.table:
            yield lost(module, parent, held, "is in a table that is called")
        case ast.Call(function) if node is function:
            yield Fact(Use.CALLED, module, parent, held)
        case ast.Call():
            yield from calls.receive(references, module, parent, node, held)
        case ast.keyword() if isinstance(call := module.parent[parent], ast.Call):
            yield from calls.receive(references, module, call, node, held)
        case ast.Starred() if isinstance(call := module.parent[parent], ast.Call):
            yield from calls.receive(references, module, call, parent, held)
        case _:
            yield lost(module, node, held, "is used in an unusual way")


def _captures(pattern: ast.pattern) -> bool:
    return any(bound_name(part) for part in ast.walk(pattern) if isinstance(part, ast.pattern))
