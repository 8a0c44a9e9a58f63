"""Which statements are sure to have run by the time that a node is evaluated."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable

from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import span_of


class Preceding:
    """A set of statements, which can be asked for those that always run before a node."""

    def __init__(self, module: Module, statements: Iterable[ast.stmt] = ()) -> None:
        self._module = module
        self._by_block: defaultdict[ast.stmt, list[ast.stmt]] = defaultdict(list)  # by the block's first statement
        for statement in sorted(set(statements), key=span_of):
            self.add(statement)

    def add(self, statement: ast.stmt) -> None:
        self._by_block[self._module.block(statement)[0]].append(statement)

    def before(self, node: ast.AST) -> list[ast.stmt]:
        """List those that stand earlier in a block around the node, or hold it, in the order in which they run."""
        found = []
        for outer in reversed([node, *self._module.ancestors(node)]):
            if isinstance(outer, ast.stmt):
                block, index = self._module.position(outer)
                found += [item for item in self._by_block.get(block[0], ()) if self._module.position(item)[1] <= index]
        return found
