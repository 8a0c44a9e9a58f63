"""Small questions about syntax nodes, which need no context."""

from __future__ import annotations

import ast
from collections.abc import Iterator

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
Loop = ast.For | ast.AsyncFor | ast.While
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def bound_name(binding: ast.AST) -> str:
    """Return the name that a binding node (a target, parameter, import or definition) binds."""
    if isinstance(binding, ast.Name):
        return binding.id
    if isinstance(binding, ast.arg):
        return binding.arg
    if isinstance(binding, ast.alias):
        return binding.asname or binding.name.partition(".")[0]
    return getattr(binding, "name", None) or getattr(binding, "rest", None) or ""


def last_name(node: ast.AST) -> str:
    """Return the final word of `a.b.c`, `c` or a call of either."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    if isinstance(node, ast.Attribute):
        return node.attr
    if isinstance(node, ast.Name):
        return node.id
    return ""


def text_of(node: ast.AST) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def constant_of(node: ast.AST | None) -> object:
    return node.value if isinstance(node, ast.Constant) else None


def attribute_read(node: ast.AST) -> tuple[ast.expr, str] | None:
    """Split `a.b`, or a reflective spelling of it such as `getattr(a, "b")`, into `a` and "b"."""
    match node:
        case ast.Attribute(base, name):
            return base, name
        case (
            ast.Call(ast.Name("getattr"), [base, ast.Constant(str(name)), *_])
            | ast.Call(
                ast.Call(ast.Name("attrgetter") | ast.Attribute(_, "attrgetter"), [ast.Constant(str(name))]), [base]
            )
            | ast.Subscript(ast.Call(ast.Name("vars"), [base]), ast.Constant(str(name)), ast.Load())
            | ast.Subscript(ast.Attribute(base, "__dict__"), ast.Constant(str(name)), ast.Load())
        ):
            return base, name
    return None


def root_of(node: ast.expr) -> ast.expr:
    """Return the `a` of `a.b.c`."""
    while read := attribute_read(node):
        node = read[0]
    return node


def spelling(node: ast.AST) -> str:
    """Spell a callee briefly, as `a.b.c` or `(...).c`."""
    names = []
    while isinstance(node, ast.Attribute):
        names.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "(...)", *reversed(names)])


def decorated(function: ast.AST, *names: str) -> bool:
    return any(last_name(decorator) in names for decorator in getattr(function, "decorator_list", ()))


def default_of(arguments: ast.arguments, parameter: ast.AST) -> ast.expr | None:
    positional = reversed([*arguments.posonlyargs, *arguments.args])
    pairs = [
        *zip(positional, reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return next((default for candidate, default in pairs if candidate is parameter), None)


def base_of(read: ast.AST) -> ast.AST:
    """Return the `a.b` of `a.b.c` or of `getattr(a.b, "c")`."""
    parts = attribute_read(read)
    return parts[0] if parts else read


def calls_in(*roots: ast.AST) -> list[ast.Call]:
    return [node for root in roots for node in ast.walk(root) if isinstance(node, ast.Call)]


def stores_in(statement: ast.AST) -> Iterator[ast.AST]:
    return (node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del)))
