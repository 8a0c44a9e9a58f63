"""One rank's part in a drawn program, as a user would write it."""

import contextlib
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol

from avgfix import plugin
from tests.differential import expected
from tests.differential.programs import MANAGERS, RAW_BLOCKS

AVG = dist.ReduceOp.AVG
CPU = torch.device("cpu")
PATIENCE = timedelta(seconds=20)


def function_call(program, group, async_op):
    name, root, size = program.collective, program.root, len(program.members)
    function = getattr(dist, name) if program.cure == "guard" else getattr(plugin, f"safe_{name}")
    if name == "reduce":
        return lambda output, input: function(input, root, op=AVG, group=group, async_op=async_op)
    if name == "reduce_scatter":
        return lambda output, input: function(output, list(input.chunk(size)), op=AVG, group=group, async_op=async_op)
    if program.is_scatter:
        return lambda output, input: function(output, input, op=AVG, group=group, async_op=async_op)
    return lambda output, input: function(input, op=AVG, group=group, async_op=async_op)


def functional_call(program, group):
    function = getattr(funcol, program.collective)
    if program.cure != "guard":
        function = plugin.with_safe_avg(function)
    if program.is_scatter:
        return lambda output, input: function(input, "avg", 0, group)
    return lambda output, input: function(input, "avg", group)


def method_call(program, group):
    def averaging(options):
        options.reduceOp = AVG
        return options

    size = len(program.members)
    calls = {
        "all_reduce": lambda output, input: group.allreduce([input], AVG),
        "all_reduce_coalesced": lambda output, input: group.allreduce_coalesced(
            input, averaging(dist.AllreduceCoalescedOptions())
        ),
        "reduce": lambda output, input: group.reduce(input, program.members.index(program.root), AVG),
        "reduce_scatter": lambda output, input: group.reduce_scatter(output, list(input.chunk(size)), AVG),
        "reduce_scatter_tensor": lambda output, input: group._reduce_scatter_base(
            output, input, averaging(dist.ReduceScatterOptions())
        ),
    }
    return calls[program.collective]


def call_of(program, group, how, compiler):
    """Return a call as a function of an output and an input."""
    if how == "method":
        return method_call(program, group)
    call = functional_call(program, group) if how == "functional" else function_call(program, group, how == "async")
    # torch 2.16 compiles this collective into another, which gloo cannot pair with the call of an eager rank.
    must_be_eager = (program.backend, program.collective) == ("gloo", "reduce_scatter") and torch.__version__ >= "2.14"
    if not compiler or must_be_eager:
        return call
    torch._dynamo.reset()
    return torch.compile(call, backend=compiler if aot_autograd_is_right(program, how) else "eager", dynamic=False)


def aot_autograd_is_right(program, how):
    """Leave out the programs that torch gets wrong by itself, with SUM too."""
    if program.aliasing != "none" and torch.__version__ < "2.10":
        return False  # it raises on inputs that are views of each other
    is_torchs_call_in_place = program.cure == "guard" and how != "functional"
    if is_torchs_call_in_place and (program.dtype, program.shape) == ("float64", ()):
        # 2.9.1 and 2.13 take the tensor for a number, and drop the write to it.
        return torch.__version__ < "2.9" or torch.__version__ >= "2.16"
    return True


@contextlib.contextmanager
def block_of(program, group, other_group):
    """Stand around the calls, and wait for the block. After an error it closes the block, which torch does not do."""
    has_device = program.block in RAW_BLOCKS or program.block.endswith("device")
    owner = other_group if program.block.endswith("another group") else group
    try:
        if program.block in MANAGERS:
            with dist._coalescing_manager(group, CPU if has_device else None, "async" in program.block) as manager:
                yield
            manager.wait()
        else:
            owner._start_coalescing(CPU)
            yield
            wait_for(owner._end_coalescing(CPU))
    except Exception:
        dist.distributed_c10d._world.pg_coalesce_state.clear()
        if has_device:
            wait_for(owner._end_coalescing(CPU))
        raise


def wait_for(work):
    if work is not None:
        work.wait()


def finish(program, handle, how):
    """Wait for a Work or a future, in one of the ways that the backend's own allows."""
    is_future = isinstance(handle, torch.Future)
    # gloo's reduce-scatters are only ever done by `wait`.
    has_no_future = program.is_scatter and program.backend == "gloo"
    if how == "polling" and not has_no_future:
        deadline = time.monotonic() + PATIENCE.total_seconds()
        while not (handle.done() if is_future else handle.is_completed()):
            assert time.monotonic() < deadline, "it never completed"
            time.sleep(0.0002)
    elif how == "callback" and not has_no_future:
        future = handle if is_future else handle.get_future()
        future.then(lambda done: done.value()).wait()
    elif how == "timeout" and not is_future:
        handle.wait(PATIENCE)
    else:
        for _ in range(2 if how == "twice" else 1):
            handle.wait()


def take_result(program, call, wait, result, output):
    if call == "functional":
        pairs = zip(output, result, strict=True) if program.takes_a_list else [(output, result)]
        # All are read before any is written, since the outputs may overlap.
        for target, mean in [(target, mean.clone()) for target, mean in pairs]:
            assert (mean.dtype, mean.shape) == (target.dtype, target.shape)
            with torch.inference_mode():
                target.copy_(mean)
    elif call != "sync" and not isinstance(result, torch.Tensor):  # torch 2.8's compiled calls return their tensor
        finish(program, result, wait)


def arguments_of(program, buffers):
    """Return the output and the input of each call."""
    inputs, outputs = (
        [buffers[place.buffer].as_strided(place.shape, place.strides, place.offset) for place in places]
        for places in expected.places(program, dist.get_rank())
    )
    if program.aliasing == "same":
        inputs[-1] = inputs[0]
    return [(outputs, inputs)] if program.takes_a_list else list(zip(outputs, inputs, strict=True))


def play(program, group, other_group, buffers):
    part = program.parts[dist.get_rank()]
    arguments = arguments_of(program, buffers)
    if dist.get_rank() not in program.members:
        if not program.block and program.collective != "reduce":  # torch takes other calls only from a member
            assert function_call(program, group, part.calls[0] == "async")(*arguments[0]) is None
    elif program.block:
        play_in_a_block(program, part, group, other_group, arguments)
    else:
        play_freely(program, part, group, arguments)


def play_in_a_block(program, part, group, other_group, arguments):
    call = call_of(program, group, part.calls[0], part.compiler)
    with torch.inference_mode(bool(part.mode)), block_of(program, group, other_group):
        for output, input in arguments:
            call(output, input)  # it is the block that one waits for


def play_freely(program, part, group, arguments):
    pending = []
    for how, wait, (output, input) in zip(part.calls, part.waits, arguments, strict=True):
        with torch.inference_mode(bool(part.mode)):
            result = call_of(program, group, how, part.compiler)(output, input)
        pending.append((how, wait, result, output))
        if part.order == "at once":
            with torch.inference_mode(part.mode == "inference throughout"):
                take_result(program, *pending.pop())
    with torch.inference_mode(part.mode == "inference throughout"):
        for call in reversed(pending) if part.order == "out of order" else pending:
            take_result(program, *call)
