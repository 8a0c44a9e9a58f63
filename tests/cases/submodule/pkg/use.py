from pkg import compat


def step(x):
    compat.all_reduce(x, compat.ReduceOp.AVG)  # expect: AVG001
    compat.all_reduce(x, compat.ReduceOp.AVG)  # expect: AVG001
