"""The one way to match a call's arguments with a function's parameters."""

from __future__ import annotations

import ast
from typing import NamedTuple


class Argument(NamedTuple):
    """An argument at a position or under a keyword. With neither, it comes from `*` or `**`, and could be anywhere."""

    call: ast.Call
    callee: ast.expr  # the call's function, or the first argument of a `partial`
    node: ast.expr
    position: int | None = None
    keyword: str | None = None
    is_named: bool = False

    @property
    def is_placed(self) -> bool:
        return self.position is not None or self.keyword is not None

    def may_be(self, position: int | None, keyword: str | None) -> bool:
        """Tell whether this can fill a parameter that has this position and this keyword, where it has one."""
        if self.is_named:
            is_taken = self.keyword is None and any(given.arg == keyword for given in self.call.keywords)
            return keyword is not None and self.keyword in (None, keyword) and not is_taken
        return position is not None and position >= 0 and self.position in (None, position)


def arguments_of(call: ast.Call, *, is_partial: bool = False) -> list[Argument]:
    callee, positional = (call.args[0], call.args[1:]) if is_partial else (call.func, call.args)
    first_star = next(
        (index for index, node in enumerate(positional) if isinstance(node, ast.Starred)), len(positional)
    )
    return [
        *(Argument(call, callee, node, index if index < first_star else None) for index, node in enumerate(positional)),
        *(Argument(call, callee, keyword.value, None, keyword.arg, True) for keyword in call.keywords),
    ]


def parameters_for(argument: Argument, signature: ast.arguments, *, is_bound: bool) -> list[ast.arg]:
    """List the parameters that an argument can fill, `*args` or `**kwargs` included."""
    positional = [*signature.posonlyargs, *signature.args]
    slots: list[tuple[ast.arg, int | None]] = [(item, index) for index, item in enumerate(positional[is_bound:])]
    slots += [(item, None) for item in signature.kwonlyargs]
    named = [
        item for item, index in slots if argument.may_be(index, None if item in signature.posonlyargs else item.arg)
    ]
    rest = signature.kwarg if argument.is_named else signature.vararg
    return [*named, rest] if rest and not (named and argument.is_placed) else named
