"""Questions about torch's dotted names. The answers come from the table."""

from __future__ import annotations

from collections.abc import Iterable

from avgfix.analysis.semantic.arguments import Argument
from avgfix.analysis.torch_api import table
from avgfix.analysis.torch_api.table import Collective
from avgfix.tree.stamp import PLUGIN, helper_names

OP_ENUMS = ("ReduceOp", "RedOpType", "reduce_op")
COLLECTIVES = {collective.name: collective for collective in table.COLLECTIVES}
FUNCTIONAL = {collective.name: collective for collective in table.FUNCTIONAL_COLLECTIVES}
SHARDERS = {sharder.name: sharder for sharder in table.SHARDERS}
# Names that suggest a collective or a sharder wherever they stand. `reduce` and `replicate` mean other things too.
TELLING_COLLECTIVES = tuple(name for name in COLLECTIVES if name != "reduce")
TELLING_SHARDERS = tuple(sharder.name for sharder in table.SHARDERS if not sharder.is_common_word)

_SHARDER_MODULES = {sharder.module for sharder in table.SHARDERS}
_C10D = ("torch.distributed", "torch.distributed.distributed_c10d")
_FUNCTIONAL_MODULES = ("torch.distributed._functional_collectives", "torch.distributed.functional_collectives")
# Parts of the names of the modules whose functions take an op by name, and the one class that does.
_HOMES_OF_NAMED_OPS = ("functional_collectives", "c10d_functional", "symm_mem", "_symmetric_memory", "Partial")
# torch_npu wraps torch's function. verl hands it on, and so, as a rule, does a relative module that is not at hand.
_SHARDER_RELAYS = ("torch_npu", "verl", "")
_OTHER_SHARDERS = ("torch", "megatron", "megatron_fsdp", "avgfix")  # their other `fully_shard`s are not FSDP2's


def collective(dotted: str) -> Collective | None:
    module, _, name = dotted.rpartition(".")
    return COLLECTIVES.get(name) if module in _C10D else None


def functional(dotted: str) -> Collective | None:
    module, _, name = dotted.rpartition(".")
    return FUNCTIONAL.get(name) if module in _FUNCTIONAL_MODULES else None


def collective_behind(helper: str) -> Collective | None:
    """Return the collective whose arguments one of the plugin's helpers takes."""
    for entry in table.COLLECTIVES:
        if helper == f"{PLUGIN}.{entry.helper}":
            return entry
    return None


def other_op_reader(dotted: str) -> Collective | None:
    """Describe a function that takes an op's name and has no helper, if it is known where it takes it."""
    name = dotted.rpartition(".")[2]
    if name == "Partial":
        return Collective(name, 0, helper="", op_keyword="reduce_op")
    if "functional" in dotted and name.startswith(TELLING_COLLECTIVES):
        return Collective(name, 1, helper="", op_keyword="reduce_op")
    return None


def may_be_the_op(argument: Argument, collective: Collective) -> bool:
    return argument.may_be(collective.op_position, collective.op_keyword)


def is_premul_sum(dotted: str) -> bool:
    return dotted.startswith("torch.") and dotted.endswith((".PREMUL_SUM", "._make_nccl_premul_sum"))


def is_op_enum(dotted: str) -> bool:
    return dotted.startswith("torch.") and dotted.rpartition(".")[2] in OP_ENUMS


def is_avg(dotted: str) -> bool:
    return dotted.endswith(".AVG") and is_op_enum(dotted.removesuffix(".AVG"))


def is_helper(dotted: str) -> bool:
    return dotted.startswith(f"{PLUGIN}.")


def is_sharder(dotted: str) -> bool:
    """Tell whether this is one of FSDP2's sharders."""
    *modules, name = dotted.split(".")
    if modules[:2] == ["torch", "distributed"] and _SHARDER_MODULES.intersection(modules):
        return name in SHARDERS
    return name in TELLING_SHARDERS and modules[0] in _SHARDER_RELAYS


def may_be_sharder(dotted: str) -> bool:
    """Tell whether this has a sharder's name, in a library that avgfix knows nothing about."""
    module, _, name = dotted.rpartition(".")
    return "." in dotted and name in TELLING_SHARDERS and module.partition(".")[0] not in _OTHER_SHARDERS


def takes_op_by_name(dotted: str) -> bool:
    """Tell whether this function of torch's reads the string "avg" as an op, or this module has some that do."""
    if not (dotted.startswith("torch.") and _has_any(dotted, _HOMES_OF_NAMED_OPS)):
        return False
    name = dotted.rpartition(".")[2]
    is_the_home_itself = _has_any(name, _HOMES_OF_NAMED_OPS)
    is_a_collective = _has_any(name, FUNCTIONAL)  # such as `one_shot_all_reduce` too
    may_be_one = _has_any(name, ("default", "*"))  # an operator's overload, or a star import
    return is_the_home_itself or is_a_collective or may_be_one


def _has_any(text: str, words: Iterable[str]) -> bool:
    return any(word in text for word in words)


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
