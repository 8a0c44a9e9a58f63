"""One parsed file, with its nodes indexed by name."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from avgfix.analysis.syntax.nodes import attribute_read, bound_name, last_name, text_of
from avgfix.analysis.syntax.source import Source, parse

# The nodes, apart from a Name, that can bind a variable.
BINDERS = {ast.alias, ast.arg, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.ExceptHandler}
BINDERS |= {ast.MatchAs, ast.MatchStar, ast.MatchMapping}
_INDEXED = {*BINDERS, ast.Global, ast.Nonlocal, ast.MatchClass}
# Fields that hold no node, or one that the parser shares and so has no one parent.
_NOT_CHILDREN = {"ctx", "op", "ops", "attr", "arg", "asname", "module", "level", "type_comment", "type_ignores"}
_CHILD_FIELDS = {
    kind: [field for field in kind._fields if field not in _NOT_CHILDREN]
    for kind in vars(ast).values()
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


class Tree:
    """A syntax tree that can be searched by name, and climbed."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = source.path
        self.tree = parse(source.text, source.path)
        self.parent: dict[ast.AST, ast.AST] = {}
        self.loads: defaultdict[str, list[ast.Name]] = defaultdict(list)
        self.bindings: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.attributes: defaultdict[str, list[ast.Attribute]] = defaultdict(list)
        self.strings: defaultdict[str, list[ast.Constant]] = defaultdict(list)
        self.aliases: list[ast.alias] = []
        self.class_patterns: list[ast.MatchClass] = []
        self.declarations: list[ast.Global | ast.Nonlocal] = []
        self._positions: dict[ast.stmt, tuple[list[ast.stmt], int]] = {}
        self._index()

    def _index(self) -> None:
        """Walk the tree once, without recursion: valid files can be nested thousands deep."""
        parents = self.parent  # this loop is the hottest, so it also compares types instead of calling `isinstance`
        pending: list[Any] = [self.tree]
        while pending:
            node = pending.pop()
            kind = type(node)
            if kind is ast.Name:
                index = self.loads if type(node.ctx) is ast.Load else self.bindings
                index[node.id].append(node)
                continue
            if kind is ast.Constant:
                if type(node.value) is str:
                    self.strings[node.value].append(node)
                continue
            if kind is ast.Attribute:
                self.attributes[node.attr].append(node)
            elif kind in _INDEXED:
                self._note(node)
            for field in _CHILD_FIELDS[kind]:
                value = getattr(node, field)
                children = value if type(value) is list else (value,)
                for child in children:
                    if type(child) in _CHILD_FIELDS:
                        parents[child] = node
                        pending.append(child)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Global | ast.Nonlocal):
            self.declarations.append(node)
        elif isinstance(node, ast.MatchClass):
            self.class_patterns.append(node)
        else:
            self.bindings[bound_name(node)].append(node)
            if isinstance(node, ast.alias):
                self.aliases.append(node)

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

    def calls_of(self, *names: str) -> list[ast.Call]:
        """List the calls of `name` or of `anything.name`."""
        callees = (node for name in names for node in (*self.loads.get(name, ()), *self.attributes.get(name, ())))
        return list(filter(None, map(self.call_of, callees)))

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

    def attribute_stores(self, name: str) -> list[tuple[ast.expr, ast.expr | None]]:
        """List the object and, if it is plain, the value of each `object.name = value` or `setattr` of that name."""
        targets = (node for node in self.attributes.get(name, ()) if type(node.ctx) is ast.Store)
        calls = (call.args for call in self.calls_of("setattr") if len(call.args) == 3)
        return [
            *((target.value, self.assigned_to(target)) for target in targets),
            *((base, value) for base, key, value in calls if text_of(key) == name),
        ]

    def attribute_reads(self, name: str) -> list[ast.expr]:
        reads: list[ast.expr] = [node for node in self.attributes.get(name, ()) if type(node.ctx) is ast.Load]
        for string in self.strings.get(name, ()):
            node = self.parent[string]
            if last_name(node) == "attrgetter":
                node = self.call_of(node) or node
            if isinstance(node, (ast.Call, ast.Subscript)) and (read := attribute_read(node)) and read[1] == name:
                reads.append(node)
        return reads
