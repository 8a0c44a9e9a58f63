"""torch's collectives and sharders. This is the one list of them: the triggers, the rules and `doctor` follow it.

The plugin and the guard must stand alone, so a test holds their own lists to this one.
"""

from __future__ import annotations

from typing import NamedTuple


class Collective(NamedTuple):
    name: str
    op_position: int
    helper: str  # the plugin's function that takes its place, or wraps it
    op_keyword: str = "op"
    same_as: str = ""  # if this is only another name for a collective, that one's name

    @property
    def main_name(self) -> str:
        return self.same_as or self.name


class Sharder(NamedTuple):
    """A function that hands a module to FSDP2."""

    name: str
    module: str  # one part of the dotted name of its module, somewhere below torch.distributed
    is_common_word: bool = False  # then the name alone suggests nothing, and only files that name the module count


# In torch.distributed.
COLLECTIVES = (
    Collective("all_reduce", 1, "safe_all_reduce"),
    Collective("all_reduce_coalesced", 1, "safe_all_reduce_coalesced"),
    Collective("reduce", 2, "safe_reduce"),
    Collective("reduce_scatter", 2, "safe_reduce_scatter"),
    Collective("reduce_scatter_tensor", 2, "safe_reduce_scatter_tensor"),
    Collective("reduce_scatter_single", 2, "safe_reduce_scatter_single", same_as="reduce_scatter_tensor"),
    Collective("_reduce_scatter_base", 2, "safe_reduce_scatter_tensor", same_as="reduce_scatter_tensor"),
)

# In torch.distributed._functional_collectives. They take their op by name.
FUNCTIONAL_COLLECTIVES = (
    Collective("all_reduce", 1, "with_safe_avg", "reduceOp"),
    Collective("all_reduce_coalesced", 1, "with_safe_avg", "reduceOp"),
    Collective("reduce", 2, "with_safe_avg", "reduceOp"),
    Collective("reduce_scatter_tensor", 1, "with_safe_avg", "reduceOp"),
    Collective("reduce_scatter_tensor_autograd", 1, "with_safe_avg", "reduceOp", "reduce_scatter_tensor"),
    Collective("reduce_scatter_tensor_coalesced", 1, "with_safe_avg", "reduceOp"),
    Collective("reduce_scatter_single", 1, "with_safe_avg", "reduceOp", "reduce_scatter_tensor"),
    Collective("reduce_scatter_single_autograd", 1, "with_safe_avg", "reduceOp", "reduce_scatter_tensor"),
    Collective("reduce_scatter_single_coalesced", 1, "with_safe_avg", "reduceOp", "reduce_scatter_tensor_coalesced"),
)

SHARDERS = (
    Sharder("fully_shard", "fsdp"),
    Sharder("replicate", "replicate_with_fsdp", is_common_word=True),
)

FORCE_SUM = "set_force_sum_reduction_for_comms"  # torch's method, and the helper that follows every sharder
