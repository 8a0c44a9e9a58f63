"""What verl's other engines need in the place of a GPU. It is set from outside, and touches no collective."""

import os
import sys
import types
from unittest import mock

import torch
from cpu_platform import DEVICE


def fsdp1():
    from torch.distributed.fsdp import _init_utils

    _init_utils._check_module_states_for_sync_module_states = lambda *args: None
    # Its checkpoint would ask for the device "cpu:cpu".
    mock.patch("verl.workers.engine.fsdp.transformer_impl.load_fsdp_model_to_gpu").start()


def veomni():
    for name, value in vars(DEVICE).items():
        vars(torch.cpu).setdefault(name, value)
    torch.cpu.get_device_properties = lambda *args: mock.Mock(total_memory=0, major=0, minor=0)


def automodel():
    for name in ("wandb", "mlflow"):
        sys.modules[name] = mock.MagicMock(__spec__=mock.Mock(), __path__=[])
    torch.cuda.current_device = lambda: "cpu"
    from nemo_automodel._transformers import auto_model
    from nemo_automodel.components.distributed import mesh_utils

    make_mesh = mesh_utils.init_device_mesh
    mesh_utils.init_device_mesh = lambda device_type, **options: make_mesh("cpu", **options)
    auto_model.torch = types.SimpleNamespace(**{**vars(torch), "device": lambda *args: torch.device("cpu")})


def lora():
    torch.manual_seed(0)


ENGINE = os.environ["TRAINING_ENGINE"]
if ENGINE in globals():
    globals()[ENGINE]()
