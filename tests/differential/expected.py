"""What a program must leave in memory, in exact fractions. It uses neither torch.distributed nor avgfix."""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import torch

from tests.differential.programs import INTEGERS, RANKS


class Place(NamedTuple):
    """A tensor, as a view of one of the program's flat buffers."""

    buffer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def indices(self):
        found = [self.offset]
        for length, stride in zip(self.shape, self.strides, strict=True):
            found = [index + step * stride for index in found for step in range(length)]
        return found


BUFFER_LENGTH = 40


def _place(buffer, shape, layout, offset=1):
    strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    if layout == "transposed":
        strides = (1, shape[0])
    if layout == "gaps":
        strides = tuple(2 * stride for stride in strides)
    return Place(buffer, shape, strides, offset)


def places(program, rank):
    """Return the inputs and the outputs."""
    position = program.members.index(rank) if rank in program.members else 0
    shape, layout, count = program.shape, program.layout, program.count
    input_shape = (len(program.members) * shape[0], *shape[1:]) if program.is_scatter else shape
    inputs = [_place(index, input_shape, layout) for index in range(count)]
    last_by_aliasing = {
        "same": inputs[0],
        "tied": inputs[0],
        "within": _place(0, (1, 3), layout, offset=3),
        "overlapping": _place(0, shape, layout, offset=6),
    }
    inputs[-1] = last_by_aliasing.get(program.aliasing, inputs[-1])
    if program.aliasing == "in place":
        return inputs, [_place(index, shape, layout, 1 + position * math.prod(shape)) for index in range(count)]
    if program.is_scatter:
        return inputs, [_place(count + index, shape, layout) for index in range(count)]
    return inputs, inputs


@functools.lru_cache(maxsize=RANKS)
def starting_values(program, rank):
    """Return a rank's buffers, as one tensor with a row for each."""
    dtype = getattr(torch, program.dtype)
    shape = (2 * program.count, BUFFER_LENGTH)
    ranges = torch.tensor(_ranges(dtype), dtype=torch.float64)
    # An element has the same range on all ranks, so that large values meet large ones.
    picks = torch.randint(len(ranges), shape, generator=torch.Generator().manual_seed(program.seed))
    low, high = ranges[picks].unbind(-1)
    chance = torch.Generator().manual_seed((program.seed + 1) * RANKS + rank)
    real, imaginary = low + (high - low) * torch.rand((2, *shape), generator=chance, dtype=torch.float64)
    if dtype.is_complex:
        return torch.complex(real, imaginary).to(dtype)
    return real.to(dtype) if dtype.is_floating_point else real.long().to(dtype)


def _ranges(dtype):
    if dtype == torch.bool:
        return [(0, 2)]
    if dtype.is_floating_point or dtype.is_complex:
        return [(-4, 4), (-4, 4), (40000, 60000), (4e-8, 1e-7)]  # the last two are the ends of float16
    limits = torch.iinfo(dtype)
    room = 1 if limits.bits < 32 else 4  # only the narrow types are summed in a wider one
    return [(max(limits.min, -9), 9), (limits.min // room, limits.max // room)]


def allowed_errors(program):
    """Return the starts of the documented errors that a member may get."""
    errors = []
    if program.dtype == "bool":
        errors.append("TypeError: Cannot average a tensor of dtype torch.bool")
    if not program.block:
        return errors
    if program.dtype in INTEGERS:
        errors.append(f"TypeError: Cannot average torch.{program.dtype} in a coalescing block")
    if program.layout == "gaps":
        errors.append("ValueError: Cannot average a view with gaps")
    if program.aliasing == "overlapping":
        errors.append("ValueError: Cannot average tensors that overlap")
    if program.layout == "transposed" and program.backend != "gloo":
        errors.append("RuntimeError: The backend needs contiguous tensors")  # as it would for a SUM
    return errors


def differences(program, rank, buffers):
    """Yield each element of a rank's buffers that is not the mean where it should be, or else not as it was."""
    before = {member: starting_values(program, member).tolist() for member in {rank, *program.members}}
    sources = _sources(program, rank)
    for buffer, row in enumerate(buffers):
        for index, got in enumerate(row):
            if (buffer, index) in sources:
                source_buffer, source_index = sources[buffer, index]
                values = [before[member][source_buffer][source_index] for member in program.members]
                if not _is_the_mean(program, got, values):
                    yield f"element {index} of buffer {buffer} is {got}, for the mean of {values}"
            elif got != before[rank][buffer][index]:
                yield f"element {index} of buffer {buffer} changed from {before[rank][buffer][index]} to {got}"


def _sources(program, rank):
    """Map each element that gets a mean on this rank to the element that it is the mean of."""
    if rank not in program.members or (program.collective == "reduce" and rank != program.root):
        return {}
    sources = {}
    for source, target in zip(*places(program, rank), strict=True):
        skipped = program.members.index(rank) * len(target.indices()) if program.is_scatter else 0
        for target_index, source_index in zip(target.indices(), source.indices()[skipped:], strict=False):
            sources[target.buffer, target_index] = (source.buffer, source_index)
    return sources


def _is_the_mean(program, got, values):
    if program.dtype in INTEGERS:
        return got == math.trunc(Fraction(sum(values), len(values)))
    if isinstance(got, complex):
        real, imaginary = [value.real for value in values], [value.imag for value in values]
        return _is_the_mean(program, got.real, real) and _is_the_mean(program, got.imag, imaginary)
    if not math.isfinite(got):
        return False
    mean = sum(map(Fraction, values)) / len(values)
    return abs(Fraction(got) - mean) <= _bound(program, values)


def _bound(program, values):
    """Two additions and a division each round by half an epsilon at most, and each division may underflow."""
    info = torch.finfo(getattr(torch, program.dtype))
    smallest = info.smallest_normal * info.eps
    divisions = len(values) if program.block else 1
    once = 2 * info.eps * sum(map(abs, values)) / len(values) + divisions * smallest / 2
    is_averaged_again = program.aliasing != "none" and program.collective == "all_reduce" and not program.block
    return 2 * once if is_averaged_again else once
