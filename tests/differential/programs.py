"""Draws a program of collectives from a seed. Every rank draws the same one."""

import random
from dataclasses import dataclass

RANKS = 3
GROUPS = [(0, 1, 2), (1, 2), (0, 2), (1,)]
BACKENDS = ["gloo", "xccl's rules", "addresses only"]
CURES = ["plugin", "guard", "both"]
IN_PLACE = ["all_reduce", "all_reduce_coalesced", "reduce"]
SCATTERS = ["reduce_scatter", "reduce_scatter_tensor"]
FUNCTIONAL = ["functional all_reduce", "functional all_reduce_coalesced", "functional reduce_scatter_tensor"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = ["int8", "uint8", "int16", "int32", "int64"]
SHAPES = [(), (0,), (1,), (5,), (2, 3)]
MANAGERS = ["manager", "async manager", "manager with a device", "async manager with a device"]
RAW_BLOCKS = ["raw block", "raw block of async calls"]  # `_start_coalescing` and `_end_coalescing`


@dataclass(frozen=True)
class Program:
    """Averages `count` tensors: in one call if the collective takes a list, and else in a call each."""

    seed: int
    backend: str
    cure: str
    members: tuple[int, ...]
    collective: str
    timing: str  # "sync", "async", or a kind of block
    dtype: str
    shape: tuple[int, ...]
    layout: str  # "contiguous", "transposed" or "gaps"
    count: int
    aliasing: str  # how the last tensor lies to the first or, as "in place", a reduce-scatter's output to its input
    root: int  # of a `reduce`
    compilers: tuple[str, ...]  # one for each rank, where "" is eager code

    @property
    def is_functional(self):
        return self.collective in FUNCTIONAL

    @property
    def is_scatter(self):
        return "scatter" in self.collective

    @property
    def takes_a_list(self):
        return self.collective.endswith("coalesced")


def draw(seed):
    chance = random.Random(seed)
    backend = chance.choice(BACKENDS)
    cure = chance.choice(CURES)
    members = chance.choices(GROUPS, [12, 3, 3, 1])[0]
    collective = chance.choice(["all_reduce", *IN_PLACE * 2, *SCATTERS * 2, *FUNCTIONAL])
    timing = chance.choice(_timings(backend, cure, collective))
    dtype = chance.choice(_dtypes(collective, members, timing))
    count = chance.choice([1, 2, 3])
    aliasing = chance.choice(_aliasings(collective, timing, count))
    shape = chance.choice(SHAPES)
    layout = chance.choice(["contiguous", "contiguous", "transposed", "gaps"])
    if "scatter" in collective or aliasing in ("within", "overlapping") or layout != "contiguous":
        shape = (2, 3)
    if aliasing in ("within", "overlapping", "in place") or len(members) == 1:
        layout = "contiguous"  # on one rank a tensor goes to the backend as it is
    compilers = ("",) * RANKS
    # A stated limit: a graph that Inductor did not compile frees a temporary before the wait.
    frees_too_early = backend == "addresses only" and cure != "guard"
    if _can_be_compiled(timing, count, layout) and not frees_too_early and chance.random() < 0.08:
        compilers = tuple(chance.choice(["", "", "eager", "aot_eager"]) for _ in range(RANKS))
    if dtype == "float64" and shape == ():  # a stated limit: torch's compiler drops in-place changes to such an input
        compilers = ("",) * RANKS
    root = chance.choice(members)
    return Program(
        seed, backend, cure, members, collective, timing, dtype, shape, layout, count, aliasing, root, compilers
    )


def _timings(backend, cure, collective):
    if collective in FUNCTIONAL:
        return ["sync"]
    timings = ["sync"] * 4 + ["async"] * 2 + ["manager", "async manager"]
    if backend == "addresses only" and collective in ("all_reduce", "reduce_scatter_tensor") and cure != "guard":
        timings.remove("async manager")  # a stated limit: the plugin never sees the Work of such a batch
    if backend != "gloo":  # gloo has no blocks of its own
        timings += ["manager with a device"]
    if backend == "xccl's rules":
        timings += ["async manager with a device"]
    if backend != "gloo" and cure == "guard" and collective != "all_reduce_coalesced":
        timings += RAW_BLOCKS  # a stated limit: the plugin cannot see these
    return timings


def _dtypes(collective, members, timing):
    if len(members) == 1:
        return FLOATS
    dtypes = [*FLOATS * 3, "bool", *(INTEGERS * 2 if timing == "sync" else ["int32"])]
    if collective in ("all_reduce", "all_reduce_coalesced"):  # torch takes complex numbers only here
        dtypes.append("complex64")
    return dtypes


def _aliasings(collective, timing, count):
    if collective == "reduce_scatter_tensor":
        return ["none", "in place"]
    is_a_race = collective == "all_reduce" and "async" in timing and timing not in MANAGERS
    is_a_race = is_a_race or (collective == "all_reduce" and timing in RAW_BLOCKS)
    if "all_reduce" in collective and count > 1 and not is_a_race:
        return ["none", "same", "tied", "within", "overlapping"]
    return ["none"]


def _can_be_compiled(timing, count, layout):
    """torch.compile takes a call out of its block. Ranks then still meet only if the block has one plain call."""
    if timing in ("manager", "async manager"):
        return count == 1 and layout == "contiguous"
    return timing in ("sync", "async")
