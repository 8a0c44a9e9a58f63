"""Runs the `check_*` functions of a file in tests/ranks on real processes, all in one launch."""

import importlib
import json
import os
import re
import sys
import traceback
from datetime import timedelta
from pathlib import Path

from tests.support import ROOT
from tests.support.processes import environment, forked, run

DRIVER = """
import importlib, json, os, sys
import torch.distributed as dist
from avgfix.verify import simulated

dist.init_process_group(simulated.register("refuse"))
results = {}
for module in sys.argv[1:]:
    for name, shape in vars(importlib.import_module(module)).items():
        if name.startswith("shape_"):
            try:
                results[f"{module}.{name}"] = sorted(set(shape().flatten().tolist()))
            except RuntimeError as error:
                results[f"{module}.{name}"] = "refused" if "refuses" in str(error) else str(error)
with open(f"{dist.get_rank()}.json", "w") as file:
    json.dump(results, file)
dist.barrier()
os._exit(0)
"""


def results_on_two_ranks(folder, *modules):
    """Call each `shape_*` function of some modules on the backend that refuses AVG."""
    (folder / "driver.py").write_text(DRIVER)
    run([*forked(2), "-m", "driver", *modules], env=environment(paths=[folder]))
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second
    return first


def checks_in(name):
    return re.findall(r"^def (check_\w+)", (ROOT / f"tests/ranks/{name}.py").read_text(), re.MULTILINE)


def launch(name, ranks, backend, folder):
    """Return, for each check, its tracebacks from all ranks."""
    launcher = forked(ranks, libraries=["torch.distributed.fsdp", "torch._dynamo", "pytest"])
    run([*launcher, "-m", __name__, name, backend, folder], cwd=folder, timeout=480)  # Inductor is slow to start
    results = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]
    return {check: "".join(result[check] for result in results) for check in checks_in(name)}


def _run_on_this_rank(name, backend, folder):
    import torch.distributed as dist

    from avgfix.verify import simulated
    from tests.support import below

    name_of = {"gloo": lambda: "gloo", "below": below.register}.get(backend, lambda: simulated.register(backend))
    dist.init_process_group(name_of(), timeout=timedelta(seconds=60))
    functions, results = vars(importlib.import_module(f"tests.ranks.{name}")), {}
    for check in checks_in(name):
        try:
            functions[check]()
            results[check] = ""
        except BaseException:  # pytest's own failures are not Exceptions
            results[check] = traceback.format_exc()
            traceback.print_exc()  # the ranks may now be out of step, and never get to write their results
    Path(folder, f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    _run_on_this_rank(*sys.argv[1:])
