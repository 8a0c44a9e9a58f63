"""Which modules a file gets helpers from. This is the one place that reads that from a file's bytes."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator

from avgfix.tree.parsing import parsed
from avgfix.tree.stamp import COPY, helper_names, is_a_copy


def helper_imports(data: bytes) -> dict[str, set[str]] | None:
    """Return each module as it is spelled, with the helpers that are taken from it by name.

    A copy of the plugin counts however it is imported. Return None if the file may have any, and does not parse.
    """
    if not any(word.encode() in data for word in (COPY, *helper_names())):
        return {}
    if (tree := parsed(data)) is None:
        return None
    found: defaultdict[str, set[str]] = defaultdict(set)
    for node in ast.walk(tree):
        for module in _modules_named(node):
            if is_a_copy(module):
                found.setdefault(module, set())
        if isinstance(node, ast.ImportFrom) and (helpers := helper_names() & {alias.name for alias in node.names}):
            found[_source_of(node)] |= helpers
    return dict(found)


def _modules_named(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = _source_of(node)
        yield source
        yield from (f"{source}.{alias.name}" if node.module else source + alias.name for alias in node.names)
    elif isinstance(node, ast.Constant) and isinstance(node.value, str):  # as for `import_module`, or for a mock
        package, is_named, _ = node.value.partition(f".{COPY}")
        if is_named and f"{package}x".replace(".", "").isidentifier():
            yield f"{package}.{COPY}"


def _source_of(node: ast.ImportFrom) -> str:
    return "." * node.level + (node.module or "")
