"""The plugin's FSDP2 helpers, on a backend that refuses AVG. Rank r's gradient is r + 1."""

import functools
import inspect
import itertools
import os
import pickle
import warnings
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method

from avgfix import plugin
from avgfix.plugin import set_force_sum_reduction_for_comms as force_sum
from tests.support.tensors import MEAN, RANK, RELEASE, SIZE, TOTAL

FLAT = init_device_mesh("cpu", (SIZE,))
UNSHARDED = init_device_mesh("cpu", (SIZE, 1), mesh_dim_names=("replicate", "shard"))
MESHES = [FLAT, UNSHARDED]
if SIZE == 4:
    MESHES.append(init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard")))


class Layer(torch.nn.Module):
    def __init__(self, *inner):
        super().__init__()
        self.weight, self.inner = torch.nn.Parameter(torch.zeros(12)), torch.nn.ModuleList(inner)

    def forward(self, total):
        for layer in self.inner:
            total = layer(total)
        return total + (self.weight * (RANK + 1)).sum()

    def score(self, total):
        return self.forward(total)


def gradients(model, method="__call__"):
    getattr(model, method)(torch.zeros(())).backward()
    return {round(value, 5) for parameter in model.parameters() for value in parameter.grad.to_local().tolist()}


def is_forced(module):
    state = module._get_fsdp_state()
    return (getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group])[0].force_sum_reduction_for_comms


def check_layer_by_layer():
    for mesh in MESHES:
        model = Layer(Layer(), Layer())
        for module in (*model.inner, model):
            assert force_sum(fully_shard(module, mesh=mesh)) is module
        assert gradients(model) == {MEAN}


def check_the_flag_does_not_recurse():
    model = Layer(fully_shard(Layer(), mesh=FLAT))
    force_sum(fully_shard(model, mesh=FLAT))
    with pytest.raises(RuntimeError, match="refuses"):
        gradients(model)


def check_lists_and_a_root_without_parameters():
    first, second = Layer(nested := Layer()), Layer()
    members = [first, nested, second]
    assert force_sum(fully_shard(members, mesh=FLAT)) is members and not isinstance(nested, FSDPModule)
    assert gradients(force_sum(fully_shard(torch.nn.Sequential(first, second), mesh=FLAT))) == {MEAN}


def check_parameters_on_meta():
    with torch.device("meta"):
        model = Layer()
    force_sum(fully_shard(model, mesh=FLAT)).to_empty(device="cpu")
    torch.nn.init.zeros_(model.weight)
    assert gradients(model) == {MEAN}


def check_handing_on():
    shard = plugin.with_force_sum(fully_shard)
    assert gradients(model := shard(Layer(), mesh=FLAT)) == {MEAN}
    assert shard.state(model) is fully_shard.state(model) and plugin.with_force_sum(None) is None


def check_the_wrapper_stands_in_for_the_function():
    shard = pickle.loads(pickle.dumps(functools.partial(plugin.with_force_sum(fully_shard), mesh=FLAT)))
    assert gradients(shard(Layer())) == {MEAN}
    assert shard.func in {fully_shard} and inspect.signature(shard.func) == inspect.signature(fully_shard)
    assert gradients(type("Bound", (Layer,), {"shard": shard.func})().shard(mesh=FLAT)) == {MEAN}


def check_a_divide_factor_is_applied_once():
    steps = {
        "helper": force_sum,
        "again": force_sum,
        "factor": lambda model: model.set_gradient_divide_factor(8),
        "elsewhere": lambda model: model.set_force_sum_reduction_for_comms(True),
    }
    for mesh, order in itertools.product((FLAT, UNSHARDED), itertools.permutations(steps)):
        model = fully_shard(Layer(), mesh=mesh)
        register_fsdp_forward_method(model, "score")
        for step in order:
            steps[step](model)
        assert gradients(model, "score") == {TOTAL / 8}, order


def seen_by_a_hook(model, steps):
    """Return what a hook sees, and the gradient once it has added 100 to that."""
    seen = []

    def hook(gradient):
        seen.append(gradient[0].item())
        gradient.add_(100)

    actions = {
        "helper": force_sum,
        "hook": lambda model: model.set_all_reduce_hook(hook),
        "factor": lambda model: model.set_gradient_divide_factor(8),
        "own flag": lambda model: model.set_force_sum_reduction_for_comms(True),
    }
    for step in steps:
        actions[step](model)
    return gradients(model), seen


def check_a_hook_sees_the_mean():
    for mesh in MESHES:
        for steps in itertools.permutations(["helper", "hook", "helper"]):
            assert seen_by_a_hook(fully_shard(Layer(), mesh=mesh), steps) == ({MEAN + 100}, [MEAN]), steps
        for steps in itertools.permutations(["helper", "hook", "factor"]):
            assert seen_by_a_hook(fully_shard(Layer(), mesh=mesh), steps) == ({TOTAL / 8 + 100}, [TOTAL / 8]), steps


def check_a_hook_sees_the_mean_in_mixed_precision():
    for policy in (MixedPrecisionPolicy(torch.bfloat16), MixedPrecisionPolicy(torch.float16, torch.float32)):
        model = fully_shard(Layer(), mesh=FLAT, mp_policy=policy)
        assert seen_by_a_hook(model, ["helper", "hook"]) == ({MEAN + 100}, [MEAN])


def check_a_hook_sees_what_it_saw_where_fsdp2_sums_anyway():
    """There the stock call runs on this backend too, and is the reference."""
    for steps in itertools.permutations(["helper", "hook", "own flag"]):
        assert seen_by_a_hook(fully_shard(Layer(), mesh=FLAT), steps)[1] == [TOTAL], steps
    for policy in (
        MixedPrecisionPolicy(reduce_dtype=torch.float16),
        MixedPrecisionPolicy(torch.float16, torch.float16),
    ):
        stock, patched = (fully_shard(Layer(), mesh=FLAT, mp_policy=policy) for _ in range(2))
        assert seen_by_a_hook(patched, ["helper", "hook"]) == seen_by_a_hook(stock, ["hook"])


def check_the_flag_can_be_set_again():
    assert gradients(force_sum(force_sum(fully_shard(Layer(), mesh=UNSHARDED)))) == {MEAN}


def check_a_factor_turns_the_flag_off_only_where_torch_divides_twice():
    for version, stays_on in [("2.9.1", True), ("2.10.0", False), ("2.15.1", False), ("2.16.0", True)]:
        model = fully_shard(Layer(), mesh=UNSHARDED)
        with mock.patch.object(torch, "__version__", version):
            force_sum(model).set_gradient_divide_factor(8)
        assert is_forced(model) is stays_on, version


def check_a_factor_set_through_another_member_of_a_list():
    first, second = force_sum(fully_shard([Layer(), Layer()], mesh=UNSHARDED))
    second.set_gradient_divide_factor(8)
    assert gradients(force_sum(fully_shard(torch.nn.Sequential(first, second), mesh=UNSHARDED))) == {TOTAL / 8}


def check_replicate():
    if RELEASE < (2, 10):
        return  # its `replicate` is not yet built on FSDP2
    from torch.distributed._composable.replicate_with_fsdp import replicate

    mesh = init_device_mesh("cpu", (SIZE,), mesh_dim_names=("replicate",))
    assert gradients(force_sum(replicate(Layer(), mesh=mesh))) == {MEAN}
    force_sum(model := replicate(Layer(), mesh=mesh)).set_gradient_divide_factor(8)
    assert gradients(model) == {TOTAL / 8}


def check_which_releases_divide_twice():
    """If this fails, torch has changed, and the plugin's `_ForcedSum` needs a fresh look."""
    model = fully_shard(Layer(), mesh=UNSHARDED)
    model.set_force_sum_reduction_for_comms(True)
    model.set_gradient_divide_factor(8)
    assert gradients(model) == {round(TOTAL / (64 if (2, 10) <= RELEASE < (2, 16) else 8), 5)}


def serving(backend):
    return mock.patch.dict(dist.distributed_c10d._world.pg_backend_config, {FLAT.get_group(0): f"cpu:{backend}"})


def check_nccl_is_left_alone():
    for backend, mode, expected in [("nccl", "auto", False), ("nccl", "emulate", True), ("gloo", "native", False)]:
        with serving(backend), mock.patch.dict(os.environ, AVGFIX_MODE=mode):
            assert is_forced(force_sum(fully_shard(Layer(), mesh=FLAT))) is expected


def check_amds_nccl_is_forced():
    with serving("nccl"), mock.patch.object(torch.version, "hip", "7.0.0"):
        assert is_forced(force_sum(fully_shard(Layer(), mesh=FLAT)))


def check_a_torch_without_the_flag():
    model = fully_shard(Layer(), mesh=FLAT)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        patch.delattr(FSDPModule, "set_force_sum_reduction_for_comms", raising=False)
        with serving("nccl"):
            force_sum(model)
        assert not caught
        assert force_sum(force_sum(model)) is model and [warning.filename for warning in caught] == [__file__]
        for setting in (serving("xccl"), mock.patch.dict(os.environ, AVGFIX_MODE="emulate")):
            with setting, pytest.raises(RuntimeError, match=r"torch >= 2\.8"):
                force_sum(model)
