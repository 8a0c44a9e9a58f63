"""Proves a rewrite before it is offered: only the planned changes happened, and nothing was lost."""

from __future__ import annotations

import ast
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from avgfix.analysis.findings import Action
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import bound_name
from avgfix.analysis.syntax.source import Source, parse
from avgfix.codemods.imports.order import Import, module_name
from avgfix.codemods.sites.steps import Step
from avgfix.errors import FileError, failed_check

_NOT_COMPARED = ("ctx", "lineno", "str")  # `str` is a t-string's copy of an expression's text


def verify(
    module: Module, steps: Iterable[Step], after: Source, origins: Collection[str], droppable: Collection[str]
) -> None:
    """`origins` are the modules that helpers may be imported from, and `droppable` the names whose imports may go."""
    before = module.source
    try:
        tree = parse(after.text, after.path)
    except FileError:
        raise failed_check(after.path, "the result does not parse") from None
    if not _compiles(after) and _compiles(before):
        raise failed_check(after.path, "the result does not compile")
    old_imports: Counter[tuple[str, str]] = Counter()
    new_imports: Counter[tuple[str, str]] = Counter()
    expected = _flatten(module.tree, old_imports, *_planned(module, steps))
    if list(expected) != list(_flatten(tree, new_imports, {}, {})):
        raise failed_check(after.path, "it changed more than the planned calls")
    added = new_imports - old_imports
    dropped = old_imports - new_imports
    if any(origin not in origins for origin, _ in added) or any(name not in droppable for _, name in dropped):
        raise failed_check(after.path, "it changed an unrelated import")
    # Tokenizing is slow, and is needed only if some text after a `#` is gone.
    if _after_hashes(before) - _after_hashes(after) and _comments(before) - _comments(after):
        raise failed_check(after.path, "it lost a comment")


def _planned(module: Module, steps: Iterable[Step]) -> tuple[dict[ast.AST, ast.AST], dict[ast.AST, ast.stmt]]:
    """Say what the steps should do, without LibCST: each node's substitute, and what follows each statement."""
    substitutes: dict[ast.AST, ast.AST] = {}
    insertions: dict[ast.AST, ast.stmt] = {}
    for action, node, helper, operand in steps:
        if action is Action.SWAP:
            substitutes[node] = ast.Name(helper)
        elif action is Action.DROP_OP and isinstance(node, ast.Call):
            keywords = [keyword for keyword in node.keywords if keyword.value is not operand]
            arguments = [argument for argument in node.args if argument is not operand]
            substitutes[node] = ast.Call(ast.Name(helper), arguments, keywords)
        elif action is Action.FOLLOW and operand:
            insertions[module.statement(node)] = ast.Expr(ast.Call(ast.Name(helper), [operand], []))
        else:
            substitutes[node] = ast.Call(ast.Name(helper), [node], [])
    return substitutes, insertions


def _is_choice_of_imports(node: ast.Try) -> bool:
    """Recognise a `try` that holds nothing but imports, as a script's import of the helpers does."""
    if len(node.handlers) != 1 or node.orelse or node.finalbody:
        return False
    return all(isinstance(statement, Import) for statement in (*node.body, *node.handlers[0].body))


def _compiles(source: Source) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source.data, source.path, "exec", dont_inherit=True)
    except (SyntaxError, RecursionError, MemoryError):
        return False
    return True


def _after_hashes(source: Source) -> Counter[str]:
    return Counter(re.findall(r"#[^\r\n]*", source.text))


def _comments(source: Source) -> Counter[str]:
    return Counter(text for *_, text in source.comments)


def _flatten(
    tree: ast.AST,
    imports: Counter[tuple[str, str]],
    substitutes: Mapping[ast.AST, ast.AST],
    insertions: Mapping[ast.AST, ast.stmt],
) -> Iterator[object]:
    """Spell out a tree from its end, with the planned changes made, and count its imports apart."""
    unused = dict(substitutes)  # a wrapped node turns up again inside its substitute
    waiting = dict(insertions)
    pending: list[object] = [tree]
    while pending:
        item = pending.pop()
        if type(item) is list:
            yield "list"
            pending += ["end of list", *item]
        elif not isinstance(item, ast.AST):
            yield type(item), item
        elif item in waiting:
            pending += [item, waiting.pop(item)]
        elif isinstance(item, ast.Import):
            imports.update((alias.name, bound_name(alias)) for alias in item.names)
        elif isinstance(item, ast.ImportFrom):
            imports.update((module_name(item), bound_name(alias)) for alias in item.names)
        elif type(item) is ast.Try and _is_choice_of_imports(item):
            pending += [*item.body, *item.handlers[0].body]
        else:
            node = unused.pop(item, item)
            yield type(node)
            for name in node._fields:
                if name not in _NOT_COMPARED:
                    pending.append(getattr(node, name, None))
