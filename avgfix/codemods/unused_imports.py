"""Drops the imports whose last use a rewrite removed."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterable

from avgfix.analysis.module import Module
from avgfix.analysis.resolver import Resolver
from avgfix.analysis.source import Source, span_of
from avgfix.analysis.syntax import attribute_read
from avgfix.codemods import edits
from avgfix.codemods.edits import Edit

_KEEP = re.compile(r"#\s*noqa(?!:)|\bF401\b|unused-import", re.IGNORECASE)


def orphaned_names(resolver: Resolver, module: Module, removed: Iterable[ast.expr]) -> set[tuple[str, bool]]:
    """Return the imported names, each with whether it is global, that only the removed expressions read."""
    gone = {node for expression in removed for node in ast.walk(expression) if isinstance(node, ast.Name)}
    orphans = set()
    for name, scope in {(node.id, module.variable_scope(node)) for node in gone}:
        is_read = not gone.issuperset(module.loads_in(scope, name))
        is_global = scope is module.tree
        if not (is_read or _is_quoted(module, name) or (is_global and _is_reexported(resolver, module, name))):
            orphans.add((name, is_global))
    return orphans


def _is_quoted(module: Module, name: str) -> bool:
    """Tell whether a name stands in `__all__`, a quoted annotation or a type comment."""
    word = re.compile(rf"\b{name}\b")
    for text, nodes in module.strings.items():
        for node in nodes if word.search(text) else ():
            path = [node, *module.ancestors(node)]
            annotations = {getattr(parent, field, None) for parent in path for field in ("annotation", "returns")}
            if text == name or annotations.intersection(path):
                return True
    return any(word.search(text) for *_, text in module.source.comments if re.match(r"#\s*type:", text))


def _is_reexported(resolver: Resolver, module: Module, name: str) -> bool:
    stem = os.path.basename(module.path).removesuffix(".py")
    if stem == "__init__":
        return True
    project = resolver.project
    for reader in project.modules(project.mentioning(stem, module), may_hold_site=False):
        imported = [alias for alias in reader.aliases if alias.name in (name, "*")]
        imported = [alias for alias in imported if isinstance(reader.parent[alias], ast.ImportFrom)]
        sources = [resolver.import_source(reader, alias) for alias in imported]
        reads = filter(None, map(attribute_read, reader.attribute_reads(name)))
        values = [*sources, *(value for base, _ in reads for value in resolver.values(reader, base))]
        is_patched = any(f"{stem}.{name}" in text for text in reader.strings)  # as by `mock.patch`
        if is_patched or any(project.file_at(getattr(value, "location", "")) == module.path for value in values):
            return True
    return False


def drop_imports(source: Source, names: set[tuple[str, bool]]) -> Source:
    while names:
        module = Module(source)
        unused = (alias for name, is_global in sorted(names) for alias in _unused(module, name, is_global))
        edit = next(filter(None, (_removal(module, alias) for alias in unused)), None)
        if not edit:
            break
        source = Source(source.path, source.encode(edits.splice(source.text, [edit])))
    return source


def _unused(module: Module, name: str, is_global: bool) -> list[ast.alias]:
    return [
        binding
        for binding in module.bindings.get(name, ())
        if isinstance(binding, ast.alias) and binding.asname != binding.name
        if not module.loads_in(scope := module.owner(binding), name) and (scope is module.tree) == is_global
        if all(isinstance(other, ast.alias) for other in module.bindings_in(scope, name))
    ]


def _removal(module: Module, alias: ast.alias) -> Edit | None:
    source, statement = module.source, module.statement(alias)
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
    indent, newline = edits.indent_of(source, statement), edits.newline_near(source, first)
    kept = "".join(indent + text + newline for line, _, text in source.comments if first <= line <= last)
    above = source.lines[first - 2].strip() if first > 1 else ""
    opens_gap = not above or (module.block(statement)[0] is statement and not above.startswith("#"))
    if not kept and opens_gap and last < len(source.lines) and not source.lines[last].strip():
        last += 1
    return edits.replace(source.line_start(first), source.line_start(last + 1), kept)


def _without_name(source: Source, statement: ast.Import | ast.ImportFrom, alias: ast.alias) -> Edit | None:
    names = statement.names
    index, (start, end) = names.index(alias), source.offsets(alias)
    if index + 1 < len(names) and names[index + 1].lineno == alias.lineno:
        return edits.replace(start, source.offsets(names[index + 1])[0], "")
    if index and names[index - 1].end_lineno == alias.lineno:
        return edits.replace(source.offsets(names[index - 1])[1], end, "")
    rest = re.fullmatch(r"(\s*,?\s*)(#.*|\).*|)", edits.text_after(source, alias))
    if not rest or alias.lineno != alias.end_lineno or not source.segment(statement).endswith(")"):
        return None
    if rest[2] or edits.text_before(source, alias).strip():
        return edits.replace(start, end + len(rest[1]), "")
    return edits.replace(source.line_start(alias.lineno), source.line_start(alias.lineno + 1), "")
