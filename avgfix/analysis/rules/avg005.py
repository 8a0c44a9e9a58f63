import ast
import re
from collections.abc import Iterable, Iterator

from avgfix.analysis.project.triggers import word
from avgfix.analysis.rules import sources
from avgfix.analysis.rules.averages import journeys
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.values import Place
from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.nodes import Function, calls_in, last_name, text_of
from avgfix.analysis.torch_api import names

_HELPER_CALL = word("all_reduce_avg", needle=b"vg")
_DEVICES = "cuda|npu|xpu|hpu|mlu|musa|mtia|mps|xla|rocm|hip|gpu|nccl|hccl|xccl"
_DEVICE = re.compile(_DEVICES, re.IGNORECASE)
_DEVICE_FLAG = re.compile(
    rf"_?(?:(?:is|has|use|on)_(?:torch_)?(?:{_DEVICES})(?:_available)?|(?:{_DEVICES})_available)", re.I
)


def find(scan: Scan) -> Iterator[Hit]:
    for module, call in set(_averaging_calls(scan)):
        if _is_skipped_on_other_devices(module, call):
            message = "this average runs only on the devices that the `if` names; any other device skips it silently"
            yield Hit(module, call, message, "add an `else` branch, or average on every device")


def _averaging_calls(scan: Scan) -> Iterator[Place]:
    """Yield the calls that average, whether they have been rewritten or not."""
    for journey in scan.shared(journeys):
        for sink in journey.sinks:
            if not names.functional(sink.callee):
                yield Place(sink.module, sink.node)
    for reader, node in scan.references.spelled_in(scan.modules(_HELPER_CALL), "all_reduce_avg"):
        if (call := reader.call_of(node)) and any(map(names.is_helper, scan.resolver.names(reader, node))):
            yield Place(reader, call)


def _is_skipped_on_other_devices(module: Module, node: ast.AST) -> bool:
    for parent in module.ancestors(node):
        if isinstance(parent, Function):
            break
        if isinstance(parent, ast.If) and node in parent.body and _covers_some_devices_only(module, parent):
            return True
        node = parent
    return False


def _covers_some_devices_only(module: Module, branch: ast.If) -> bool:
    return _names_a_device(branch.test) and not _has_fallback(module, branch)


def _has_fallback(module: Module, branch: ast.If) -> bool:
    """Tell whether the other devices get a branch of their own: before, after or beside this one."""
    first = branch  # of the chain of `if` and `elif`
    while isinstance(outer := module.parent[first], ast.If) and outer.orelse == [first]:
        first = outer
        if _excludes_a_device(first.test):
            return True
    last = branch
    while len(last.orelse) == 1 and isinstance(inner := last.orelse[0], ast.If) and _names_a_device(inner.test):
        last = inner
    if any(not isinstance(statement, ast.Pass) for statement in last.orelse):
        return True
    if isinstance(branch.body[-1], (ast.Return, ast.Continue)) and _reduces(module.following(first)):
        return True
    siblings = [node for node in module.block(first) if isinstance(node, ast.If) and node is not first]
    return any(_excludes_a_device(sibling.test) and _reduces(sibling.body) for sibling in siblings)


def _reduces(statements: Iterable[ast.stmt]) -> bool:
    return any("reduce" in last_name(call) for call in calls_in(*statements))


def _names_a_device(test: ast.expr) -> bool:
    """Tell whether a test holds only on certain devices."""
    if isinstance(test, ast.BoolOp):
        verdicts = map(_names_a_device, test.values)
        return any(verdicts) if isinstance(test.op, ast.And) else all(verdicts)
    if isinstance(test, ast.Compare):
        return isinstance(test.ops[0], (ast.Eq, ast.In, ast.Is)) and _compares_devices(test)
    if isinstance(test, ast.Call) and isinstance(test.func, ast.Attribute):
        if test.func.attr == "is_available":
            return bool(_DEVICE.fullmatch(last_name(test.func.value)))
        if test.func.attr == "startswith":
            return _compares_devices(test)
    return bool(_DEVICE_FLAG.fullmatch(last_name(test)))


def _excludes_a_device(test: ast.expr) -> bool:
    if isinstance(test, ast.Compare):
        return isinstance(test.ops[0], (ast.NotEq, ast.NotIn, ast.IsNot)) and _compares_devices(test)
    return isinstance(test, ast.UnaryOp) and _names_a_device(test.operand)


def _compares_devices(test: ast.expr) -> bool:
    """Look for a device's name, as in `"cuda"` or `Backend.NCCL`."""
    for node in ast.walk(test):
        if last_name(node).isupper() and _DEVICE.fullmatch(last_name(node)):
            return True
        if _DEVICE.fullmatch(text_of(node) or ""):
            return True
    return False


RULE = Rule(
    code="AVG005",
    title="An average that other devices skip",
    why="verl 0.4.0 to 0.7.0 reduce the SFT loss only on CUDA and on Ascend. On any other device no branch runs, each "
    "rank logs its own loss, and nothing fails. Rewriting the call does not change that, so the warning stays until "
    "a person removes the test or adds a branch.",
    example="""\
 from verl._avgfix import all_reduce_avg


 def mean_loss(loss, is_cuda_available):
-    if is_cuda_available:
-        all_reduce_avg(loss)
+    all_reduce_avg(loss)
""",
    find=find,
    triggers=(_HELPER_CALL, *sources.TRIGGERS),
    level="warning",
    rewrites=False,
)
