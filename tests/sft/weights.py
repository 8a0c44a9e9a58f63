"""After each optimiser step, writes a digest of this rank's part of every parameter. Any engine has such a step."""

import hashlib
import json
import os
from pathlib import Path

import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook


def digest(parameter):
    local = parameter.to_local() if hasattr(parameter, "to_local") else parameter
    return hashlib.sha256(local.detach().double().numpy().tobytes()).hexdigest()


def write_digests(optimizer, *_):
    digests = [digest(parameter) for group in optimizer.param_groups for parameter in group["params"]]
    Path(os.environ["TRAINING_OUTPUT"], f"weights-{dist.get_rank()}.json").write_text(json.dumps(digests))


register_optimizer_step_post_hook(write_digests)
