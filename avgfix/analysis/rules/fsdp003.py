import ast
from collections.abc import Iterator

from avgfix.analysis.rules import sharding
from avgfix.analysis.rules.force_sum import State, passes_true
from avgfix.analysis.rules.rule import Hit, Rule
from avgfix.analysis.rules.scan import Scan
from avgfix.analysis.semantic.facts import Use
from avgfix.analysis.semantic.flow import Flow
from avgfix.analysis.semantic.values import Namespace
from avgfix.analysis.syntax.nodes import base_of, constant_of
from avgfix.analysis.torch_api import names, triggers
from avgfix.analysis.torch_api.table import FORCE_SUM

_MESSAGE = "this can turn force-sum off, and FSDP2 then reduces with AVG"
_ADVICE = "remove it, or make it True"


def find(scan: Scan) -> Iterator[Hit]:
    shards = scan.shared(sharding.sharding)
    own = (shards.settings[call] for _, call in shards.calls)
    reported = {setting.setter for setting in own if setting.state is State.OFF}  # by FSDP001, at the sharding call
    flow = Flow(scan.references)
    for module in scan.modules(triggers.FORCE_SUM):
        for base, value in module.attribute_stores(FORCE_SUM.removeprefix("set_")):
            if constant_of(value) is not True:
                yield Hit(module, module.parent[base], _MESSAGE, _ADVICE)
        for read in module.attribute_reads(FORCE_SUM):
            is_a_function = any(isinstance(owner, Namespace) for owner in scan.resolver.values(module, base_of(read)))
            if not is_a_function and not scan.resolver.is_surely(module, read, names.is_helper):
                flow.add(module, read)
        for call in module.calls_of("methodcaller"):
            if call.args and constant_of(call.args[0]) == FORCE_SUM and not passes_true(call):
                yield Hit(module, call, _MESSAGE, _ADVICE)
    for use, module, node, *_ in flow:
        if use is Use.CALLED and isinstance(node, ast.Call) and not passes_true(node) and node not in reported:
            yield Hit(module, node, _MESSAGE, _ADVICE)
        elif use in (Use.PASSED, Use.LOST):
            message = "the method that sets force-sum is handed on, and could be passed False"
            yield Hit(module, node, message, "call it here, with True")


RULE = Rule(
    code="FSDP003",
    title="Force-sum turned off",
    why="Passing `set_force_sum_reduction_for_comms` anything but `True` can undo the fix of any `fully_shard`, "
    "however far away that is.",
    example="""\
 def prepare(model, use_sum):
-    model.set_force_sum_reduction_for_comms(use_sum)
+    model.set_force_sum_reduction_for_comms(True)
""",
    find=find,
    triggers=(triggers.FORCE_SUM, *sharding.TRIGGERS),
    rewrites=False,
)
