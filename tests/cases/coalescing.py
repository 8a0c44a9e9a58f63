"""A `_coalescing_manager` block is fixed when all its collectives share one op."""

import torch.distributed as dist


def total(x):
    dist.all_reduce(x)


def written(xs, out):
    with dist._coalescing_manager():
        for x in xs:
            dist.all_reduce(x, op=dist.ReduceOp.AVG)  # expect: AVG001
        dist.reduce_scatter_tensor(out, xs[0], dist.ReduceOp.AVG)  # expect: AVG003


def one_variable(xs, op=dist.ReduceOp.AVG):
    with dist._coalescing_manager():
        dist.all_reduce(xs[0], op)  # expect: AVG002
        dist.all_reduce(xs[1], op=op)  # expect: AVG002


def several_ops(x):
    with dist._coalescing_manager():
        for op in (dist.ReduceOp.AVG, dist.ReduceOp.MAX):
            dist.all_reduce(x, op)  # expect: AVG004
    with dist._coalescing_manager():
        dist.all_reduce(x, dist.ReduceOp.AVG)  # expect: AVG004
        total(x)
    how = dist.ReduceOp.AVG
    with dist._coalescing_manager():
        dist.all_reduce(x, how)  # expect: AVG004
        how = dist.ReduceOp.MAX
        dist.all_reduce(x, how)


def entered_by_a_stack(x, stack):
    with stack:
        stack.enter_context(dist._coalescing_manager())
        dist.all_reduce(x, dist.ReduceOp.AVG)  # expect: AVG004
        dist.all_reduce(x)
