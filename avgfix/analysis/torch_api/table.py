"""torch's collectives and sharders. The triggers, the rules and `doctor` follow this list.

The plugin and the guard must stand alone, so tests hold their own lists to it.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class Takes(Enum):
    """What a collective is given before its op. `doctor` needs no more than this to try it."""

    TENSOR = "a tensor"
    TENSORS = "a list of tensors"
    TENSOR_AND_ROOT = "a tensor, and the rank that gets the result"
    WHOLE = "a tensor of which each rank gets a part, after the output if it works in place"
    WHOLES = "a list of such tensors"
    PARTS = "an output, and a list with a part for each rank"


class Collective(NamedTuple):
    name: str
    op_position: int
    helper: str  # the plugin's function that takes its place, or wraps it
    op_keyword: str = "op"
    same_as: str = ""  # if this is only another name for a collective, that one's name
    takes: Takes = Takes.TENSOR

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
    Collective("all_reduce_coalesced", 1, "safe_all_reduce_coalesced", takes=Takes.TENSORS),
    Collective("reduce", 2, "safe_reduce", takes=Takes.TENSOR_AND_ROOT),
    Collective("reduce_scatter", 2, "safe_reduce_scatter", takes=Takes.PARTS),
    Collective("reduce_scatter_tensor", 2, "safe_reduce_scatter_tensor", takes=Takes.WHOLE),
    Collective("reduce_scatter_single", 2, "safe_reduce_scatter_single", "op", "reduce_scatter_tensor", Takes.WHOLE),
    Collective("_reduce_scatter_base", 2, "safe_reduce_scatter_tensor", "op", "reduce_scatter_tensor", Takes.WHOLE),
)


def _functional(name: str, op_position: int, takes: Takes, same_as: str = "") -> Collective:
    return Collective(name, op_position, "with_safe_avg", "reduceOp", same_as, takes)


# In torch.distributed._functional_collectives. They take their op by name.
FUNCTIONAL_COLLECTIVES = (
    _functional("all_reduce", 1, Takes.TENSOR),
    _functional("all_reduce_coalesced", 1, Takes.TENSORS),
    _functional("reduce", 2, Takes.TENSOR_AND_ROOT),
    _functional("reduce_scatter_tensor", 1, Takes.WHOLE),
    _functional("reduce_scatter_tensor_autograd", 1, Takes.WHOLE, same_as="reduce_scatter_tensor"),
    _functional("reduce_scatter_tensor_coalesced", 1, Takes.WHOLES),
    _functional("reduce_scatter_single", 1, Takes.WHOLE, same_as="reduce_scatter_tensor"),
    _functional("reduce_scatter_single_autograd", 1, Takes.WHOLE, same_as="reduce_scatter_tensor"),
    _functional("reduce_scatter_single_coalesced", 1, Takes.WHOLES, same_as="reduce_scatter_tensor_coalesced"),
)

SHARDERS = (
    Sharder("fully_shard", "fsdp"),
    Sharder("replicate", "replicate_with_fsdp", is_common_word=True),
)

FORCE_SUM = "set_force_sum_reduction_for_comms"  # torch's method, and the helper that follows every sharder
