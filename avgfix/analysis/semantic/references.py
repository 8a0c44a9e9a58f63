"""Works forwards from a definition to the places that read it, across files."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import cache

from avgfix.analysis.project.project import Project, stem_of
from avgfix.analysis.project.triggers import NOT_PROSE, Trigger, attribute, word
from avgfix.analysis.semantic.resolver import Resolver
from avgfix.analysis.semantic.tracked import Certainty
from avgfix.analysis.semantic.values import UNKNOWN, Defined, External, Instance, Namespace, Place, Value, Values
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, base_of, bound_name

Reader = tuple[Place, Certainty]


class References:
    """Searches for a value at some certainty. Only a sure value makes a broken file an error."""

    def __init__(self, project: Project, library_has: Callable[[str], bool], faint_reach: Trigger) -> None:
        """A faint value is sought only in the files that hold `faint_reach`, or a string would lead everywhere."""
        self.project, self._faint_reach = project, faint_reach
        self.work_at_start = project.work
        self.resolver = Resolver(project, library_has)

    def modules_with(self, trigger: Trigger, near: Module, certainty: Certainty) -> Iterator[Module]:
        """Yield a module, and then the others around it that hold a trigger."""
        triggers = (self._faint_reach, trigger) if certainty is Certainty.FAINT else (trigger,)
        paths = (path for path in self.project.holding(near.path, *triggers) if path != near.path)
        yield near
        yield from self.project.modules(paths, may_hold_site=certainty is Certainty.SURE)

    # Variables

    def spelled(self, name: str, module: Module, *, is_exported: bool, certainty: Certainty) -> Iterator[Place]:
        """Yield each read of a name, or of one that an import gives it. An exported one is sought in other files."""
        region = self.project.layout.region
        pending, seen = [(name, module, is_exported)], set()
        while pending:
            name, near, everywhere = pending.pop()
            for reader in self.modules_with(word(name, NOT_PROSE), near, certainty) if everywhere else [near]:
                if (name, reader.path, everywhere) in seen:
                    continue
                seen.add((name, reader.path, everywhere))
                yield from (
                    Place(reader, node) for node in (*reader.loads.get(name, ()), *reader.attribute_reads(name))
                )
                for alias in reader.aliases:
                    if alias.name == name and isinstance(reader.parent[alias], ast.ImportFrom):
                        is_visible = not isinstance(reader.owner(alias), Function)
                        leaves_region = everywhere and is_visible and region(reader.path) != region(near.path)
                        if bound_name(alias) != name or leaves_region:
                            pending.append((bound_name(alias), reader, is_visible))

    def readers(self, binding: Place, certainty: Certainty) -> Iterator[Reader]:
        """Yield the names, and modules' attributes, that can read what a binding sets."""
        module, node = binding
        name, scope = bound_name(node), module.owner(node)
        if scope is not module.tree:
            uses = module.loads_in(scope, name)
            yield from (
                (Place(module, use), Certainty.SURE) for use in uses if node in self.resolver.bindings(module, use)
            )
            return
        for place in self.spelled(name, module, is_exported=True, certainty=certainty):
            if binding in self.resolver.definitions(*place):
                yield place, Certainty.SURE
            elif self._may_read_unseen(place, module, name, binding):
                yield place, Certainty.DOUBTFUL

    def _may_read_unseen(self, read: Place, home: Module, name: str, binding: Place) -> bool:
        """Tell whether a read may get at a global by a route that cannot be resolved."""
        stem, values = stem_of(home.path), self.resolver.values(*read)
        if any(isinstance(value, External) and f".{value.name}".endswith(f".{stem}.{name}") for value in values):
            return True  # an import by a name that only the launcher knows
        if isinstance(read.node, ast.Name):  # an import in a class body, read as the class's attribute, comes below
            return False
        is_unknown = self.resolver.values(read.module, base_of(read.node)) >= UNKNOWN
        if is_unknown and word(stem).is_in(read.module.source.data):
            return True  # the module itself has been passed around
        aliases = (node for node in read.module.aliases if isinstance(read.module.scope(node), ast.ClassDef))
        chains = (self.resolver.chase(read.module, [alias], bound_name(alias)) for alias in aliases)
        return any(binding in chain.links for chain in chains)

    # Classes

    def subclasses(self, owner: Place) -> list[Place]:
        if "subclasses" not in (memo := owner.module.memo.setdefault(owner.node, {})):
            memo["subclasses"] = found = []
            parents = [owner] if isinstance(owner.node, ast.ClassDef) else []
            for parent in parents:
                name = bound_name(parent.node)
                for module, node in self.spelled(name, parent.module, is_exported=True, certainty=Certainty.DOUBTFUL):
                    child = Place(module, module.statement(node))
                    if child not in parents and parent in self.resolver.lineage(child):
                        parents.append(child)
            found += parents[1:]
        subclasses: list[Place] = memo["subclasses"]
        return subclasses

    def family(self, owner: Place) -> set[Place]:
        """Return the classes that can share an instance with this one."""
        return {place for child in (owner, *self.subclasses(owner)) for place in self.resolver.lineage(child)}

    def field_readers(self, owner: Place | None, name: str, near: Module, certainty: Certainty) -> Iterator[Reader]:
        """Yield the reads that may be of a class's attribute. An owner of None stands for an unknown object."""

        @cache
        def if_unknown() -> Certainty:
            modules = self.modules_with(word(name, NOT_PROSE), near, certainty)
            is_unique = certainty is Certainty.SURE and not any(
                self._has_namesake(item, owner, name) for item in modules
            )
            return Certainty.SURE if is_unique else Certainty.DOUBTFUL

        for module in self.modules_with(attribute(name), near, certainty):
            for node in module.attribute_reads(name):
                verdicts = self.verdicts(self.resolver.values(module, base_of(node)), owner, name)
                if verdicts - {False}:
                    yield Place(module, node), Certainty.SURE if True in verdicts else if_unknown()

    def verdicts(self, receivers: Values, owner: Place | None, name: str) -> set[bool | None]:
        """Tell for each of some objects whether its attribute is the owner's. None means that it may be."""
        return {self._verdict(receiver, owner, name) for receiver in receivers or UNKNOWN}

    def _verdict(self, receiver: Value, owner: Place | None, name: str) -> bool | None:
        if isinstance(receiver, External | Namespace):
            return None if owner is None and isinstance(receiver, Namespace) else False
        if owner is None or not isinstance(receiver, Instance | Defined):
            return None
        lineage = self.resolver.lineage(receiver.place)
        if owner in lineage or receiver.place in self.resolver.lineage(owner):
            return True
        has_its_own = any(self._defines(place, name) for place in lineage)
        return False if has_its_own and receiver.place not in self.family(owner) else None

    def _defines(self, owner: Place, name: str) -> bool:
        module = owner.module
        stores = (base for base, _ in module.attribute_stores(name) if owner.node in module.ancestors(base))
        return bool(module.bindings_in(owner.node, name)) or any(
            Instance(owner) in self.resolver.values(module, base) for base in stores
        )

    def _has_namesake(self, module: Module, owner: Place | None, name: str) -> bool:
        """Tell whether a file has a class, unrelated to the owner, with an attribute of this name."""
        nodes = (*module.bindings.get(name, ()), *(base for base, _ in module.attribute_stores(name)))
        classes = {
            Place(module, outer)
            for node in nodes
            for outer in module.ancestors(node)
            if isinstance(outer, ast.ClassDef)
        }
        return any(self._defines(place, name) and not self._verdict(Instance(place), owner, name) for place in classes)
