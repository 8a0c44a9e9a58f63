"""Runs drawn programs on one of the ranks, and writes what went wrong."""

import gc
import importlib
import json
import os
import sys
import warnings
from collections import Counter
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

from avgfix import guard
from tests import xccl_rules
from tests.differential import calling, expected
from tests.differential.programs import BACKENDS, GROUPS, draw

MAX_FAILURES = 6


def new_group(backend, members):
    if backend == "gloo":
        return dist.new_group(list(members), timeout=timedelta(seconds=10))
    return xccl_rules.new_group(list(members), keeps_tensors=backend == "xccl's rules")


def outcome_of(program, group, other_group):
    """Run a program, and return "the mean" or its documented error. Anything else raises."""
    rank = dist.get_rank()
    before = expected.starting_values(program, rank)
    with torch.inference_mode(bool(program.parts[rank].mode)):
        buffers = [row.clone() for row in before]
    try:
        calling.play(program, group, other_group, buffers)
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
        documented = [start for start in expected.allowed_errors(program) if said.startswith(start)]
        if not documented:
            raise
        if (program.count == 1 or program.takes_a_list) and "Cannot average" in said:
            assert torch.equal(torch.stack(buffers), before), "a call that was refused has changed its tensors"
        return f"{documented[0]}{'' if program.block else ' (outside a block)'}"
    wrong = list(expected.differences(program, rank, [buffer.tolist() for buffer in buffers]))
    assert not wrong, "; ".join(wrong[:3])
    return "the mean"


def check_lifetimes(program, group):
    if dist.get_rank() in program.members:
        dist.all_reduce(torch.zeros(1), group=group)  # the guard lets go of its last Work here
    if any(part.compiler for part in program.parts):
        torch._dynamo.reset()
        gc.collect()  # the compiler's cycles hold its example inputs
    freed_too_early, still_alive = xccl_rules.take_stock()
    assert not freed_too_early, "a buffer was freed before its collective ran"
    assert not still_alive, "a buffer has outlived its use"


def failures_on_all_ranks(program, group, other_group, tally):
    failure = ""
    try:
        tally[f"outcome: {outcome_of(program, group, other_group)}"] += 1
        check_lifetimes(program, group)
    except Exception as error:
        failure = f"rank {dist.get_rank()}: {program}: {type(error).__name__}: {str(error)[:400]}"
    dist.all_reduce(count := torch.tensor(int(bool(failure))))
    if not count:
        return []
    dist.all_gather_object(failures := [None] * dist.get_world_size(), failure)
    return list(filter(None, failures))


def choices_of(program):
    shared = {name: value for name, value in vars(program).items() if name not in ("seed", "parts")}
    choices = {f"{name}: {value}" for name, value in shared.items()}
    if not program.block:
        parts = [program.parts[member] for member in program.members]
        choices.add(f"ways of calling at once: {len({part.calls[0] for part in parts})}")
        for part in parts:
            choices.update(f"call: {call}" for call in part.calls)
            choices.update(f"wait: {wait}" for wait in part.waits)
            choices.update([f"order: {part.order}", f"mode: {part.mode}", f"compiler: {part.compiler}"])
    return choices


def run_all(seeds):
    warnings.simplefilter("ignore")  # deprecations, and calls from outside a group
    groups = {(backend, members): new_group(backend, members) for backend in BACKENDS for members in GROUPS}
    other_group = xccl_rules.new_group()
    failures, tally = [], Counter()
    # The guard cannot be taken out again, so the programs that do without it come first.
    for program in sorted(map(draw, seeds), key=lambda program: program.cure != "plugin"):
        if program.cure != "plugin":
            guard.install(quiet=True)
        key = (program.backend, program.members)
        if found := failures_on_all_ranks(program, groups[key], other_group, tally):
            failures += found
            if len(failures) >= MAX_FAILURES:
                break
            groups[key] = new_group(*key)  # its ranks may be out of step
            xccl_rules.take_stock()
        tally.update(choices_of(program))
    return {"failures": failures, "tally": tally}


if __name__ == "__main__":
    first, end, path = sys.argv[1:]
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    importlib.import_module("torch._dynamo")
    gc.freeze()  # so that a collection need not walk through all of torch
    report = run_all(range(int(first), int(end)))
    if dist.get_rank() == 0:
        Path(path).write_text(json.dumps(report))
    dist.barrier()
    os._exit(0)
