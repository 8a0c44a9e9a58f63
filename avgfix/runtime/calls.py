"""An intercepted collective, and the names under which torch's collectives arrive."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import plugin

# Each table maps a name to the collective that messages and `audit` call it by.
OPERATORS = {  # in torch.ops.c10d
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce_coalesced",
    "reduce_": "reduce",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_tensor_coalesced",
}
FUNCTIONAL_OPERATORS = {  # in torch.ops._c10d_functional
    "all_reduce": "all_reduce",
    "all_reduce_": "all_reduce",
    "all_reduce_coalesced": "all_reduce_coalesced",
    "all_reduce_coalesced_": "all_reduce_coalesced",
    "reduce": "reduce",
    "reduce_scatter_tensor": "reduce_scatter_tensor",
    "reduce_scatter_tensor_out": "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_tensor_coalesced",
}
METHODS = {  # of groups and backends
    "allreduce": "all_reduce",
    "allreduce_sparse": "all_reduce",
    "allreduce_coalesced": "all_reduce_coalesced",
    "reduce": "reduce",
    "reduce_scatter": "reduce_scatter",
    "_reduce_scatter_base": "reduce_scatter_tensor",
    "reduce_scatter_single": "reduce_scatter_tensor",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_tensor_coalesced",
}

Key = str | int  # of an argument: its name or, for a method, its position
Arguments = dict[Any, Any]  # by Key


class Call:
    """A collective with AVG, on its way to a backend."""

    is_premul_sum = False  # a method's call with this op is met too, since one backend gets it wrong in silence

    def __init__(
        self,
        collective: str,
        group: Any,
        arguments: Arguments,
        op_key: Key,
        tensor_keys: Sequence[Key],
        run: Callable[[Arguments], Any],
        functional_operator: str | None = None,
        is_only_waited_for: bool = False,
    ) -> None:
        self.collective = collective
        self.group = group
        self.arguments = arguments
        self.op_key = op_key
        self.tensor_keys = tensor_keys  # one key if it works in place; else the output's and then the input's
        self.run = run  # goes on with the given arguments, and returns a Work, or tensors if it is functional
        self.functional_operator = functional_operator
        self.is_only_waited_for = is_only_waited_for  # if it is synchronous, its caller then drops the Work
        self.op = arguments[op_key]
        self.results = plugin._listed(arguments[tensor_keys[0]])  # or the inputs, if the call makes new tensors
        self.device_type = plugin._device_type(self.results) if self.results else ""
        self.backend_name = plugin._backend_name(group, self.device_type) or ""
