"""What the rules are given: one region, and the facts about it that several of them share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import Trigger
from avgfix.analysis.rules import averages as mentions
from avgfix.analysis.rules import sharding
from avgfix.analysis.semantic.facts import Trail
from avgfix.analysis.semantic.references import References
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.suppressions import Suppressions


@dataclass
class Scan:
    project: Project
    triggered: Mapping[str, list[Trigger]]  # this region's files that hold a trigger
    reads_ops_by_name: bool  # whether any file of the run could take the string "avg" for an op
    checked_units: set[str]
    codes: frozenset[str]
    suppressions: Suppressions
    display: Callable[[str], str]

    def paths(self, *triggers: Trigger) -> list[str]:
        return [path for path, found in self.triggered.items() if any(trigger in found for trigger in triggers)]

    def modules(self, *triggers: Trigger) -> Iterator[Module]:
        return self.project.modules(self.paths(*triggers))

    def is_checked(self, module: Module) -> bool:
        """Tell whether a finding in this file is the business of a package that is being checked."""
        is_excluded = module.path in self.project.files.excluded
        return not is_excluded and self.project.layout.unit(module.path) in self.checked_units

    @cached_property
    def references(self) -> References:
        return References(self.project)

    @property
    def resolver(self) -> Resolver:
        return self.references.resolver

    @cached_property
    def trail(self) -> Trail:
        return mentions.trace(self)

    @cached_property
    def shard_uses(self) -> sharding.ShardUses:
        return sharding.find_uses(self)
