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
        if not self.is_named:
            return position is not None and position >= 0 and self.position in (None, position)
        if keyword is None:
            return False
        if self.keyword is not None:
            return self.keyword == keyword
        return not any(given.arg == keyword for given in self.call.keywords)  # it comes from `**`


def arguments_of(call: ast.Call, *, is_partial: bool = False) -> list[Argument]:
    callee = call.func
    positional = call.args
    if is_partial:
        callee, *positional = call.args
    arguments = []
    is_past_a_star = False
    for index, node in enumerate(positional):
        is_past_a_star = is_past_a_star or isinstance(node, ast.Starred)
        arguments.append(Argument(call, callee, node, position=None if is_past_a_star else index))
    for keyword in call.keywords:
        arguments.append(Argument(call, callee, keyword.value, keyword=keyword.arg, is_named=True))
    return arguments


def parameters_for(argument: Argument, signature: ast.arguments, *, is_bound: bool) -> list[ast.arg]:
    """List the parameters that an argument can fill, `*args` or `**kwargs` included."""
    positional = [*signature.posonlyargs, *signature.args]
    if is_bound:
        positional = positional[1:]
    found = []
    for position, parameter in enumerate(positional):
        keyword = None if parameter in signature.posonlyargs else parameter.arg
        if argument.may_be(position, keyword):
            found.append(parameter)
    found += [parameter for parameter in signature.kwonlyargs if argument.may_be(None, parameter.arg)]
    rest = signature.kwarg if argument.is_named else signature.vararg
    has_its_place = found and argument.is_placed
    if rest and not has_its_place:
        found.append(rest)
    return found
