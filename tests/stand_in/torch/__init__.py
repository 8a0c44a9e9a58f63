"""Stands in for torch on one of two ranks, and records what would reach the backend. It starts in milliseconds."""

import os
from types import SimpleNamespace

__version__ = "2.9.0"
float16, float32, int8, uint8, int16, int32, bool, strided = (type("dtype", (), {})() for _ in range(8))
float32.is_floating_point = True
_C = SimpleNamespace(_distributed_c10d=SimpleNamespace(_resolve_process_group=lambda name: None))
sent = []  # the name of each op that reached the backend

if os.environ.get("ANNOUNCE_TORCH"):
    print("torch is imported")


class Tensor:
    dtype, layout, device = float32, strided, type("device", (), {"type": "cpu"})

    is_cpu = True

    def __init__(self, value):
        self.value, self.data = value, self

    def is_contiguous(self):
        return True

    def div_(self, divisor):
        self.value /= divisor
        return self

    def __truediv__(self, divisor):
        return Tensor(self.value / divisor)

    def __repr__(self):
        return f"tensor({self.value:g})"


def ones(size):
    return Tensor(1)


from torch import distributed  # noqa: E402, F401
