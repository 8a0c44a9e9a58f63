"""What GRPO needs on top of the CPU platform. Every process that imports verl loads this, so it stays light."""

import importlib

import cpu_platform
import torch
from verl.workers.rollout import base, replica

# The reference model is offloaded to pinned memory, which needs an accelerator.
torch.Tensor.pin_memory = lambda tensor, *args, **kwargs: tensor
# verl counts only GPUs and NPUs, and Ray's resources are mere numbers.
cpu_platform.CpuPlatform.ray_resource_name = lambda platform: "GPU"

base._ROLLOUT_REGISTRY["tiny", "async"] = "rollout.WeightSender"
replica.RolloutReplicaRegistry.register("tiny", lambda: importlib.import_module("rollout").Replica)
