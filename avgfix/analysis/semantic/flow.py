"""The flow engine: follows a value from a source, and yields a fact for each thing that happens to it.

Nothing is dropped for being unsure. Doubt lowers the value's certainty, and what cannot be followed is an escape.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from avgfix.analysis.semantic.facts import Bind, Carry, Events, Fact, escape
from avgfix.analysis.semantic.steps import Steps
from avgfix.analysis.semantic.tracked import Certainty, Tracked
from avgfix.analysis.syntax.module import Module

TOO_WIDE = "spreads too widely to follow"

_MAX_LAYERS = 5
# An attribute with a common name can lead everywhere. So a value is followed beyond the files of its sources only while
# the region's work, or else this flow's own, is within a limit: about 5 s and 0.2 s. A sure one has some steps more.
_REGIONS_WORK, _OWN_WORK, _SURE_STEPS = 100_000, 4000, 20


class Flow:
    """Iterate over it for the facts. `add` may be called meanwhile, for a value that a fact gives rise to."""

    def __init__(self, steps: Steps, passes: Callable[[Module, ast.AST, Tracked], bool] | None = None) -> None:
        """`passes` is asked before each step, and can end a path."""
        self._steps, self._passes = steps, passes
        # Depth first and lazy, so that a file can be freed as soon as its paths have ended.
        self._pending: list[Events] = []
        self._seen: WeakKeyDictionary[Module, set[tuple[type, ast.AST, Tracked]]] = WeakKeyDictionary()
        self._homes: set[str] = set()
        self._steps_in_grace = 0
        self._work_at_start: int | None = None

    def add(self, module: Module, node: ast.AST, value: Tracked) -> Flow:
        if self._work_at_start is None:
            self._homes.add(module.path)
        self._pending.append(iter([Carry(module, node, value)]))
        return self

    def __iter__(self) -> Iterator[Fact]:
        self._work_at_start = self._steps.references.project.work
        while self._pending:
            match next(self._pending[-1], None):
                case None:
                    self._pending.pop()
                case Fact() as fact:
                    yield fact
                case (module, node, Tracked() as value) as event:
                    seen = self._seen.setdefault(module, set())
                    if (type(event), node, value) not in seen:
                        seen.add((type(event), node, value))
                        self._pending.append(self._advance(module, node, value, is_binding=isinstance(event, Bind)))

    def _is_over_the_limit(self, module: Module, value: Tracked) -> bool:
        references = self._steps.references
        regions, own = (
            references.project.work - start for start in (references.work_at_start, self._work_at_start or 0)
        )
        if module.path in self._homes or regions <= _REGIONS_WORK or own <= _OWN_WORK:
            return False
        self._steps_in_grace += value.certainty is Certainty.SURE
        return value.certainty < Certainty.SURE or self._steps_in_grace > _SURE_STEPS

    def _advance(self, module: Module, node: ast.AST, value: Tracked, *, is_binding: bool) -> Events:
        if self._is_over_the_limit(module, value):
            yield escape(module, node, value, TOO_WIDE)
        elif len(value.layers) > _MAX_LAYERS:
            yield escape(module, node, value, "is packed too deeply in containers to follow")
        elif is_binding:
            yield from self._steps.read_variable(module, node, value)
        elif not self._passes or self._passes(module, node, value):
            yield from self._steps.step(module, node, value)
