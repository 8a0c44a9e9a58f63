"""A generated test suite whose files share base classes, method names and attribute names."""

from tests.support.trees import write

BASE = """\
class TestCase:
    def assertEqual(self, a, b):
        assert a == b

    def combine(self, x, op):
        self.op = op
"""
HEAD = """\
import unittest
import torch.distributed as dist
from torch.distributed.tensor import Partial
from lib.testing import TestCase
import outside

LABEL = "test"


class Test{number}({base}):
    def test_placements(self, mesh):
        self.assertEqual(self.placements, (Partial(),))
        return mesh.to_local([Partial("sum")]), self.op, self.LABEL
"""
WITH_AVG = """
    def test_mean(self, x, other):
        self.assertEqual(self.placements, (Partial("avg"),))
        other.combine(x, dist.ReduceOp.AVG)
        dist.all_reduce(x, self.op)
"""
BASES = ("TestCase", "unittest.TestCase", "outside.Base")


def write_suite(folder, files, filler):
    """One file in five has AVG. `filler` ends each class."""
    tests = {
        f"test/test_{number}.py": HEAD.format(number=number, base=BASES[number % 3])
        + (WITH_AVG if number % 5 == 0 else "")
        + filler
        for number in range(files)
    }
    return write(folder, {"pyproject.toml": "", "lib/__init__.py": "", "lib/testing.py": BASE, **tests})
