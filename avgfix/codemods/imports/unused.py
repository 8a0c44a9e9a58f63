"""Drops the imports whose last use a rewrite removed."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from avgfix.analysis.project.project import stem_of
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.values import External, Unknown
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import bound_name
from avgfix.analysis.syntax.source import Edit, Source, span_of
from avgfix.codemods import edits
from avgfix.codemods.imports.importers import importers_of
from avgfix.codemods.imports.order import imports_torch
from avgfix.tree.stamp import COPY

_KEEP = re.compile(r"#\s*noqa(?!:)|\bF401\b|unused-import", re.IGNORECASE)


class Variable(NamedTuple):
    name: str
    is_global: bool


def orphaned_names(
    resolver: Resolver, module: Module, removed: Iterable[ast.expr], replaced: Collection[ast.stmt]
) -> set[Variable]:
    """Return the variables that only the removed expressions read.

    Only an import of torch's own counts, among those that are `replaced`: the helper's import stands beside these,
    and loads torch at the same moment. Any other may be there for its effect.
    """
    gone = {node for expression in removed for node in ast.walk(expression) if isinstance(node, ast.Name)}
    orphans = set()
    for name, scope in {(node.id, scope) for node in gone for scope in module.scopes_read(node)}:
        statements = [module.parent[binding] for binding in module.bindings_in(scope, name)]
        is_torchs = all(statement in replaced and _imports_only_torch(statement) for statement in statements)
        is_read = not gone.issuperset(module.loads_in(scope, name)) or isinstance(scope, ast.ClassDef)
        is_global = scope is module.tree
        if not is_torchs or is_read or _is_quoted(module, name):
            continue
        if not (is_global and _is_named(resolver, module, name)):
            orphans.add(Variable(name, is_global))
    return orphans - _still_needed(resolver, module, orphans, replaced)


def _still_needed(
    resolver: Resolver, module: Module, orphans: set[Variable], replaced: Collection[ast.stmt]
) -> set[Variable]:
    """Keep a block's last import of torch if the next import may rely on it, or if the tree may catch its failure."""
    by_block = defaultdict(list)
    for alias in sorted(module.aliases, key=span_of):
        statement = module.statement(alias)
        if statement in replaced and imports_torch(statement):
            by_block[module.block(statement)[0]].append(alias)
    kept = set()
    for aliases in by_block.values():
        variables = [Variable(bound_name(alias), module.owner(alias) is module.tree) for alias in aliases]
        if orphans.issuperset(variables):
            later = [node for node in module.following(module.statement(aliases[0])) if node in replaced]
            is_caught = any(map(resolver.project.holding_anywhere, ("except", "suppress(")))
            if is_caught or not all(imports_torch(node) or COPY in ast.unparse(node) for node in later):
                kept.add(variables[0])
    return kept


def _imports_only_torch(statement: ast.AST) -> bool:
    if isinstance(statement, ast.Import):
        return all(alias.name.partition(".")[0] == "torch" for alias in statement.names)
    return imports_torch(statement)


def _is_quoted(module: Module, name: str) -> bool:
    """Tell whether a name stands in `__all__`, a quoted annotation, a doctest, a type comment or code to `eval`."""
    word = re.compile(rf"\b{name}\b")
    runs_strings = any(function in module.loads for function in ("eval", "exec", "patch"))
    for text in filter(word.search, module.strings):
        if text == name or text.endswith(f".{name}") or ">>>" in text or runs_strings:
            return True
        if any(_is_in_an_annotation(module, node) for node in module.strings[text]):
            return True
    return any(word.search(text) for *_, text in module.source.comments if re.match(r"#\s*type:", text))


def _is_in_an_annotation(module: Module, node: ast.AST) -> bool:
    for parent in module.ancestors(node):
        if node in (getattr(parent, "annotation", None), getattr(parent, "returns", None)):
            return True
        node = parent
    return False


def _is_named(resolver: Resolver, module: Module, name: str) -> bool:
    """Tell whether another file may reach a module's global, by an import, an attribute or a string."""
    if module.path.endswith("__init__.py") or any(importers_of(resolver, module, (name, "*"))):
        return True
    project = resolver.project
    stem = stem_of(module.path)
    for reader in project.modules(project.holding_anywhere(stem, name), may_hold_site=False):
        if any(text == name or f"{stem}.{name}" in text for text in reader.strings):
            return True
        for read in reader.attributes.get(name, ()):
            for owner in resolver.values(reader, read.value):
                is_a_namesake = isinstance(owner, External) and owner.name.endswith(stem)
                if isinstance(owner, Unknown) or is_a_namesake or resolver.module_of(owner) is module:
                    return True
    return False


def drop_imports(source: Source, variables: set[Variable]) -> Source:
    """Drop one import at a time, since each removal changes the lines around the next."""
    while variables and (edit := _next_removal(Module(source), variables)):
        source = source.edited([edit])
    return source


def _next_removal(module: Module, variables: set[Variable]) -> Edit | None:
    for variable in sorted(variables):
        for alias in _unused(module, variable):
            if edit := _removal(module, alias):
                return edit
    return None


def _unused(module: Module, variable: Variable) -> Iterator[ast.alias]:
    for binding in module.bindings.get(variable.name, ()):
        if not isinstance(binding, ast.alias) or binding.asname == binding.name:  # `x as x` marks a re-export
            continue
        scope = module.owner(binding)
        if (scope is module.tree) != variable.is_global or module.loads_in(scope, variable.name):
            continue
        if all(isinstance(other, ast.alias) for other in module.bindings_in(scope, variable.name)):
            yield binding


def _removal(module: Module, alias: ast.alias) -> Edit | None:
    source = module.source
    statement = module.statement(alias)
    assert isinstance(statement, (ast.Import, ast.ImportFrom))
    is_probe = isinstance(module.parent[statement], ast.Try) and len(statement.names) == 1
    is_submodule = not alias.asname and "." in alias.name and alias.name != "torch.distributed"
    if is_probe or is_submodule or any(_KEEP.search(source.lines[node.lineno - 1]) for node in (statement, alias)):
        return None  # it may be there for its effect
    if len(statement.names) > 1:
        return _without_name(source, statement, alias)
    if len(module.block(statement)) == 1 or not edits.stands_alone(source, statement):
        return None
    first, _, last, _ = span_of(statement)
    indent = edits.indent_of(source, statement)
    newline = edits.newline_near(source, first)
    kept = "".join(indent + text + newline for line, _, text in source.comments if first <= line <= last)
    above = source.lines[first - 2].strip() if first > 1 else ""
    opens_gap = not above or (module.block(statement)[0] is statement and not above.startswith("#"))
    if not kept and opens_gap and last < len(source.lines) and not source.lines[last].strip():
        last += 1
    return Edit(source.line_start(first), source.line_start(last + 1), kept)


def _without_name(source: Source, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Edit | None:
    names = statement.names
    index = names.index(alias)
    start, end = source.offsets(alias)
    if index + 1 < len(names) and names[index + 1].lineno == alias.lineno:
        return Edit(start, source.offsets(names[index + 1])[0], "")
    if index and names[index - 1].end_lineno == alias.lineno:
        return Edit(source.offsets(names[index - 1])[1], end, "")
    rest = re.fullmatch(r"(\s*,?\s*)(#.*|\).*|)", edits.text_after(source, alias))
    if not rest or alias.lineno != alias.end_lineno or not source.segment(statement).endswith(")"):
        return None
    if rest[2] or edits.text_before(source, alias).strip():
        return Edit(start, end + len(rest[1]), "")
    return Edit(source.line_start(alias.lineno), source.line_start(alias.lineno + 1), "")
