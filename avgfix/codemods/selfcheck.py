"""Proves a rewrite before it is offered: only the planned changes happened, and nothing was lost."""

from __future__ import annotations

import ast
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from avgfix.analysis.source import Source, parse
from avgfix.analysis.syntax import bound_name
from avgfix.codemods.import_order import Import, module_name
from avgfix.codemods.sites import SiteEditor
from avgfix.errors import FileError


def failure(path: str, reason: str) -> FileError:
    return FileError(path, f"the rewrite failed its self-check, because {reason}. Please report this as a bug")


def verify(editor: SiteEditor, after: Source, helper_module: str, droppable: Collection[str]) -> None:
    before = editor.module.source
    try:
        tree = parse(after.text, after.path)
    except FileError:
        raise failure(after.path, "the result does not parse") from None
    if not _compiles(after) and _compiles(before):
        raise failure(after.path, "the result does not compile")
    old_imports: Counter[tuple[str, str]] = Counter()
    new_imports: Counter[tuple[str, str]] = Counter()
    expected = _flatten(editor.module.tree, old_imports, editor.substitutes, editor.insertions)
    if list(expected) != list(_flatten(tree, new_imports, {}, {})):
        raise failure(after.path, "it changed more than the planned calls")
    added, dropped = new_imports - old_imports, old_imports - new_imports
    if any(origin != helper_module for origin, _ in added) or any(name not in droppable for _, name in dropped):
        raise failure(after.path, "it changed an unrelated import")
    if _comments(before) - _comments(after):
        raise failure(after.path, "it lost a comment")


def _compiles(source: Source) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source.data, source.path, "exec", dont_inherit=True)
    except (SyntaxError, RecursionError, MemoryError):
        return False
    return True


def _comments(source: Source) -> Counter[str]:
    return Counter(text for *_, text in source.comments)


def _flatten(
    tree: ast.AST,
    imports: Counter[tuple[str, str]],
    substitutes: Mapping[ast.AST, ast.AST],
    insertions: Mapping[ast.AST, ast.stmt],
) -> Iterator[object]:
    """Spell out a tree, with the planned changes made, and count its imports apart."""
    unused = dict(substitutes)  # a wrapped node turns up again inside its substitute
    pending: list[object] = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, Import):
            is_from = isinstance(item, ast.ImportFrom)
            imports.update((module_name(item) if is_from else alias.name, bound_name(alias)) for alias in item.names)
        elif isinstance(item, ast.AST):
            node = unused.pop(item, item)
            if item in insertions:
                pending.append(insertions[item])
            yield type(node)
            pending += [getattr(node, name, None) for name in reversed(node._fields) if name not in ("ctx", "lineno")]
        elif isinstance(item, list):
            pending += ["end of list", *reversed(item)]
        else:
            yield type(item), item
