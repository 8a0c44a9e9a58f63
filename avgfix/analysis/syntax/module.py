"""Python's rules of scope: which variable a name means, and which of its bindings a read can see."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from avgfix.analysis.syntax.nodes import Comprehension, Definition, Function, Loop, bound_name, decorated
from avgfix.analysis.syntax.source import Source, span_of
from avgfix.analysis.syntax.tree import Tree


class Module(Tree):
    """One Python file. A scope is its function, class, comprehension or module node."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.memo: dict[object, Any] = {}  # what later layers have worked out, kept here so that it is freed with this
        self._declared = {(self.scope(node), name): node for node in self.declarations for name in node.names}
        self._variables: dict[str, dict[ast.AST, list[ast.AST]]] = {}
        self._scopes: dict[str, set[ast.AST]] = {}
        self._reads: dict[str, dict[ast.AST, list[ast.Name]]] = {}

    def scope(self, node: ast.AST) -> ast.AST:
        """Return the function, class, comprehension or module in which a node is evaluated."""
        holder = self.parent.get(node)
        is_walrus = isinstance(holder, ast.NamedExpr) and holder.target is node
        child = node
        grandchild = node
        for parent in self.ancestors(node):
            if isinstance(parent, Function) and (isinstance(node, ast.arg) or child is parent.body):
                return parent
            if isinstance(parent, Definition) and isinstance(child, ast.stmt):
                return parent
            if isinstance(parent, Comprehension) and not is_walrus and grandchild is not parent.generators[0].iter:
                return parent
            child, grandchild = parent, child
        return self.tree

    def owner(self, binding: ast.AST) -> ast.AST:
        """Return the scope whose variable a binding sets, after `global` and `nonlocal`."""
        scope = self.scope(binding)
        name = bound_name(binding)
        declaration = self._declared.get((scope, name))
        if isinstance(declaration, ast.Nonlocal) and scope is not self.tree:
            return self._enclosing_owner(self.scope(scope), name)
        return self.tree if declaration else scope

    def bindings_in(self, scope: ast.AST, name: str) -> list[ast.AST]:
        if name not in self._variables:
            self._variables[name] = defaultdict(list)
            for binding in self.bindings.get(name, ()):
                self._variables[name][self.owner(binding)].append(binding)
        return self._variables[name].get(scope, [])

    def _binding_scopes(self, name: str) -> set[ast.AST]:
        if name not in self._scopes:
            self._scopes[name] = set(map(self.scope, self.bindings.get(name, ())))
        return self._scopes[name]

    def _enclosing_owner(self, scope: ast.AST, name: str) -> ast.AST:
        while scope is not self.tree:
            if not isinstance(scope, ast.ClassDef):
                declaration = self._declared.get((scope, name))
                if isinstance(declaration, ast.Global):
                    break
                if not declaration and scope in self._binding_scopes(name):
                    return scope
            scope = self.scope(scope)
        return self.tree

    def scopes_read(self, use: ast.Name) -> list[ast.AST]:
        """List the scopes whose variable a name can mean. A class body falls back on the scope around it."""
        scope = self.scope(use)
        outer = self._enclosing_owner(scope, use.id)
        own = self.bindings_in(scope, use.id) if isinstance(scope, ast.ClassDef) else []
        if not own:
            return [outer]
        return [scope] if self._last_overwrite(own, use, scope) else list({scope, outer, self.tree})

    def loads_in(self, scope: ast.AST, name: str) -> list[ast.Name]:
        """List the reads of a scope's variable."""
        if name not in self._reads:
            self._reads[name] = defaultdict(list)
            for use in self.loads.get(name, ()):
                for owner in self.scopes_read(use):
                    self._reads[name][owner].append(use)
        return self._reads[name].get(scope, [])

    def reaching(self, bindings: Sequence[ast.AST], use: ast.AST | None) -> list[ast.AST]:
        """Drop the bindings of one variable that a use cannot see. None stands for the end of the module."""
        if len(bindings) < 2:
            return list(bindings)
        scope = self.owner(bindings[0])
        around = self._path(use, scope)
        is_deferred = any(isinstance(node, Function | Comprehension) for node in around)
        is_repeated = any(isinstance(node, Loop) for node in around)
        # A function that a loop makes can be called in a later round, before the overwrite has run again.
        overwrite = None if is_deferred and is_repeated else self._last_overwrite(bindings, use, scope)

        def reaches(binding: ast.AST) -> bool:
            if self.scope(binding) is not scope:  # it is set through `global` or `nonlocal`, at any time
                return True
            if overwrite and span_of(binding).start < overwrite:
                return False
            return is_deferred or is_repeated or self._precedes(binding, use)

        return list(filter(reaches, bindings))

    def _path(self, use: ast.AST | None, scope: ast.AST) -> list[ast.AST]:
        """List a use and the nodes around it, up to a scope."""
        path = [] if use is None else [use, *self.ancestors(use)]
        return path[: path.index(scope)] if scope in path else path

    def _last_overwrite(
        self, bindings: Sequence[ast.AST], use: ast.AST | None, scope: ast.AST
    ) -> tuple[int, int] | None:
        """Return the position of the last statement that is sure to have replaced a variable before a use."""
        blocks = {self.block(node)[0] for node in self._path(use, scope) if isinstance(node, ast.stmt)}
        blocks = blocks or set(self.tree.body[:1])
        positions = []
        for binding in bindings:
            statement = self._replacing_statement(binding)
            if not statement or not self._precedes(binding, use):
                continue
            if self.block(statement)[0] in blocks and self.scope(binding) is scope:
                positions.append(span_of(statement).start)
        return max(positions, default=None)

    def _precedes(self, binding: ast.AST, use: ast.AST | None) -> bool:
        if use is None:
            return True
        if statement := self._replacing_statement(binding):
            return span_of(statement).end <= span_of(use).start
        return span_of(self.statement(binding)).start <= span_of(use).start

    def _replacing_statement(self, binding: ast.AST) -> ast.stmt | None:
        """Return the binding's statement, if running that statement always replaces the variable."""
        if isinstance(binding, Definition):
            return None if decorated(binding, "overload", "setter", "deleter", "register") else binding
        parent = self.parent[binding]
        if isinstance(parent, (ast.Import, ast.ImportFrom, ast.Assign)):
            return parent
        if isinstance(parent, ast.AnnAssign) and parent.value:
            return parent
        return None
