from types import SimpleNamespace

import torch

_MESH = SimpleNamespace(get_group=lambda index: None, device_type="cpu")


class Layer:
    """A module. Once it is sharded, `backward` reduces its gradient."""

    def backward(self):
        if isinstance(self, _Sharded):
            torch.sent.append("SUM" if self.force_sum else "AVG")


class _Sharded(Layer):
    force_sum = False

    def _get_fsdp_state(self):
        return SimpleNamespace(_fsdp_param_groups=[SimpleNamespace(mesh_info=SimpleNamespace(mesh=_MESH))])

    def set_force_sum_reduction_for_comms(self, enable):
        self.force_sum = enable


def fully_shard(module, *, mesh=None):
    module.__class__ = _Sharded
    return module
