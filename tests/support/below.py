"""Makes real gloo refuse AVG from below the dispatcher, where xccl stands. The simulated backend stands above it."""

import warnings

import torch
import torch.distributed as dist

OPERATORS = ["allreduce_", "allreduce_coalesced_", "reduce_", "reduce_scatter_", "_reduce_scatter_base_"]
OPERATORS += ["reduce_scatter_tensor_coalesced_"]
LIBRARY = torch.library.Library("c10d", "IMPL")
# Before torch 2.10 a kernel cannot tell one op from another. There only reduce-scatter refuses, in the group's method.
CAN_REFUSE = torch.classes.c10d.ReduceOp()._has_method("op")


def refusing(operator):
    position = [argument.name for argument in operator._schema.arguments].index("reduce_op")
    same_gloo = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)  # its kernel finds the same object

    def kernel(*args, **kwargs):
        if args[position].op() == int(dist.ReduceOp.AVG):
            raise RuntimeError("gloo refuses ReduceOp.AVG from below")
        return operator.redispatch(same_gloo, *args, **kwargs)

    return torch._disable_dynamo(kernel)


def refusing_method(method):
    def reduce_scatter(group, output, input, options):
        if options.reduceOp == dist.ReduceOp.AVG:
            raise RuntimeError("gloo refuses ReduceOp.AVG from below")
        return method(group, output, input, options)

    return reduce_scatter


def register():
    if not CAN_REFUSE:
        dist.ProcessGroup._reduce_scatter_base = refusing_method(dist.ProcessGroup._reduce_scatter_base)
        return "gloo"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a kernel is overridden
        for name in OPERATORS:
            LIBRARY.impl(name, refusing(getattr(torch.ops.c10d, name).default), "CPU")
    return "gloo"
