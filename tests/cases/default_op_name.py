"""The default of an option is "avg", so a functional collective whose op is not known may get it."""

import argparse

import torch.distributed as dist
import torch.distributed._functional_collectives as funcol

parser = argparse.ArgumentParser()
parser.add_argument("--op", default="avg")


def step(x, group):
    funcol.all_reduce(x, parser.parse_args().op, group)  # expect: AVG006
    funcol.all_reduce(x, "sum", group)
    name = "max" if group else dist.ReduceOp.MIN.name
    funcol.all_reduce(x, name.lower(), group)
