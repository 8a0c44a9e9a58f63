"""Turns a rule's fix into the step that is safe at its site."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import libcst as cst

from avgfix.analysis.findings import Action, Fix
from avgfix.analysis.project.project import Project
from avgfix.analysis.project.triggers import word
from avgfix.analysis.rules.force_sum import names_for_module
from avgfix.analysis.semantic.references import References, TooCommonError
from avgfix.analysis.semantic.values import Defined, Instance, Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import span_of
from avgfix.codemods.sites.excerpt import Excerpt, UnfitError
from avgfix.codemods.sites.transformers import DropOp, comments_in

_EDITABLE = (ast.Name, ast.Attribute, ast.Call, ast.Subscript, ast.IfExp, ast.BoolOp)


class Step(NamedTuple):
    """One edit of one expression."""

    action: Action
    node: ast.expr
    helper: str
    operand: ast.expr | None = None  # the op to drop, or the module to name on the next line

    @property
    def removed(self) -> list[ast.expr]:
        """The expressions that are gone once the step is made."""
        if self.action is Action.DROP_OP and isinstance(self.node, ast.Call) and self.operand:
            return [self.node.func, self.operand]
        return [self.node] if self.action is Action.SWAP else []

    @property
    def changes_the_site(self) -> bool:
        """A helper that has only lost its import is swapped for itself."""
        return not (self.action is Action.SWAP and isinstance(self.node, ast.Name) and self.node.id == self.helper)

    def without_a_next_line(self) -> Step:
        return self._replace(action=Action.WRAP) if self.action is Action.FOLLOW else self

    def keywords(self, module: Module) -> set[str]:
        """Return the keywords that the helper will be called with."""
        call = module.call_of(self.node) if self.action is Action.SWAP else self.node
        if self.action not in (Action.SWAP, Action.DROP_OP) or not isinstance(call, ast.Call):
            return set()
        return {keyword.arg for keyword in call.keywords if keyword.arg and keyword.value is not self.operand}


def written_arguments(call: ast.Call) -> list[ast.expr]:
    """List a call's arguments in the order in which they are written."""
    return sorted([*call.args, *(keyword.value for keyword in call.keywords)], key=span_of)


def steps_for(references: References, module: Module, fixes: Iterable[Fix]) -> Iterator[Step]:
    nodes = {span_of(node): node for node in module.parent if isinstance(node, _EDITABLE)}
    for fix in sorted(set(fixes), key=lambda fix: fix.span):
        node = nodes[fix.span]
        if fix.op and isinstance(node, ast.Call):
            if _would_lose_a_comment(module, node, nodes[fix.op]):
                yield Step(Action.SWAP, node.func, fix.fallback)
            else:
                yield Step(Action.DROP_OP, node, fix.helper, nodes[fix.op])
        elif fix.action is Action.FOLLOW and isinstance(node, ast.Call):
            operand = _name_for_the_next_line(references, module, node)
            yield Step(Action.FOLLOW if operand else Action.WRAP, node, fix.helper, operand)
        else:
            yield Step(fix.action, node, fix.helper)


def _name_for_the_next_line(references: References, module: Module, call: ast.Call) -> ast.expr | None:
    """Return an expression for the sharded module that is short, and safe to read once more."""
    for name in reversed(names_for_module(module, call)):
        is_short = name.lineno == name.end_lineno and not isinstance(name, ast.Tuple)
        if is_short and not _runs_code(references, module, name):
            return name
    return None


def _would_lose_a_comment(module: Module, call: ast.Call, op: ast.expr) -> bool:
    if "#" not in module.source.segment(call):
        return False
    try:
        before = cst.ensure_type(Excerpt(module.source, call).find(call), cst.Call)
    except UnfitError:
        return True
    after = DropOp(before, written_arguments(call).index(op)).leave_Call(before, before)
    return len(comments_in(after)) < len(comments_in(before))


def _runs_code(references: References, module: Module, expression: ast.expr) -> bool:
    """Tell whether reading an expression may run a property or a look-up method of the tree's."""
    for node in ast.walk(expression):
        if isinstance(node, ast.Attribute):
            hooks = ["__getattr__", "__getattribute__"]
            if _has_property(references.project, module, node.attr):
                return True
        elif isinstance(node, ast.Subscript):
            hooks = ["__getitem__"]
        else:
            continue
        if any(hook in module.bindings for hook in hooks):
            return True
        try:
            receivers = references.origins(module, node.value)
        except TooCommonError:
            return True
        for receiver in receivers:
            if isinstance(receiver, Instance | Defined):
                for home, owner in references.resolver.lineage(receiver.place):
                    if any(home.bindings_in(owner, hook) for hook in hooks) or _is_descriptor(Place(home, owner), node):
                        return True
    return False


def _has_property(project: Project, near: Module, name: str) -> bool:
    definition = re.compile(rf"def\s+{name}\b|\b{name}\s*=\s*[\w.]*property\(".encode())
    return any(definition.search(project.read(path)) for path in project.holding(near.path, word(name)))


def _is_descriptor(owner: Place, read: ast.expr) -> bool:
    bindings = owner.module.bindings_in(owner.node, getattr(read, "attr", ""))
    return any(isinstance(owner.module.assigned_to(binding), ast.Call) for binding in bindings)
