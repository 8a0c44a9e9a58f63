"""Runs drawn programs on one of the ranks, and writes what went wrong."""

import contextlib
import dataclasses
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
import torch.distributed._functional_collectives as funcol

from avgfix import guard, plugin
from tests import xccl_rules
from tests.differential import expected
from tests.differential.programs import BACKENDS, GROUPS, MANAGERS, RAW_BLOCKS, draw

AVG = dist.ReduceOp.AVG
CPU = torch.device("cpu")
MAX_FAILURES = 20


def new_group(backend, members):
    if backend == "gloo":
        return dist.new_group(list(members), timeout=timedelta(seconds=20))
    return xccl_rules.new_group(list(members), keeps_tensors=backend == "xccl's rules")


def call_of(program, group):
    """Return the program's call, as a user would write it, as a function of an output and an input."""
    name, root, size = program.collective.removeprefix("functional "), program.root, len(program.members)
    async_op = program.timing in ("async", "raw block of async calls")
    if program.is_functional:
        function = getattr(funcol, name)
        function = function if program.cure == "guard" else plugin.with_safe_avg(function)
        if program.is_scatter:
            return lambda output, input: function(input, "avg", 0, group)
        return lambda output, input: function(input, "avg", group)
    function = getattr(dist, name) if program.cure == "guard" else getattr(plugin, f"safe_{name}")
    if name == "reduce":
        return lambda output, input: function(input, root, op=AVG, group=group, async_op=async_op)
    if name == "reduce_scatter":
        return lambda output, input: function(output, list(input.chunk(size)), op=AVG, group=group, async_op=async_op)
    if program.is_scatter:
        return lambda output, input: function(output, input, op=AVG, group=group, async_op=async_op)
    return lambda output, input: function(input, op=AVG, group=group, async_op=async_op)


@contextlib.contextmanager
def block_of(program, group):
    """Stand around the calls, and wait for the block. After an error it closes the block, which torch does not do."""
    has_device = program.timing in RAW_BLOCKS or program.timing.endswith("device")
    try:
        if program.timing in MANAGERS:
            with dist._coalescing_manager(group, CPU if has_device else None, "async" in program.timing) as manager:
                yield
            manager.wait()
        elif program.timing in RAW_BLOCKS:
            group._start_coalescing(CPU)
            yield
            wait_for(group._end_coalescing(CPU))
        else:
            yield
    except Exception:
        dist.distributed_c10d._world.pg_coalesce_state.clear()
        if has_device:
            wait_for(group._end_coalescing(CPU))
        raise


def wait_for(work):
    if work is not None and not isinstance(work, torch.Tensor):  # torch 2.8's compiled collectives return their tensor
        work.wait()


def execute(program, group, buffers):
    rank = dist.get_rank()
    is_member = rank in program.members
    is_plain = program.timing in ("sync", "async") and not program.is_functional and program.collective != "reduce"
    if not is_member and not is_plain:
        return  # torch takes such calls only from a member
    inputs, outputs = (
        [buffers[place.buffer].as_strided(place.shape, place.strides, place.offset) for place in places]
        for places in expected.places(program, rank)
    )
    if program.aliasing == "same":
        inputs[-1] = inputs[0]
    call = call_of(program, group)
    # torch 2.16 compiles this collective into another, which gloo cannot pair with the call of an eager rank.
    must_be_eager = (program.backend, program.collective) == ("gloo", "reduce_scatter") and torch.__version__ >= "2.14"
    if program.compilers[rank] and is_member and not must_be_eager:
        torch._dynamo.reset()
        # In older releases AOTAutograd raises on inputs that are views of each other.
        cannot_use_aot = program.aliasing != "none" and torch.__version__ < "2.10"
        call = torch.compile(call, backend="eager" if cannot_use_aot else program.compilers[rank], dynamic=False)
    with block_of(program, group):
        if program.takes_a_list:
            results = [call(outputs, inputs)]
        else:
            results = [call(output, input) for output, input in zip(outputs, inputs, strict=True)]
        if "raw" in program.timing:
            results.clear()  # it is the block that one waits for
    if program.is_functional:
        for output, result in zip(outputs, results[0] if program.takes_a_list else results, strict=True):
            assert (result.dtype, result.shape) == (output.dtype, output.shape)
            output.copy_(result)
    else:
        for work in results:
            wait_for(work)


def outcome_of(program, group):
    """Run a program, and return "the mean" or its documented error. Anything else raises."""
    rank = dist.get_rank()
    before = expected.starting_values(program, rank)
    buffers = [row.clone() for row in before]
    try:
        execute(program, group, buffers)
    except Exception as error:
        said = f"{type(error).__name__}: {error}"
        documented = [start for start in expected.allowed_errors(program) if said.startswith(start)]
        if not documented:
            raise
        if (program.count == 1 or program.takes_a_list) and "Cannot average" in said:
            assert torch.equal(torch.stack(buffers), before), "a call that was refused has changed its tensors"
        return documented[0]
    wrong = list(expected.differences(program, rank, [buffer.tolist() for buffer in buffers]))
    assert not wrong, "; ".join(wrong[:3])
    return "the mean"


def check_lifetimes(program, group):
    if dist.get_rank() in program.members:
        dist.all_reduce(torch.zeros(1), group=group)  # the guard lets go of its last Work here
    if any(program.compilers):
        torch._dynamo.reset()
        gc.collect()  # the compiler's cycles hold its example inputs
    freed_too_early, still_alive = xccl_rules.take_stock()
    assert not freed_too_early, "a buffer was freed before its collective ran"
    assert not still_alive, "a buffer has outlived its use"


def failures_on_all_ranks(program, group, tally):
    failure = ""
    try:
        tally[f"outcome: {outcome_of(program, group)}"] += 1
        check_lifetimes(program, group)
    except Exception as error:
        failure = f"rank {dist.get_rank()}: {program}: {type(error).__name__}: {str(error)[:400]}"
    dist.all_reduce(count := torch.tensor(int(bool(failure))))
    if not count:
        return []
    dist.all_gather_object(failures := [None] * dist.get_world_size(), failure)
    return list(filter(None, failures))


def run_all(seeds):
    warnings.simplefilter("ignore")  # deprecations, and calls from outside a group
    groups = {(backend, members): new_group(backend, members) for backend in BACKENDS for members in GROUPS}
    failures, tally = [], Counter()
    # The guard cannot be taken out again, so the programs that do without it come first.
    for program in sorted(map(draw, seeds), key=lambda program: program.cure != "plugin"):
        if program.cure != "plugin":
            guard.install(quiet=True)
        key = (program.backend, program.members)
        if found := failures_on_all_ranks(program, groups[key], tally):
            failures += found
            if len(failures) >= MAX_FAILURES:
                break
            groups[key] = new_group(*key)  # its ranks may be out of step
            xccl_rules.take_stock()
        choices = dataclasses.asdict(program)
        tally.update(f"{name}: {choices[name]}" for name in choices.keys() - {"seed", "compilers"})
        tally[f"compiled ranks: {sum(map(bool, program.compilers))}"] += 1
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
