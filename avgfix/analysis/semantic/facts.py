"""Where the mentions of AVG end up. The rules read this."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.torch_api.names import Collective


class Arrival(NamedTuple):
    """AVG reaches a torch collective that can be rewritten."""

    module: Module
    call: ast.Call
    callee: ast.expr  # the call's function, or the first argument of a `partial`
    collective: Collective
    written: ast.expr | None  # the op argument, if it is spelled as AVG and nothing else


class Loss(NamedTuple):
    """AVG goes where it cannot be followed or rewritten."""

    module: Module
    node: ast.AST
    cause: str
    advice: str


@dataclass
class Trail:
    arrivals: dict[ast.Call, Arrival] = field(default_factory=dict)
    losses: dict[ast.AST, Loss] = field(default_factory=dict)
    averaging_calls: set[Place] = field(default_factory=set)  # rewritten or not
