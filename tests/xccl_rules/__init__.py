"""A CPU backend with xccl's rules for Work, coalescing and the life of a buffer. Needs g++."""

import hashlib
import importlib.metadata
import importlib.util
import os
from datetime import timedelta
from pathlib import Path

from tests.support import ROOT
from tests.support.processes import run

SOURCE = Path(__file__).with_name("backend.cpp")


def build():
    """Compile the backend for this torch, unless that is done, and return the library. Call it before the launch."""
    digest = hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:12]
    library = ROOT / f".cache/xccl_rules/{importlib.metadata.version('torch')}-{digest}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        torch = Path(importlib.util.find_spec("torch").origin).parent
        unfinished = library.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++20", "-shared", "-fPIC", "-w", "-DUSE_DISTRIBUTED", f"-I{torch}/include", f"-L{torch}/lib"]
        run(["g++", SOURCE, *flags, "-ltorch_cpu", "-lc10", "-o", unfinished])
        unfinished.replace(library)
    return library


def new_group(ranks=None, keeps_tensors=True, host_runs_ahead=False):
    import torch
    import torch.distributed as dist

    torch.ops.load_library(build())
    group = dist.new_group(ranks, backend="gloo", timeout=timedelta(seconds=20))
    if dist.get_rank(group) >= 0:
        torch.ops.xccl_rules.take_over(group.boxed(), keeps_tensors, host_runs_ahead)
        dist.distributed_c10d._world.pg_backend_config[group] = "cpu:xccl"
    return group


def take_stock():
    """Since the last call: how many buffers were freed before their collective ran, and how many are still alive."""
    import torch

    return tuple(torch.ops.xccl_rules.take_stock())
