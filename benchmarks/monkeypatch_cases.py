"""One rank of the comparison with a monkeypatch. evidence.py runs it beside two copies of programs.py."""

import importlib
import json
import os
import sys
from pathlib import Path

import torch.distributed as dist

from avgfix import guard
from avgfix.verify import simulated

ORIGINAL = dist.all_reduce


def monkeypatch(tensor, op=dist.ReduceOp.SUM, group=None, async_op=False):
    """The usual cure: SUM and then `div_`, for synchronous calls."""
    if async_op or op != dist.ReduceOp.AVG:
        return ORIGINAL(tensor, op, group, async_op)
    ORIGINAL(tensor, dist.ReduceOp.SUM, group)
    tensor.div_(dist.get_world_size(group))


def outcome(case):
    try:
        return f"{case():g}"
    except RuntimeError as error:
        return "refused" if "refuses" in str(error) else "raises"


def outcomes(module):
    return {case.__doc__: outcome(case) for name, case in vars(module).items() if name.startswith("case_")}


dist.init_process_group(simulated.register("refuse"))
results = {"apply": outcomes(importlib.import_module("rewritten.programs"))}
unpatched = importlib.import_module("unpatched.programs")
dist.all_reduce = monkeypatch
results["monkeypatch"] = outcomes(unpatched)
dist.all_reduce = ORIGINAL
guard.install()  # last, since it stays
results["guard"] = outcomes(unpatched)
if dist.get_rank() == 0:
    Path(sys.argv[1]).write_text(json.dumps(results))
dist.barrier()
os._exit(0)
