"""Run as `python -m libcst.tool codemod commands.AllReduceAvg PATH`."""

from avgfix.codemods.commands import AllReduceAvg, ForceSumReduction

__all__ = ["AllReduceAvg", "ForceSumReduction"]
