"""The ways through an autograd function: from `apply` to `forward`, and through its context to `backward`."""

from __future__ import annotations

import ast

from avgfix.analysis.semantic.references import References, TooCommonError
from avgfix.analysis.semantic.values import UNKNOWN, Defined, Place, class_of, in_order
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import attribute_read


def forwards_behind(references: References, module: Module, callee: ast.expr) -> list[Defined]:
    """Return what `callee` runs if it is the `apply` of such a class of the tree's, and else nothing."""
    resolver = references.resolver
    receiver, name = attribute_read(callee) or (callee, "")
    if name != "apply":
        return []
    forwards = []
    for owner in in_order(resolver.values(module, receiver) - UNKNOWN):
        if not (isinstance(owner, Defined) and _is_a_plain_one(references, owner.place)):
            return []
        for place in resolver.class_bindings(owner.place, "forward"):
            if isinstance(place.node, ast.FunctionDef):
                forwards.append(Defined(place, is_bound=True))  # torch passes the context first
    return forwards


def context_readers(references: References, module: Module, receiver: ast.expr, name: str) -> list[Place] | None:
    """List the reads of what is stored as `ctx.name`. Return None if `receiver` is no context, or leaves its class."""
    owner = class_of(module, module.scope(receiver))
    if not (owner and _is_a_plain_one(references, owner)) or _may_have_subclasses(references, owner):
        return None
    uses: list[ast.Name] = []
    for method in getattr(owner.node, "body", ()):
        if isinstance(method, ast.FunctionDef) and method.args.args:
            uses += module.loads_in(method, method.args.args[0].arg)
    attributes = [parent for use in uses if isinstance(parent := module.parent[use], ast.Attribute)]
    if receiver not in uses or len(attributes) < len(uses):
        return None
    return [Place(module, node) for node in attributes if node.attr == name and isinstance(node.ctx, ast.Load)]


def _may_have_subclasses(references: References, owner: Place) -> bool:
    try:
        return bool(references.subclasses(owner))
    except TooCommonError:
        return True


def _is_a_plain_one(references: References, owner: Place) -> bool:
    """One with `setup_context` or its own `apply` gets its arguments in another way."""
    resolver = references.resolver
    bases = getattr(owner.node, "bases", ())
    if not any("torch.autograd.Function" in resolver.names(owner.module, base) for base in bases):
        return False
    return not (resolver.class_bindings(owner, "apply") or resolver.class_bindings(owner, "setup_context"))
