"""AVG along the ordinary ways, which need no warning. The calls without a mark can never be given it."""

import functools

import torch.distributed as dist
from torch.distributed import ReduceOp

AVG = ReduceOp.AVG
TABLE = {"mean": AVG, "peak": ReduceOp.MAX}
NESTED = {"loss": {"op": ReduceOp.AVG, "scale": 2}}
current = ReduceOp.SUM


def constants(x, library):
    dist.all_reduce(x, AVG)  # expect: AVG002
    dist.all_reduce(x, TABLE["mean"])  # expect: AVG002
    dist.all_reduce(x, TABLE["peak"])
    dist.all_reduce(x, TABLE.get(x.name, ReduceOp.SUM))  # expect: AVG002
    dist.all_reduce(x, NESTED["loss"]["op"])  # expect: AVG002
    library.scale(x, NESTED["loss"]["scale"], list(TABLE), len(TABLE))


def loops(xs):
    for name, op in TABLE.items():
        dist.all_reduce(xs[name], op)  # expect: AVG002
    for x, op in zip(xs, [ReduceOp.SUM, ReduceOp.AVG]):
        dist.all_reduce(x, op)  # expect: AVG002
    for index, op in enumerate(dict(a=ReduceOp.AVG).values()):
        dist.all_reduce(xs[index], op)  # expect: AVG002
    return [dist.all_reduce(xs, op) for op in (ReduceOp.AVG,)]  # expect: AVG002


def pairs(loss, peak, library, results):
    for x, op in [(loss, ReduceOp.AVG), (peak, ReduceOp.MAX)]:
        dist.all_reduce(x, op)  # expect: AVG002
        library.log(x.item())
    for name in sorted(TABLE):
        results[name] = library.read(name)


def unpacking(x):
    first, second = ReduceOp.AVG, ReduceOp.MAX
    dist.all_reduce(x, first)  # expect: AVG002
    dist.all_reduce(x, second)
    if chosen := first:
        dist.all_reduce(x, chosen)  # expect: AVG002


def keywords(x, group):
    options = {"op": ReduceOp.AVG, "group": group}
    dist.all_reduce(x, **options)  # expect: AVG002
    arguments = (x, ReduceOp.AVG)
    dist.all_reduce(*arguments)  # expect: AVG002


def pick(mean):
    if mean:
        return ReduceOp.AVG, 1
    return ReduceOp.SUM, 2


def returns(x, library):
    op, weight = pick(x)
    dist.all_reduce(x, op)  # expect: AVG002
    library.scale(x, weight)


def fallback(x, op=None):
    dist.all_reduce(x, op or ReduceOp.AVG)  # expect: AVG002
    dist.all_reduce(x, getattr(ReduceOp, "AVG", ReduceOp.SUM))  # expect: AVG002
    dist.all_reduce(x, ReduceOp(ReduceOp.AVG))  # expect: AVG002
    dist.all_reduce(x, getattr(ReduceOp, "MAX"))


def _inner(x, how, other):
    dist.all_reduce(x, how)  # expect: AVG002
    dist.all_reduce(x, other)


def forwarded(x):
    _inner(x, ReduceOp.AVG, ReduceOp.SUM)
    _inner(x, other=ReduceOp.SUM, how=ReduceOp.AVG)


def _recursive(x, how, depth):
    if depth:
        return _recursive(x, how, depth - 1)
    dist.all_reduce(x, how)  # expect: AVG002


def partials(x):
    functools.partial(_recursive, how=ReduceOp.AVG)(x, depth=2)
    return functools.partial(dist.all_reduce, op=ReduceOp.AVG)  # expect: AVG002


def switch():
    global current
    current = ReduceOp.AVG


def uses_the_global(x):
    dist.all_reduce(x, current)  # expect: AVG002


def uses_a_closure(x):
    op = ReduceOp.SUM

    def choose():
        nonlocal op
        op = ReduceOp.AVG

    choose()
    dist.all_reduce(x, op)  # expect: AVG002


def next_time_round(xs):
    op = ReduceOp.SUM
    for x in xs:
        dist.all_reduce(x, op)  # expect: AVG002
        op = ReduceOp.AVG


def overwritten(x):
    op = ReduceOp.AVG
    dist.all_reduce(x, op)  # expect: AVG002
    op = ReduceOp.MAX
    dist.all_reduce(x, op)


def _from_class(x, ops, name):
    dist.all_reduce(x, getattr(ops, name))  # expect: AVG002
    dist.all_reduce(x, ops.AVG)  # expect: AVG002
    dist.all_reduce(x, ops.SUM)


def class_as_a_value(x, name):
    _from_class(x, ReduceOp, name)
    dist.all_reduce(x, ReduceOp.RedOpType.__members__[name])  # expect: AVG002


def matched(x, name):
    match name:
        case "mean":
            op = ReduceOp.AVG
        case _:
            op = ReduceOp.SUM
    match op:
        case ReduceOp.MAX:
            pass
        case _:
            dist.all_reduce(x, op)  # expect: AVG002


def nobody_passes_avg(x, op):
    dist.all_reduce(x, op)
