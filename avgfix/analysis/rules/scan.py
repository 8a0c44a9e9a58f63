"""What the rules are given: one region, and the means to ask about it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.semantic.own_helpers import trusted_code
from avgfix.analysis.semantic.references import References
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Span, span_of
from avgfix.analysis.syntax.suppressions import Suppressions
from avgfix.analysis.torch_api import names

_T = TypeVar("_T")


def references_for(project: Project) -> References:
    return References(project, names.is_known)


@dataclass
class Scan:
    """One region as the rules see it. It keeps what several rules need, so that this is worked out once."""

    project: Project
    triggered: Mapping[str, list[Trigger]]  # this region's files that hold a trigger
    checked_units: set[str]
    codes: Mapping[str, bool]  # every rule's code, and whether it is selected
    suppressions: Suppressions
    display: Callable[[str], str]
    _shared: dict[object, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.references = references_for(self.project)
        self.resolver = self.references.resolver

    def paths(self, *wanted: Trigger) -> list[str]:
        return [path for path, found in self.triggered.items() if any(trigger in found for trigger in wanted)]

    def modules(self, *wanted: Trigger) -> Iterator[Module]:
        return self.project.modules(self.paths(*wanted))

    def is_checked(self, module: Module) -> bool:
        """Tell whether a finding in this file is the business of a package that is being checked."""
        is_excluded = module.path in self.project.files.excluded
        return not is_excluded and self.project.layout.unit(module.path) in self.checked_units

    @cached_property
    def _trusted(self) -> dict[str, list[Span]]:
        return trusted_code(self.resolver)

    def is_trusted(self, module: Module, where: ast.AST | Span) -> bool:
        """Tell whether a place is a part of the user's own helpers, which may send AVG where that is safe."""
        spans = self._trusted.get(module.path)
        if not spans:
            return False
        while isinstance(where, ast.AST) and not hasattr(where, "lineno"):
            where = module.parent[where]
        start = (span_of(where) if isinstance(where, ast.AST) else where).start
        return any(span.start <= start < span.end for span in spans)

    def holds_helpers(self, path: str) -> bool:
        """Such a file cannot be given an import of the helpers."""
        return path in self._trusted or self.project.is_own_helper(path)

    def shared(self, compute: Callable[[Scan], _T]) -> _T:
        """Work something out once for all the rules that need it."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        result: _T = self._shared[compute]
        return result
