"""Times the guard: its install, each collective, and a step of verl's SFT trainer."""

import functools
import json
import statistics
import sys
import tempfile
import time
import timeit
from itertools import pairwise
from pathlib import Path

from benchmarks import table
from benchmarks.lab import Lab
from tests.support.processes import run

CALLS, TURNS, ROUNDS, STEPS, TRAININGS = 100, 30, 3, 40, 3


def in_this_process(is_guarded):
    """Print microseconds by name, on a process group that communicates nothing."""
    import torch
    import torch.distributed as dist
    import torch.distributed._functional_collectives as funcol
    from torch.testing._internal.distributed.fake_pg import FakeStore

    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
    start = time.perf_counter()
    if is_guarded:
        from avgfix import guard

        guard.install()
    times = {"`install`, with its imports": (time.perf_counter() - start) * 1e6}
    part, whole = torch.zeros(8), torch.zeros(64)
    calls = {
        "all_reduce": lambda op: dist.all_reduce(part, op),
        "all_reduce, async": lambda op: dist.all_reduce(part, op, async_op=True).wait(),
        "reduce": lambda op: dist.reduce(part, 0, op),
        "reduce-scatter": lambda op: dist.reduce_scatter_single(part, whole, op),
        "functional all_reduce": lambda op: funcol.all_reduce(part, op.name, dist.group.WORLD).wait(),
    }
    for name, call in calls.items():
        # SUM and AVG take turns, so that a busy moment of the machine slows both.
        timers = [timeit.Timer(functools.partial(call, op)) for op in (dist.ReduceOp.SUM, dist.ReduceOp.AVG)]
        turns = [[timer.timeit(CALLS) / CALLS * 1e6 for timer in timers] for _ in range(TURNS)]
        times[f"{name}, SUM"], times[f"{name}, AVG"] = map(statistics.median, zip(*turns, strict=True))
    print(json.dumps(times))


def collectives():
    command = [sys.executable, "-m", "benchmarks.guard"]
    rounds = [[json.loads(run([*command, side]).stdout) for side in ("plain", "guarded")] for _ in range(ROUNDS)]
    return {name: [statistics.median(pair[side][name] for pair in rounds) for side in (0, 1)] for name in rounds[0][0]}


def step_seconds(lab, guard):
    """Return the median time between the steps of a run on gloo, which has a native AVG."""
    training = lab.sft("guard" if guard else "unpatched", "gloo", steps=STEPS, modules=["step_clock"])
    assert training.returncode == 0, training.output
    times = [float(line.split()[1]) for line in training.output.splitlines() if line.startswith("step-clock ")]
    return statistics.median(later - earlier for earlier, later in pairwise(times))


def main():
    costs = collectives()
    rows = []
    for name, (plain, guarded) in costs.items():
        ratio = f"{guarded / costs[name.replace('AVG', 'SUM')][1]:.1f}" if name.endswith("AVG") else ""
        rows.append((name, f"{plain:.0f}", f"{guarded:.0f}", ratio))
    print(table(["Call", "Unguarded, µs", "Guarded, µs", "Guarded AVG / guarded SUM"], rows))
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        pairs = [[step_seconds(lab, guard) * 1000 for guard in (False, True)] for _ in range(TRAININGS)]
    columns = [f"{statistics.median(ms):.0f} ({min(ms):.0f} to {max(ms):.0f})" for ms in zip(*pairs, strict=True)]
    print(table(["A step of SFT", "Unguarded, ms", "Guarded, ms"], [("2 CPU ranks", *columns)]))


if __name__ == "__main__":
    if sys.argv[1:]:
        in_this_process(sys.argv[1] == "guarded")
    else:
        main()
