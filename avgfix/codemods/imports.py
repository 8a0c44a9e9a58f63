"""Decides under which name, and in which block, a file imports each helper."""

from __future__ import annotations

import ast
from collections import defaultdict

from avgfix.analysis.resolver import Resolver
from avgfix.analysis.syntax import root_of
from avgfix.analysis.torch_names import PLUGIN
from avgfix.analysis.values import External
from avgfix.codemods import edits
from avgfix.codemods.edits import Edit
from avgfix.codemods.import_order import Import, ImportWriter, Section, imports_torch, module_name


class HelperImports:
    def __init__(self, resolver: Resolver, writer: ImportWriter) -> None:
        self.resolver, self.writer, self.module = resolver, writer, writer.module
        self.helpers: set[str] = set()  # those that are newly imported
        self._after: defaultdict[ast.stmt, set[str]] = defaultdict(set)
        self._before: defaultdict[ast.stmt, set[str]] = defaultdict(set)

    def require(self, helper: str, site: ast.expr) -> str:
        """Make a helper available at a site, and return the name to call it by."""
        name = helper
        while not self._is_free(name, helper):
            name = f"avgfix_{name}"
        top_level = [node for node in self.module.tree.body if isinstance(node, Import) and node.lineno < site.lineno]
        if any(self.module.parent[binding] in top_level for binding in self.module.bindings.get(name, ())):
            return name
        self.helpers.add(helper)
        spelling = helper if name == helper else f"{helper} as {name}"
        anchors = self._top_level_anchor(top_level) or self._imports_behind(
            site.func if isinstance(site, ast.Call) else site
        )
        for anchor in anchors:
            run = self.writer.run_around(anchor)
            self._after[run[0] if run else anchor].add(spelling)
        if not anchors:
            self._before[self._outermost_statement(site)].add(spelling)
        return name

    def edits(self) -> list[Edit]:
        source = self.module.source
        made = [self.writer.add_after(anchor, sorted(names)) for anchor, names in self._after.items()]
        for statement, names in self._before.items():
            line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
            if hasattr(statement, "body") or edits.stands_alone(source, statement):
                lines = self.writer.statements(sorted(names), edits.indent_of(source, statement))
                made.append(edits.lines_after(source, line - 1, [*lines, ""]))
            else:
                start = source.offsets(statement)[0]
                made.append(
                    edits.replace(start, start, f"from {self.writer.origin} import {', '.join(sorted(names))}; ")
                )
        return made

    def _is_free(self, name: str, helper: str) -> bool:
        """Tell whether a name means nothing in this file, or else this very helper."""
        module = self.module
        bindings = {*module.bindings.get(name, ()), *self.resolver.exports(module, name)}
        if not bindings:
            return name not in module.loads
        return all(
            isinstance(binding, ast.alias)
            and binding.name in (helper, "*")
            and isinstance(module.parent[binding], ast.ImportFrom)
            and self.resolver.member(self.resolver.import_source(module, binding), helper)
            == {External(f"{PLUGIN}.{helper}")}
            for binding in bindings
        )

    def _top_level_anchor(self, imports: list[Import]) -> list[ast.stmt]:
        """Pick an import at the top of the file that runs no earlier than torch's."""
        origin, section = self.writer.origin, self.writer.section
        first = next((index for index, node in enumerate(imports) if imports_torch(node)), len(imports))
        existing = [node for node in imports if module_name(node) == origin]
        # The package may become importable only further down, after a change to sys.path.
        own = [node for node in imports[first:] if section(module_name(node)) >= section(origin) > Section.THIRD_PARTY]
        candidates: list[ast.stmt] = [*existing, *own, *imports[first:]]
        return candidates[:1]

    def _imports_behind(self, expression: ast.expr) -> list[ast.stmt]:
        """List the imports of which one must have run if an expression can be evaluated. Empty if that is not sure."""
        module = self.module
        found: list[ast.stmt] = []
        pending = [root_of(expression)]
        if not isinstance(pending[0], ast.Name):
            return []
        for name in pending:
            for binding in self.resolver.bindings(module, name) if isinstance(name, ast.Name) else ():
                value, scope = module.assigned_to(binding), module.scope(binding)
                if scope is not module.owner(binding) or scope not in module.ancestors(expression):
                    return []
                if isinstance(binding, ast.alias):
                    found.append(module.statement(binding))
                elif not (isinstance(value, ast.Constant) and value.value is None):
                    if not (value and isinstance(root_of(value), ast.Name)):
                        return []
                    pending += [root for root in [root_of(value)] if root not in pending]
        return found

    def _outermost_statement(self, site: ast.expr) -> ast.stmt:
        """Return the statement around a site that stands directly in a function's body or in the module's."""
        statements = (node for node in self.module.ancestors(site) if isinstance(node, ast.stmt))
        bodies = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Module)
        return next(node for node in statements if isinstance(self.module.parent[node], bodies))
