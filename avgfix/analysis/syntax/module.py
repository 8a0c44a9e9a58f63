"""One parsed file: its nodes indexed by name, and Python's rules of scope."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from avgfix.analysis.syntax.nodes import Comprehension, Definition, Function, attribute_read, bound_name, last_name
from avgfix.analysis.syntax.source import Source, parse, span_of

_Node = TypeVar("_Node", bound=ast.AST)
_NAMING = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
_SINGLETONS = {"ctx", "op", "ops"}  # the parser shares these nodes, so they have no one parent


def _grouped(nodes: Iterable[_Node], scope_of: Callable[[_Node], ast.AST]) -> dict[ast.AST, list[_Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[scope_of(node)].append(node)
    return groups


class Module:
    def __init__(self, source: Source) -> None:
        self.source, self.path = source, source.path
        self.tree = parse(source.text, source.path)
        self.parent: dict[ast.AST, ast.AST] = {}
        self.loads: defaultdict[str, list[ast.Name]] = defaultdict(list)
        self.bindings: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.attributes: defaultdict[str, list[ast.Attribute]] = defaultdict(list)
        self.strings: defaultdict[str, list[ast.Constant]] = defaultdict(list)
        self.aliases: list[ast.alias] = []
        self._declarations: list[ast.Global | ast.Nonlocal] = []
        self._variables: dict[str, dict[ast.AST, list[ast.AST]]] = {}
        self._scopes: dict[str, set[ast.AST]] = {}
        self._reads: dict[str, dict[ast.AST, list[ast.Name]]] = {}
        self._positions: dict[ast.stmt, tuple[list[ast.stmt], int]] = {}
        self._index()

    def _index(self) -> None:
        """Walk the tree once, without recursion: valid files can be nested thousands deep."""
        parents = self.parent
        pending: list[ast.AST] = [self.tree]
        while pending:
            node = pending.pop()
            if type(node) is ast.Name:
                (self.loads if type(node.ctx) is ast.Load else self.bindings)[node.id].append(node)
                continue
            if type(node) is ast.Constant:
                if type(node.value) is str:
                    self.strings[node.value].append(node)
                continue
            if type(node) is ast.Attribute:
                self.attributes[node.attr].append(node)
            elif type(node) is ast.alias:
                self.aliases.append(node)
                self.bindings[bound_name(node)].append(node)
            elif type(node) is ast.arg or isinstance(node, _NAMING):
                self.bindings[bound_name(node)].append(node)
            elif isinstance(node, (ast.Global, ast.Nonlocal)):
                self._declarations.append(node)
            for field in node._fields:
                if field not in _SINGLETONS:
                    value = getattr(node, field, None)
                    for child in value if type(value) is list else (value,):
                        if isinstance(child, ast.AST):
                            parents[child] = node
                            pending.append(child)

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parent:
            node = self.parent[node]
            yield node

    def statement(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self.parent[node]
        return node

    def position(self, statement: ast.stmt) -> tuple[list[ast.stmt], int]:
        """Return the list of statements that holds this one, and its index there."""
        if statement not in self._positions:
            for field in ("body", "orelse", "finalbody"):
                block = getattr(self.parent[statement], field, [])
                self._positions.update((node, (block, index)) for index, node in enumerate(block))
        return self._positions[statement]

    def block(self, statement: ast.stmt) -> list[ast.stmt]:
        return self.position(statement)[0]

    def following(self, statement: ast.stmt) -> list[ast.stmt]:
        block, index = self.position(statement)
        return block[index + 1 :]

    def call_of(self, callee: ast.AST) -> ast.Call | None:
        """Return the call in which this node is the function."""
        parent = self.parent[callee]
        return parent if isinstance(parent, ast.Call) and parent.func is callee else None

    def call_around(self, node: ast.AST) -> ast.Call | None:
        """Return the nearest call that has this node among its arguments."""
        for parent in self.ancestors(node):
            if isinstance(parent, ast.stmt):
                break
            if isinstance(parent, ast.Call) and parent.func is not node:
                return parent
            node = parent
        return None

    def assigned_to(self, target: ast.AST) -> ast.expr | None:
        """Return the expression that is plainly assigned to a target, also in `a, b = x, y`."""
        parent = self.parent[target]
        if isinstance(parent, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
            return parent.value
        if isinstance(parent, (ast.Tuple, ast.List)):
            whole = self.assigned_to(parent)
            if isinstance(whole, (ast.Tuple, ast.List)) and len(whole.elts) == len(parent.elts):
                starred = any(isinstance(element, ast.Starred) for element in (*whole.elts, *parent.elts))
                return None if starred else whole.elts[parent.elts.index(target)]  # type: ignore[arg-type]
        return None

    def attribute_reads(self, name: str) -> list[ast.expr]:
        reads: list[ast.expr] = [node for node in self.attributes.get(name, ()) if type(node.ctx) is ast.Load]
        for parent in (self.parent[string] for string in self.strings.get(name, ())):
            node = (self.call_of(parent) if last_name(parent) == "attrgetter" else None) or parent
            if isinstance(node, (ast.Call, ast.Subscript)) and (read := attribute_read(node)) and read[1] == name:
                reads.append(node)
        return reads

    def scope(self, node: ast.AST) -> ast.AST:
        """Return the function, class, comprehension or module in which a node is evaluated."""
        is_walrus = isinstance(walrus := self.parent.get(node), ast.NamedExpr) and walrus.target is node
        child, grandchild = node, node
        for parent in self.ancestors(node):
            if isinstance(parent, Function) and (isinstance(node, ast.arg) or child is parent.body):
                return parent
            if isinstance(parent, Definition) and isinstance(child, ast.stmt):
                return parent
            if isinstance(parent, Comprehension) and not is_walrus and grandchild is not parent.generators[0].iter:
                return parent
            child, grandchild = parent, child
        return self.tree

    def _declaration(self, scope: ast.AST, name: str) -> ast.AST | None:
        return next((node for node in self._declarations if name in node.names and self.scope(node) is scope), None)

    def owner(self, binding: ast.AST) -> ast.AST:
        """Return the scope whose variable a binding sets, after `global` and `nonlocal`."""
        scope, name = self.scope(binding), bound_name(binding)
        declaration = self._declaration(scope, name)
        if isinstance(declaration, ast.Nonlocal) and scope is not self.tree:
            return self._enclosing_owner(self.scope(scope), name)
        return self.tree if declaration else scope

    def bindings_in(self, scope: ast.AST, name: str) -> list[ast.AST]:
        if name not in self._variables:
            self._variables[name] = _grouped(self.bindings.get(name, ()), self.owner)
        return self._variables[name].get(scope, [])

    def _binding_scopes(self, name: str) -> set[ast.AST]:
        if name not in self._scopes:
            self._scopes[name] = set(map(self.scope, self.bindings.get(name, ())))
        return self._scopes[name]

    def _enclosing_owner(self, scope: ast.AST, name: str) -> ast.AST:
        while scope is not self.tree:
            if not isinstance(scope, ast.ClassDef):
                declaration = self._declaration(scope, name)
                if isinstance(declaration, ast.Global):
                    break
                if not declaration and scope in self._binding_scopes(name):
                    return scope
            scope = self.scope(scope)
        return self.tree

    def variable_scope(self, use: ast.Name) -> ast.AST:
        """Return the scope in which a name is looked up."""
        scope = self.scope(use)
        if isinstance(scope, ast.ClassDef):
            own = self.bindings_in(scope, use.id)
            if any(span_of(self.statement(binding))[2:] <= span_of(use)[:2] for binding in own):
                return scope
        return self._enclosing_owner(scope, use.id)

    def loads_in(self, scope: ast.AST, name: str) -> list[ast.Name]:
        """List the reads of a scope's variable."""
        if name not in self._reads:
            self._reads[name] = _grouped(self.loads.get(name, ()), self.variable_scope)
        return self._reads[name].get(scope, [])

    def reaching(self, bindings: Sequence[ast.AST], use: ast.AST | None) -> list[ast.AST]:
        """Drop the bindings that are sure to be overwritten before `use`. None stands for the end of the module."""
        if len(bindings) < 2:
            return list(bindings)
        scope = self.owner(bindings[0])
        path = [] if use is None else [use, *self.ancestors(use)]
        inside = path[: path.index(scope)] if scope in path else path
        blocks = [self.block(node) for node in inside if isinstance(node, ast.stmt)] or [self.tree.body]
        start = (len(self.source.lines) + 1, 0) if use is None else span_of(use)[:2]
        local = [binding for binding in bindings if self.scope(binding) is scope]
        overwrites = [
            span_of(statement)[:2]
            for statement in map(self._unconditional_statement, local)
            if statement and span_of(statement)[2:] <= start and any(statement in block for block in blocks)
        ]
        earliest = max(overwrites, default=(0, 0))
        runs_again = any(
            isinstance(node, ast.For | ast.AsyncFor | ast.While | Function | Comprehension) for node in inside
        )
        return [
            binding
            for binding in bindings
            if binding not in local
            or (earliest <= span_of(binding)[:2] and (runs_again or self._precedes(binding, start)))
        ]

    def _precedes(self, binding: ast.AST, position: tuple[int, int]) -> bool:
        statement = self._unconditional_statement(binding)
        if statement:
            return span_of(statement)[2:] <= position
        return span_of(self.statement(binding))[:2] <= position

    def _unconditional_statement(self, binding: ast.AST) -> ast.stmt | None:
        """Return the binding's statement, if running that statement always replaces the variable."""
        if isinstance(binding, Definition):
            return (
                None if any(last_name(mark) in ("overload", "setter") for mark in binding.decorator_list) else binding
            )
        parent = self.parent[binding]
        replaces = isinstance(parent, (ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign))
        return parent if replaces and isinstance(parent, ast.stmt) and getattr(parent, "value", True) else None
