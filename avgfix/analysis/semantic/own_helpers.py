"""Which code in a `--helper` module is trusted: the helpers' definitions, with whatever of their module they use."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.values import Defined, Place, Values
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, bound_name
from avgfix.analysis.syntax.source import Span, span_of
from avgfix.tree.stamp import helper_names


def trusted_code(resolver: Resolver) -> dict[str, list[Span]]:
    """Return its stretches in each file that has any. A helper may be defined in another file, and imported."""
    project = resolver.project
    modules = project.modules(project.own_helpers, may_hold_site=False)
    pending = [place for module in modules for place in _definitions(resolver, module)]
    seen = set(pending)
    spans = defaultdict(list)
    for module, node in pending:  # it grows
        if isinstance(node, ast.ClassDef):
            used = list(_parts_of_any_instance(node))
        else:
            spans[module.path].append(span_of(node))
            used = list(_used_by(resolver, module, node))
        for place in (Place(module, other) for other in used):
            if place not in seen:
                seen.add(place)
                pending.append(place)
    return dict(spans)


def _definitions(resolver: Resolver, module: Module) -> Iterator[Place]:
    for name in (*sorted(helper_names()), "__getattr__"):
        for binding in resolver.exports(module, name):
            yield Place(module, module.statement(binding))
            if isinstance(binding, ast.alias) and isinstance(module.parent[binding], ast.ImportFrom):
                source = resolver.import_source(module, binding)
                yield from _defined(resolver.member(source, name if binding.name == "*" else binding.name))
            elif value := module.assigned_to(binding):
                yield from _defined(resolver.values(module, value))


def _defined(values: Values) -> list[Place]:
    return [value.place for value in values if isinstance(value, Defined)]


def _parts_of_any_instance(owner: ast.ClassDef) -> Iterator[ast.AST]:
    """An ordinary method counts only once it is named."""
    yield from owner.bases
    for statement in owner.body:
        if not isinstance(statement, Function) or bound_name(statement).startswith("__"):
            yield statement


def _used_by(resolver: Resolver, module: Module, code: ast.AST) -> Iterator[ast.AST]:
    for node in ast.walk(code):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            bindings = resolver.bindings(module, node)
            yield from (module.statement(binding) for binding in bindings if module.owner(binding) is module.tree)
        elif isinstance(node, ast.Attribute):
            yield from (place.node for place in _defined(resolver.values(module, node)) if place.module is module)
