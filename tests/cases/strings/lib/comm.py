import torch.distributed._functional_collectives as funcol

import lib.settings


def send(x, name, group, settings=None):
    funcol.all_reduce(x, name, group)  # expect: AVG006
    funcol.all_reduce(x, lib.settings.DEFAULT, group)  # expect: AVG006
    funcol.all_reduce(x, settings.op_name, group)  # expect: AVG006
