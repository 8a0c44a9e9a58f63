"""Times `all_reduce_avg` beside a hand-written SUM and `div_`, on a process group that communicates nothing."""

import statistics
import timeit

import torch
import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore

from avgfix.plugin import all_reduce_avg
from benchmarks import table

CALLS, ROUNDS = 5000, 15


def microseconds(*functions):
    rounds = [[timeit.timeit(function, number=CALLS) / CALLS * 1e6 for function in functions] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def row(dtype, async_op):
    tensor = torch.zeros(8, dtype=dtype)

    def by_hand():
        dist.all_reduce(tensor, op=dist.ReduceOp.SUM, async_op=async_op)
        tensor.div_(dist.get_world_size())

    plain, helper = microseconds(by_hand, lambda: all_reduce_avg(tensor, async_op=async_op))
    name = f"{str(dtype).removeprefix('torch.')}, {'async' if async_op else 'sync'}"
    return name, f"{plain:.1f}", f"{helper:.1f}", f"{helper / plain:.2f}"


def main():
    torch.set_num_threads(1)
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
    cases = [(torch.float32, False), (torch.float32, True), (torch.bfloat16, False), (torch.float16, False)]
    print(f"torch {torch.__version__}\n")
    print(table(["Call", "By hand, µs", "`all_reduce_avg`, µs", "Ratio"], [row(*case) for case in cases]))


if __name__ == "__main__":
    main()
