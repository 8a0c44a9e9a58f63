"""What avgfix knows about torch, by dotted name."""

from __future__ import annotations

from typing import NamedTuple

PLUGIN = "avgfix.plugin"
COPY = "_avgfix"
ALL_REDUCE_AVG = "all_reduce_avg"
FORCE_SUM = "set_force_sum_reduction_for_comms"
WITH_FORCE_SUM = "with_force_sum"


class Collective(NamedTuple):
    name: str
    op_position: int
    helper: str  # the plugin's function with the same arguments


_COLLECTIVES = {
    collective.name: collective
    for collective in (
        Collective("all_reduce", 1, "safe_all_reduce"),
        Collective("all_reduce_coalesced", 1, "safe_all_reduce_coalesced"),
        Collective("reduce", 2, "safe_reduce"),
        Collective("reduce_scatter", 2, "safe_reduce_scatter"),
        Collective("reduce_scatter_tensor", 2, "safe_reduce_scatter_tensor"),
        Collective("reduce_scatter_single", 2, "safe_reduce_scatter_single"),
        Collective("_reduce_scatter_base", 2, "safe_reduce_scatter_tensor"),
    )
}
_FLAT_SCATTERS = {"reduce_scatter_tensor", "reduce_scatter_single", "_reduce_scatter_base"}
_C10D = ("torch.distributed", "torch.distributed.distributed_c10d")
OP_ENUMS = ("ReduceOp", "RedOpType", "reduce_op")
HELPERS = {ALL_REDUCE_AVG, FORCE_SUM, WITH_FORCE_SUM, *(collective.helper for collective in _COLLECTIVES.values())}


def collective(dotted: str) -> Collective | None:
    module, _, name = dotted.rpartition(".")
    return _COLLECTIVES.get(name) if module in _C10D else None


def common_collective(candidates: set[Collective]) -> Collective | None:
    """Return the one collective that can stand for all, as after a test of torch's version."""
    if len(candidates) == 1:
        return next(iter(candidates))
    interchangeable = candidates and {candidate.name for candidate in candidates} <= _FLAT_SCATTERS
    return _COLLECTIVES["reduce_scatter_tensor"] if interchangeable else None


def is_op_enum(dotted: str) -> bool:
    return dotted.startswith("torch.") and dotted.rpartition(".")[2] in OP_ENUMS


def is_avg(dotted: str) -> bool:
    return dotted.endswith(".AVG") and is_op_enum(dotted[: -len(".AVG")])


def is_sharder(dotted: str) -> bool:
    """Tell whether this is FSDP2's `fully_shard`, or the `replicate` that is built on it."""
    module, _, name = dotted.rpartition(".")
    if name == "fully_shard" and module.partition(".")[0] in ("verl", ""):
        return True  # from a verl or a relative module that is not at hand; both pass on torch's
    parts = module.split(".")
    in_fsdp2 = parts[:2] == ["torch", "distributed"] and ("fsdp" in parts or "replicate_with_fsdp" in parts)
    return in_fsdp2 and name in ("fully_shard", "replicate")


def takes_op_by_name(dotted: str) -> bool:
    """Tell whether this part of torch reads the string "avg" as an op."""
    markers = ("_functional_collectives", "c10d_functional", "symm_mem", "_symmetric_memory", "Partial")
    return dotted.startswith("torch.") and any(marker in dotted for marker in markers)


def is_known(dotted: str) -> bool:
    """Tell whether a star import of a module that cannot be read brings in this name."""
    module, _, name = dotted.rpartition(".")
    return (
        bool(collective(dotted))
        or (is_sharder(dotted) and not module.startswith("."))
        or (module in _C10D and name in ("ReduceOp", "reduce_op"))
        or (module == PLUGIN and name in HELPERS)
        or (name == "Partial" and module.startswith("torch.distributed.") and "tensor" in module)
        or (module.endswith("_functional_collectives") and "reduce" in name and name != "reduce")
        or dotted in ("torch.distributed", "torch.distributed.fsdp", "torch.distributed.distributed_c10d")
    )
