"""Draws a program of collectives from a seed. Every rank draws the same one, and plays its own part in it."""

import random
from dataclasses import dataclass
from typing import NamedTuple

RANKS = 3
GROUPS = [(0, 1, 2), (1, 2), (0, 2), (1,)]
BACKENDS = ["gloo", "xccl's rules", "addresses only"]
CURES = ["plugin", "guard", "both"]
IN_PLACE = ["all_reduce", "all_reduce_coalesced", "reduce"]
SCATTERS = ["reduce_scatter", "reduce_scatter_tensor"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
SHAPES = [(), (0,), (1,), (5,), (2, 3)]
MANAGERS = ["manager", "async manager", "manager with a device", "async manager with a device"]
RAW_BLOCKS = ["raw block", "raw block of async calls", "raw block of another group"]  # from `_start_coalescing`
CALLS = ["sync", "async", "functional", "method"]
WAITS = ["wait", "twice", "timeout", "polling", "callback"]
ORDERS = ["at once", "late", "out of order"]


class Part(NamedTuple):
    """What one rank does."""

    calls: tuple[str, ...]  # how it makes each call
    waits: tuple[str, ...]  # how it waits for each
    order: str  # when it does
    compiler: str  # "" is eager code
    mode: str  # "inference" around its calls alone, "inference throughout", or ""


@dataclass(frozen=True)
class Program:
    """Averages `count` tensors: in one call if the collective takes a list, and else in a call each."""

    seed: int
    backend: str
    cure: str
    members: tuple[int, ...]
    collective: str
    block: str  # "", or the kind of block that stands around the calls on every rank
    dtype: str
    shape: tuple[int, ...]
    layout: str  # "contiguous", "transposed" or "gaps"
    count: int
    aliasing: str  # how the last tensor lies to the first or, as "in place", a reduce-scatter's output to its input
    root: int  # of a `reduce`
    parts: tuple[Part, ...] = ()

    @property
    def is_scatter(self):
        return "scatter" in self.collective

    @property
    def takes_a_list(self):
        return self.collective.endswith("coalesced")


def draw(seed):
    chance = random.Random(seed)
    members = chance.choices(GROUPS, [12, 3, 3, 1])[0]
    # One rank gets the backend's own future, and that of "addresses only" follows nothing.
    backend = chance.choice(BACKENDS if len(members) > 1 else ["gloo", "xccl's rules"])
    cure = chance.choice(CURES)
    collective = chance.choice(["all_reduce", "reduce_scatter_tensor", *IN_PLACE * 2, *SCATTERS * 2])
    block = chance.choice(_blocks(backend, cure, collective)) if chance.random() < 0.25 else ""
    dtype = chance.choice(_dtypes(collective, members, block))
    count = chance.choice([1, 2, 3])
    aliasing = chance.choice(_aliasings(collective, block, count))
    shape = chance.choice(SHAPES)
    layout = chance.choice(["contiguous", "contiguous", "transposed", "gaps"])
    if "scatter" in collective or aliasing in ("within", "overlapping") or layout != "contiguous":
        shape = (2, 3)
    if aliasing in ("within", "overlapping", "in place") or len(members) == 1:
        layout = "contiguous"  # on one rank a tensor goes to the backend as it is
    choices = (seed, backend, cure, members, collective, block, dtype, shape, layout, count, aliasing)
    program = Program(*choices, root=chance.choice(members))
    has_compilers = _can_be_compiled(program) and chance.random() < 0.05
    return Program(*choices, program.root, tuple(_part(chance, program, has_compilers) for _ in range(RANKS)))


def _part(chance, program, has_compilers):
    count = 1 if program.takes_a_list else program.count
    compiler = chance.choice(["", "", "eager", "aot_eager"]) if has_compilers else ""
    calls = tuple(chance.choices(_calls(program), k=count))
    waits = tuple(chance.choices(WAITS, k=count))
    # One call after another on the same memory is a race, with native AVG too, unless each is waited for at once.
    is_in_sequence = program.collective == "all_reduce" and program.aliasing != "none" and not program.block
    order = "at once" if is_in_sequence else chance.choice(ORDERS)
    mode = "" if compiler else chance.choice(["", "", "inference", "inference throughout"])
    if mode and len(program.members) == 1:  # gloo's own Work cannot be waited for outside the mode
        mode = "inference throughout"
    return Part(calls, waits, order, compiler, mode)


def _calls(program):
    if program.block:
        return ["async" if program.block == "raw block of async calls" else "sync"]
    calls = ["sync", "async"]
    if program.dtype == "complex64":  # only torch's plain functions take it in every release
        return calls
    if program.collective in ("all_reduce", "all_reduce_coalesced", "reduce_scatter_tensor"):
        calls.append("functional")
    if program.cure != "plugin":  # the rewrite leaves a method to a person
        calls.append("method")
    return calls


def _blocks(backend, cure, collective):
    blocks = ["manager", "async manager"]
    if backend == "gloo":  # it has no blocks of its own
        return blocks
    if backend == "addresses only" and collective == "all_reduce_coalesced":
        return ["manager with a device"]  # torch does not queue this one, and elsewhere nothing would wait for it
    blocks += ["manager with a device", "async manager with a device"]
    if cure == "guard" and collective != "all_reduce_coalesced":
        blocks += RAW_BLOCKS  # the helpers cannot see these, so `check` leaves them to a person
    return blocks


def _dtypes(collective, members, block):
    if len(members) == 1:
        return FLOATS
    dtypes = [*FLOATS * 3, "bool", *(["int32"] if block else INTEGERS * 2)]
    if collective in ("all_reduce", "all_reduce_coalesced"):  # torch takes complex numbers only here
        dtypes.append("complex64")
    return dtypes


def _aliasings(collective, block, count):
    if collective == "reduce_scatter_tensor":
        return ["none", "in place"]
    is_a_race = collective == "all_reduce" and block in RAW_BLOCKS
    if "all_reduce" in collective and count > 1 and not is_a_race:
        return ["none", "none", "same", "tied", "within", "overlapping"]
    return ["none"]


def _can_be_compiled(program):
    """torch.compile takes a call out of its block. Ranks then still meet only if the block has one plain call."""
    if program.block in ("manager", "async manager"):
        return program.count == 1 and program.layout == "contiguous"
    return not program.block
