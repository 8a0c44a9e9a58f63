"""A CPU platform for verl, which loads it through VERL_USE_EXTERNAL_MODULES.

TRAINING_BACKEND picks the backend. With TRAINING_GUARD, it installs the guard as the guide for hardware plugins says.
"""

import contextlib
import os
import types

import torch
import torch.distributed as dist
import weights  # noqa: F401
from verl.plugin.platform.platform_base import PlatformBase
from verl.plugin.platform.platform_manager import PlatformRegistry

BACKEND = os.environ["TRAINING_BACKEND"]
if BACKEND in ("refuse", "double"):
    from avgfix.verify import simulated

    BACKEND = simulated.register(BACKEND)


def _gives(value):
    return lambda *args, **kwargs: value


DEVICE = types.SimpleNamespace(
    **{name: value for name, value in vars(torch.cpu).items() if not name.startswith("_")},
    **dict.fromkeys(("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"), _gives(0)),
    **dict.fromkeys(("empty_cache", "reset_peak_memory_stats", "manual_seed", "manual_seed_all"), _gives(None)),
    mem_get_info=_gives((0, 0)),
    get_device_name=_gives("CPU"),
)


@PlatformRegistry.register(platform="cpu")
class CpuPlatform(PlatformBase):
    device_name = vendor_name = "cpu"
    device_module = DEVICE
    current_device = _gives("cpu")  # verl passes this as `device=`
    is_available = _gives(True)
    is_ipc_supported = _gives(False)
    device_count = _gives(1)
    get_device_capability = _gives((None, None))
    visible_devices_envvar = _gives("CPU_VISIBLE_DEVICES")
    ray_resource_name = _gives("CPU")
    ray_noset_envvars = _gives([])
    nvtx_range = _gives(contextlib.nullcontext())
    set_device = synchronize = manual_seed = manual_seed_all = set_allocator_settings = _gives(None)
    empty_cache = profiler_start = profiler_stop = cudart = _gives(None)

    def communication_backend_name(self):
        if os.environ.get("TRAINING_GUARD"):
            from avgfix import guard

            guard.install(BACKEND)
        return BACKEND


def _init_process_group(backend, _original=dist.init_process_group, **options):
    # verl asks for `cpu:gloo,cpu:<backend>`, and torch rejects a device that is named twice.
    return _original(backend.removeprefix("cpu:gloo,cpu:"), **options)


dist.init_process_group = _init_process_group
