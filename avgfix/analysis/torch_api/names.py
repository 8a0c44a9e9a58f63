"""What avgfix knows about torch, by dotted name."""

from __future__ import annotations

from typing import NamedTuple

from avgfix.analysis.semantic.arguments import Argument
from avgfix.tree.stamp import PLUGIN, helper_names

FORCE_SUM = "set_force_sum_reduction_for_comms"  # torch's method, and the plugin's function
OP_ENUMS = ("ReduceOp", "RedOpType", "reduce_op")


class Collective(NamedTuple):
    name: str
    op_position: int
    op_keyword: str = "op"

    def takes_as_op(self, argument: Argument) -> bool:
        return argument.may_be(self.op_position, self.op_keyword)


COLLECTIVES = {
    collective.name: collective
    for collective in (
        Collective("all_reduce", 1),
        Collective("all_reduce_coalesced", 1),
        Collective("reduce", 2),
        Collective("reduce_scatter", 2),
        Collective("reduce_scatter_tensor", 2),
        Collective("reduce_scatter_single", 2),
        Collective("_reduce_scatter_base", 2),
    )
}
FUNCTIONAL = {
    name: Collective(name, 2 if name == "reduce" else 1, "reduceOp")
    for name in (
        "all_reduce",
        "all_reduce_coalesced",
        "reduce",
        *(
            f"reduce_scatter_{shape}{kind}"
            for shape in ("single", "tensor")
            for kind in ("", "_autograd", "_coalesced")
        ),
    )
}
FLAT_SCATTERS = {"reduce_scatter_tensor", "reduce_scatter_single", "_reduce_scatter_base"}  # one collective, renamed
_REDUCING = ("all_reduce", "reduce_scatter")
_C10D = ("torch.distributed", "torch.distributed.distributed_c10d")
_FUNCTIONAL_MODULES = ("torch.distributed._functional_collectives", "torch.distributed.functional_collectives")
# torch_npu wraps torch's function. verl hands it on, and so, as a rule, does a relative module that is not at hand.
_SHARDER_RELAYS = ("torch_npu", "verl", "")
_OTHER_SHARDERS = ("torch", "megatron", "megatron_fsdp", "avgfix")  # their other `fully_shard`s are not FSDP2's


def collective(dotted: str) -> Collective | None:
    module, _, name = dotted.rpartition(".")
    return COLLECTIVES.get(name) if module in _C10D else None


def functional(dotted: str) -> Collective | None:
    module, _, name = dotted.rpartition(".")
    return FUNCTIONAL.get(name) if module in _FUNCTIONAL_MODULES else None


def other_op_reader(dotted: str) -> Collective | None:
    """Describe a function that takes an op's name and has no helper, if it is known where."""
    name = dotted.rpartition(".")[2]
    if name == "Partial":
        return Collective(name, 0, "reduce_op")
    return Collective(name, 1, "reduce_op") if "functional" in dotted and name.startswith(_REDUCING) else None


def is_premul_sum(dotted: str) -> bool:
    return dotted.startswith("torch.") and dotted.endswith((".PREMUL_SUM", "._make_nccl_premul_sum"))


def is_op_enum(dotted: str) -> bool:
    return dotted.startswith("torch.") and dotted.rpartition(".")[2] in OP_ENUMS


def is_avg(dotted: str) -> bool:
    return dotted.endswith(".AVG") and is_op_enum(dotted.removesuffix(".AVG"))


def is_helper(dotted: str) -> bool:
    return dotted.startswith(f"{PLUGIN}.")


def is_sharder(dotted: str) -> bool:
    """Tell whether this is FSDP2's `fully_shard`, or the `replicate` that is built on it."""
    *parts, name = dotted.split(".")
    in_fsdp2 = parts[:2] == ["torch", "distributed"] and ("fsdp" in parts or "replicate_with_fsdp" in parts)
    return name in ("fully_shard", "replicate") if in_fsdp2 else name == "fully_shard" and parts[0] in _SHARDER_RELAYS


def may_be_sharder(dotted: str) -> bool:
    """Tell whether this is the `fully_shard` of a library that avgfix knows nothing about."""
    return dotted.endswith(".fully_shard") and dotted.partition(".")[0] not in _OTHER_SHARDERS


def takes_op_by_name(dotted: str) -> bool:
    """Tell whether this function of torch's reads the string "avg" as an op, or this module has some that do."""
    markers = ("functional_collectives", "c10d_functional", "symm_mem", "_symmetric_memory", "Partial")
    name = dotted.rpartition(".")[2]
    is_inside = dotted.startswith("torch.") and any(marker in dotted for marker in markers)
    return is_inside and any(word in name for word in (*markers, "reduce", "default", "*"))


def is_known(dotted: str) -> bool:
    """Tell whether a star import of a module that cannot be read brings in this name."""
    module, _, name = dotted.rpartition(".")
    return (
        bool(collective(dotted) or functional(dotted))
        or (is_sharder(dotted) and not module.startswith("."))
        or (module in _C10D and name in ("ReduceOp", "reduce_op"))
        or (module == PLUGIN and name in helper_names())
        or (name == "Partial" and module.startswith("torch.distributed.") and "tensor" in module)
        or dotted in ("torch.distributed", "torch.distributed.fsdp", "torch.distributed.distributed_c10d")
    )
