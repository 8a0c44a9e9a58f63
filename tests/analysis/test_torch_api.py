"""Reads the installed torch, and fails where avgfix has fallen behind it."""

import importlib
import importlib.util
import inspect
import re
import warnings

import pytest

from avgfix.analysis.torch_api import names

pytestmark = pytest.mark.slow

MODULES = ["", ".functional_collectives", "._functional_collectives", ".nn.functional"]
OPS = {"op", "reduceOp", "reduce_op"}
# Public by name, and with an op, but not for avgfix to rewrite. AVG that is passed to one is AVG004.
SENDS_NOTHING = {"supports_complex"}
DYNAMOS_OWN = ("legacy_", "_inplace")  # what torch.compile puts in the place of the in-place collectives


def functions_with_an_op():
    for module in (f"torch.distributed{name}" for name in MODULES):
        if importlib.util.find_spec(module):
            for name, function in vars(importlib.import_module(module)).items():
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # the mere sight of `reduce_op` warns
                    parameters = (
                        list(inspect.signature(function).parameters.values()) if inspect.isfunction(function) else []
                    )
                if any(item.name in OPS or "ReduceOp" in str(item.annotation) for item in parameters):
                    yield f"{module}.{name}", function, parameters


def test_each_public_function_that_takes_an_op_is_known():
    unknown, known = [], 0
    for dotted, _, parameters in functions_with_an_op():
        name = dotted.rpartition(".")[2]
        if collective := names.collective(dotted) or names.functional(dotted):
            assert parameters[collective.op_position].name == collective.op_keyword, dotted
            known += 1
        elif ".nn.functional." in dotted:  # these have no helper
            unknown += [dotted] * (name not in ("all_reduce", "reduce", "reduce_scatter"))
        elif not (name.startswith("_") or name in SENDS_NOTHING or any(part in name for part in DYNAMOS_OWN)):
            unknown.append(dotted)
    assert not unknown and known >= 11


def test_each_helper_takes_what_torchs_function_takes():
    from avgfix import plugin

    def summary(parameters):
        return [(item.name, item.default) for item in parameters if item.kind is item.POSITIONAL_OR_KEYWORD]

    for dotted, _, parameters in functions_with_an_op():
        if collective := names.collective(dotted):
            helper = getattr(plugin, collective.helper)
            *named, rest = inspect.signature(helper).parameters.values()
            assert summary(named) == summary(parameters) and rest.kind is rest.VAR_KEYWORD, dotted


def test_with_safe_avg_knows_each_functional_collectives_parameters():
    from avgfix import plugin

    for dotted, function, parameters in functions_with_an_op():
        if names.functional(dotted):
            assumed = inspect.getclosurevars(plugin.with_safe_avg(function)).nonlocals["parameters"]
            assert assumed == [item.name for item in parameters if item.kind is item.POSITIONAL_OR_KEYWORD], dotted


def test_the_simulated_backend_forwards_every_collective():
    import torch.distributed as dist

    from avgfix.verify.simulated import _FaultyGroup

    words = ("reduce", "gather", "scatter", "all_to", "allto", "broadcast", "send", "recv", "barrier")
    collectives = {name for name in vars(dist.ProcessGroup) if any(word in name for word in words) and "__" not in name}
    assert "allreduce" in collectives and collectives <= vars(_FaultyGroup).keys()


def test_the_guard_knows_each_operator_and_method_that_takes_an_op():
    import torch
    import torch.distributed as dist

    from avgfix.runtime import calls

    def operators(namespace):
        schemas = (schema for schema in torch._C._jit_get_all_schemas() if schema.name.startswith(f"{namespace}::"))
        return {schema.name.partition("::")[2] for schema in schemas if "reduce_op" in str(schema)}

    classes = (dist.ProcessGroup, torch._C._distributed_c10d.Backend)
    methods = {name for cls in classes for name in vars(cls) if "reduce" in name and "__" not in name}
    assert operators("c10d") == calls.OPERATORS.keys()
    assert {"all_reduce"} < operators("_c10d_functional") <= calls.FUNCTIONAL_OPERATORS.keys()
    assert {"allreduce"} < methods <= calls.METHODS.keys()
    for table in (calls.OPERATORS, calls.FUNCTIONAL_OPERATORS, calls.METHODS):
        for name, collective in table.items():
            plain = re.sub("_out|_sparse|_", "", re.sub("base|single", "tensor", name))
            assert plain == collective.replace("_", "")


def test_the_guards_lists_hold_each_collective_of_the_table():
    from avgfix.runtime import calls

    in_place = {collective.main_name for collective in names.COLLECTIVES.values()}
    functional = {collective.main_name for collective in names.FUNCTIONAL.values()}
    assert in_place | functional == set(calls.OPERATORS.values()) == set(calls.METHODS.values())
    assert functional == set(calls.FUNCTIONAL_OPERATORS.values())
