"""Decides under which name, and in which block, a file imports each helper.

The import must run before the site, and no earlier than torch's. Nor may it come before the import that proves its
spelling or, where there is none, before a change of `sys.path` that it may need.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import dropwhile

from avgfix.analysis.findings import Action
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.values import External
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Comprehension, bound_name, root_of
from avgfix.analysis.syntax.source import Edit
from avgfix.codemods import edits
from avgfix.codemods.imports.importers import importers_of
from avgfix.codemods.imports.order import Import, ImportWriter, Section, imports_torch, module_name
from avgfix.codemods.preceding import Preceding
from avgfix.codemods.sites.steps import Step
from avgfix.errors import FileError
from avgfix.tree.stamp import PLUGIN

_Def = ast.FunctionDef | ast.AsyncFunctionDef


class HelperImports:
    """Collects the imports that one file's steps need, and makes the edits for them.

    An anchor is an import of the file's own, beside which a helper's import can stand.
    """

    def __init__(self, resolver: Resolver, writer: ImportWriter, proofs: Collection[ast.stmt]) -> None:
        """`proofs` are the file's own imports of the helper's package. If there are any, one must run first."""
        self.resolver = resolver
        self.writer = writer
        self.module = writer.module
        self.proofs = proofs
        self.helpers: set[str] = set()  # those that are newly imported
        self.notes: list[str] = []
        self._imports = Preceding(self.module, map(self.module.statement, self.module.aliases))
        self._beside: defaultdict[ast.stmt, set[str]] = defaultdict(set)  # by the first import of a run
        self._before: defaultdict[ast.stmt, set[str]] = defaultdict(set)
        self._torch_loaders: set[ast.stmt] = set()  # imports of the tree's modules that import torch

    def provide(self, steps: Iterable[Step]) -> Iterator[Step]:
        """Make each step's helper available at its site, and yield the step with the name to call it by."""
        groups = defaultdict(list)
        for step in steps:
            functions = [node for node in self.module.ancestors(step.node) if isinstance(node, _Def)]
            outermost = functions[-1] if functions else None
            groups[step.helper, outermost].append(step)
        helpers = {helper for helper, _ in groups}
        names = {helper: self._free_name(helper) for helper in helpers}
        for (helper, function), group in groups.items():
            self._import(helper, names[helper], function, group)
            yield from (step._replace(helper=names[helper]) for step in group)

    @property
    def neighbours(self) -> set[ast.stmt]:
        """The imports that a helper's import, new or old, stands beside."""
        old = filter(self._is_helpers, map(self.module.statement, self.module.aliases))
        return {node for anchor in (*self._beside, *old) for node in self._run_of(anchor)}

    def edits(self) -> Iterator[Edit]:
        source = self.module.source
        for anchor, names in self._beside.items():
            if run := self.writer.run_around(anchor):
                yield self.writer.add_to_run(run, self._earliest(run), names)
            else:
                end = source.offsets(anchor)[1]
                yield Edit(end, end, f"; {self.writer.inline(names)}")
        for statement, names in self._before.items():
            if self._starts_a_line(statement):
                line = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
                lines = self.writer.lines(names, edits.indent_of(source, statement))
                yield edits.lines_after(source, line - 1, [*lines, ""])
            else:
                start = source.offsets(statement)[0]
                yield Edit(start, start, f"{self.writer.inline(names)}; ")

    # The name

    def _free_name(self, helper: str) -> str:
        is_known = helper in self.module.bindings and self._is_free(helper, helper)
        prefix = "_" if not is_known and self._shares_its_names else ""
        name = helper
        while not self._is_free(prefix + name, helper):
            name = f"avgfix_{name}"
        return prefix + name

    @cached_property
    def _shares_its_names(self) -> bool:
        """Whether a star import could hand a public name on, or overwrite it from a module that cannot be read."""
        module = self.module
        resolver = self.resolver
        sources = (resolver.import_source(module, star) for star in module.bindings.get("*", ()))
        if any(isinstance(source, External) and not source.name.startswith(("torch", PLUGIN)) for source in sources):
            return True
        return resolver.listed_in_all(module) is None and any(importers_of(resolver, module, ["*"]))

    def _is_free(self, name: str, helper: str) -> bool:
        """Tell whether a name means nothing in this file, or else this very helper."""
        module = self.module
        bindings = {*module.bindings.get(name, ()), *self.resolver.exports(module, name)}
        if not bindings:
            return name not in module.loads or self.resolver.lost_helper(module, name) == helper
        return all(self.resolver.imports_the_helper(module, binding, helper) for binding in bindings)

    def _is_helpers(self, statement: ast.stmt) -> bool:
        return isinstance(statement, ast.ImportFrom) and module_name(statement) == self.writer.origin

    # The place

    def _import(self, helper: str, name: str, function: ast.AST | None, steps: list[Step]) -> None:
        """Import a helper for the sites in one outermost function, or in none."""
        module = self.module
        spelling = helper if name == helper else f"{helper} as {name}"
        bindings = module.bindings.get(name, [])
        present = Preceding(module, (_whole_choice(module, binding) for binding in bindings))
        anchors_of = {step: self._anchors(step) for step in steps if not present.before(step.node)}
        places: list[ast.AST] = list(bindings)  # where the name is bound, or will be
        for step, anchors in anchors_of.items():
            places += anchors or [step.node]
        # A local import hides the global one in the whole function, so then every site there needs a local one.
        is_local = function is not None and any(function in module.ancestors(place) for place in places)

        def serves(statement: ast.stmt, step: Step) -> bool:
            return not is_local or _function_around(module, statement) is _function_around(module, step.node)

        for step in steps:
            if any(serves(statement, step) for statement in present.before(step.node)):
                continue
            self.helpers.add(helper)
            anchors = anchors_of.get(step, [])
            if anchors and all(serves(anchor, step) for anchor in anchors):
                for anchor in anchors:
                    self._beside[self._run_of(anchor)[0]].add(spelling)
            else:
                statement = self._statement_to_precede(step)
                self._before[statement].add(spelling)
                present.add(statement)

    def _anchors(self, step: Step) -> list[ast.stmt]:
        """List imports of which one has run if the site is reached, and beside which the helper's can stand."""
        callee = step.node
        if isinstance(callee, ast.Call) and step.action is not Action.SWAP:
            callee = callee.func
        anchors = self._sure_anchor(callee)
        if not anchors and self.module.call_of(callee) and len(self.writer.origins) == 1:
            anchors = self._imports_behind(callee)
        can_hold = len(self.writer.origins) == 1 or all(map(self.writer.run_around, anchors))
        return anchors if can_hold and all(map(self._is_proved, anchors)) else []

    def _run_of(self, anchor: ast.stmt) -> Sequence[ast.stmt]:
        run: Sequence[ast.stmt] = self.writer.run_around(anchor)
        return run or [anchor]

    def _is_proved(self, anchor: ast.stmt) -> bool:
        last = self._run_of(anchor)[-1]
        if self.proofs:
            return any(statement in self.proofs for statement in self._imports.before(last))
        return all(change.lineno < last.lineno for change in self._path_changes)

    @cached_property
    def _path_changes(self) -> list[ast.stmt]:
        """The statements outside functions that may change `sys.path`, if the helper's import depends on that."""
        if all(origin == PLUGIN or origin.startswith(".") for origin in self.writer.origins):
            return []
        module = self.module
        paths = [*module.attributes.get("path", ()), *module.loads.get("path", ())]
        changes = [node for node in paths if "sys.path" in self.resolver.names(module, node)]
        changes += module.calls_of("addsitedir")
        return [module.statement(node) for node in changes if not _function_around(module, node)]

    def _sure_anchor(self, callee: ast.expr) -> list[ast.stmt]:
        """Pick an import that always runs before a site, and by which torch has been loaded."""
        module = self.module
        imports = [node for node in self._imports.before(callee) if isinstance(node, Import)]
        imports = [node for node in imports if not isinstance(module.scope(node), ast.ClassDef)]
        if not any(map(imports_torch, imports)):
            self._torch_loaders.update(self._loaders_behind(callee))
        from_torch_on = dropwhile(lambda node: not self._loads_torch(node), imports)
        usable = [node for node in from_torch_on if self._is_proved(node)]
        usable = [node for node in usable if module.parent[node] is module.parent[usable[0]]]
        if of_the_helpers := next(filter(self._is_helpers, usable), None):
            return [of_the_helpers]
        if in_their_section := next(filter(self._sorts_with_or_after_the_helpers, usable), None):
            return [in_their_section]
        return list(usable[:1])

    def _sorts_with_or_after_the_helpers(self, statement: Import) -> bool:
        """This matters only for helpers from the project itself, whose import stands below those of libraries."""
        helpers_section = self.writer.section(self.writer.origin)
        is_the_projects = helpers_section > Section.THIRD_PARTY
        return is_the_projects and self.writer.section(module_name(statement)) >= helpers_section

    def _loads_torch(self, statement: ast.stmt) -> bool:
        return imports_torch(statement) or statement in self._torch_loaders

    def _loaders_behind(self, callee: ast.expr) -> list[ast.stmt]:
        """List the import of a callee from the tree, if a chain of unconditional imports leads it to torch."""
        chain = [(home, home.statement(node)) for home, node in self.resolver.definitions(self.module, root_of(callee))]
        is_sure = all(home.parent[statement] is home.tree for home, statement in chain)
        ends_in_torch = any(imports_torch(statement) for _, statement in chain)
        return [statement for home, statement in chain if home is self.module] if is_sure and ends_in_torch else []

    def _earliest(self, run: list[Import]) -> int:
        """Return the lowest index in a run for the helper's import. One above torch's may be there to set torch up."""
        earliest = 0
        for index, node in enumerate(run):
            if self._loads_torch(node):
                # It may take the place of torch's own import, but must follow a module that imports torch.
                earliest = index if imports_torch(node) else index + 1
                break
        proofs = [index for index, node in enumerate(run) if node in self.proofs]
        return max(earliest, proofs[0]) if proofs else earliest

    def _imports_behind(self, callee: ast.expr) -> list[ast.stmt]:
        """List the imports of torch of which one has run if a call succeeds. Empty if that is not sure."""
        module = self.module
        found: list[ast.stmt] = []
        pending = [root_of(callee)]
        for name in pending:  # it grows
            if not isinstance(name, ast.Name):
                return []
            for binding, value in self.resolver.assigned(module, name).items():
                scope = module.scope(binding)
                if scope is not module.owner(binding) or scope not in module.ancestors(callee):
                    return []
                if imports_torch(module.parent[binding]) and not isinstance(scope, ast.ClassDef):
                    found.append(module.statement(binding))
                elif not value:
                    return []
                elif not (isinstance(value, ast.Constant) and value.value is None) and root_of(value) not in pending:
                    pending.append(root_of(value))
        return found

    def _statement_to_precede(self, step: Step) -> ast.stmt:
        """Return the nearest statement around a site that an import can be put before."""
        module = self.module
        # Whether running that statement is sure to need torch anyway.
        is_sure = step.action is not Action.WRAP or isinstance(step.node, ast.Call)
        for node in module.ancestors(step.node):
            if isinstance(node, ast.stmt):
                is_elif = isinstance(node, ast.If) and module.source.segment(node).startswith("elif")
                has_room = self._starts_a_line(node) or len(self.writer.origins) == 1
                if has_room and not is_elif and not isinstance(module.scope(node), ast.ClassDef):
                    break
            is_sure &= not isinstance(node, ast.stmt | ast.IfExp | ast.BoolOp | ast.Lambda | Comprehension)
        else:
            cause = "the helper's import needs lines of its own. Put this statement on a line by itself"
            raise FileError(module.path, cause, step.node.lineno)
        if not is_sure and not any(map(imports_torch, self._imports.before(node))):
            self.notes.append(f"now imports torch at line {node.lineno}, even if the site there is not reached")
        return node

    def _starts_a_line(self, statement: ast.stmt) -> bool:
        return edits.starts_a_line(self.module.source, statement)


def _function_around(module: Module, node: ast.AST) -> ast.AST | None:
    """Return the function in whose body a node's statement stands."""
    return next((outer for outer in module.ancestors(module.statement(node)) if isinstance(outer, _Def)), None)


def _whole_choice(module: Module, binding: ast.AST) -> ast.stmt:
    """Return a binding's statement or, if each branch of a `try` around it imports the name, that `try`."""
    statement = module.statement(binding)
    choice = module.parent[statement]
    if isinstance(choice, ast.Try) and choice.handlers:
        branches = (choice.body, *(handler.body for handler in choice.handlers))
        if all(bound_name(binding) in _imported_in(branch) for branch in branches):
            return choice
    return statement


def _imported_in(block: list[ast.stmt]) -> set[str]:
    return {bound_name(alias) for node in block if isinstance(node, Import) for alias in node.names}
