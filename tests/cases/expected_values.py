"""AVG as the expected value in a test, and a placement that is only compared, send nothing."""

from unittest import mock

import torch.distributed as dist
from torch.distributed.tensor import Partial


def test(spy, placement):
    assert spy.call_args == mock.call(1, op=dist.ReduceOp.AVG)
    spy.assert_called_once_with(1, op=dist.ReduceOp.AVG)
    assert placement != Partial("avg") and placement not in (Partial("avg"), Partial("max"))
