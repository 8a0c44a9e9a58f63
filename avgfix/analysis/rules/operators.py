"""Functions that the tree hands to torch as operators, and that only pass their caller's op on."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from avgfix.analysis.project.triggers import attribute
from avgfix.analysis.rules.op_values import possible_ops
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.arguments import Argument, arguments_of, parameters_for
from avgfix.analysis.semantic.references import TooCommonError
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import base_of, default_of, last_name, text_of
from avgfix.analysis.torch_api import names


def gets_no_avg_of_its_own(scan: Scan, module: Module, op: Argument) -> bool:
    """Tell whether an op is the parameter of such a function, and no call that is not judged elsewhere gives it AVG."""
    bindings = scan.resolver.bindings(module, op.node) if isinstance(op.node, ast.Name) else []
    if len(bindings) != 1 or not isinstance(parameter := bindings[0], ast.arg):
        return False
    function = module.scope(parameter)
    if not isinstance(function, ast.FunctionDef) or default_of(function.args, parameter):
        return False
    operator = _registered_name(scan, module, function)
    try:
        reads = [place for place, _ in scan.references.readers(Place(module, function))]
        if operator:
            reads += _reads_of_operator(scan, module, operator)
    except TooCommonError:
        return False
    if operator:
        return all(_passes_another_op(scan, read, function, parameter) for read in reads)
    # Its callers name torch's own function, so each is judged where it stands.
    return bool(reads) and all(_replaces_torchs_function(scan, read) for read in reads)


def _registered_name(scan: Scan, module: Module, function: ast.FunctionDef) -> str | None:
    """Return the "library::name" of a function that is decorated as `torch.library.custom_op` does it."""
    for decorator in function.decorator_list:
        if isinstance(decorator, ast.Call) and decorator.args:
            callees = scan.resolver.names(module, decorator.func)
            if any(callee.startswith("torch.library.") for callee in callees):
                return text_of(decorator.args[0])
    return None


def _reads_of_operator(scan: Scan, module: Module, operator: str) -> Iterator[Place]:
    library, _, name = operator.partition("::")
    for reader in scan.references.modules_naming(module, attribute(library), attribute(name)):
        for read in reader.attribute_reads(name):
            if last_name(base_of(read)) == library:
                yield Place(reader, read)


def _passes_another_op(scan: Scan, read: Place, function: ast.FunctionDef, parameter: ast.arg) -> bool:
    call = read.module.call_of(read.node)
    if not call:
        return False
    for argument in arguments_of(call):
        fills_it = parameter in parameters_for(argument, function.args, is_bound=False)
        if fills_it and possible_ops(scan, read.module, argument) & {"avg", None}:
            return False
    return True


def _replaces_torchs_function(scan: Scan, read: Place) -> bool:
    statement = read.module.parent[read.node]
    if not isinstance(statement, ast.Assign):
        return False
    return all(
        isinstance(target, ast.Attribute) and scan.resolver.is_surely(read.module, target, names.takes_op_by_name)
        for target in statement.targets
    )
