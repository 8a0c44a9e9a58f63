"""Finds where a variable or an attribute may be read without its name, so that a search for the name misses it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from avgfix.analysis.project.project import stem_of
from avgfix.analysis.project.triggers import Trigger, member, word
from avgfix.analysis.semantic.references import References
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import bound_name, decorated, last_name, text_of

_REFLECTS = Trigger(b"", rb"\b(?:vars|asdict|astuple|getattr|getmembers)\(|__dict__|\bcase +[\w.]+\(")


def reflection_on_scope(references: References, module: Module, scope: ast.AST, name: str) -> Iterator[Place]:
    for call in module.calls_of("locals", "vars", "globals"):
        reflected = module.tree if last_name(call) == "globals" else module.scope(call)
        if not call.args and scope is reflected:
            yield Place(module, call)
    for call in module.calls_of("eval", "exec"):
        if isinstance(call.func, ast.Name) and re.search(rf"\b{name}\b", ast.unparse(call)):
            yield Place(module, call)
    if scope is module.tree:
        stem = word(stem_of(module.path))
        resolver = references.resolver
        on_it = rb"(?:getattr|vars)\(\s*[\w.]*%b|%b\.__dict__" % (stem.pattern, stem.pattern)
        for reader in references.modules_naming(module, stem._replace(pattern=on_it)):
            for subject, node in _nameless_reads(reader):
                if module in map(resolver.module_of, resolver.values(reader, subject)):
                    yield Place(reader, node)


def reflection_on_object(
    references: References, near: Module, owner: Place | None, name: str, *, is_method: bool
) -> Iterator[Place]:
    """Yield the places that may read an attribute without its name, in the files that know its class.

    For a method, such a read of an unknown object counts only if its result is called at once.
    """
    knowing = references.modules_with(owner.module, word(bound_name(owner.node)), _REFLECTS) if owner else ()
    for module in dict.fromkeys([near, *knowing]):
        for subject, node in _nameless_reads(module):
            verdicts = references.verdicts(module, subject, owner)
            if True in verdicts or (verdicts and (not is_method or module.call_of(node))):
                yield Place(module, node)
    if is_method:
        return
    ancestry = references.resolver.lineage(owner) if owner else []
    for module in dict.fromkeys([*references.modules_with(near, member(name)), *(home for home, _ in ancestry)]):
        for hook in _hooks_on_a_store(module, name):
            if not owner or Place(module, module.scope(hook)) in ancestry:
                yield Place(module, hook)


def _nameless_reads(module: Module) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield each object, or pattern for one, whose attributes are read without a dot, and where."""
    yield from ((node.value, node) for node in module.attributes.get("__dict__", ()))
    yield from ((pattern, pattern) for pattern in module.class_patterns if pattern.patterns or pattern.kwd_attrs)
    for call in module.calls_of("vars", "asdict", "astuple", "getattr", "getmembers"):
        is_named = last_name(call) == "getattr" and len(call.args) > 1 and text_of(call.args[1])
        if call.args and not is_named:
            yield call.args[0], call


def _hooks_on_a_store(module: Module, name: str) -> Iterator[ast.AST]:
    yield from module.bindings.get("__setattr__", ())
    for binding in module.bindings.get(name, ()):
        if decorated(binding, "setter") or last_name(module.assigned_to(binding) or binding) == "property":
            yield binding
