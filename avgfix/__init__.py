"""Rewrites ReduceOp.AVG call sites for backends that lack it. The Python API is `avgfix.api`."""

__version__ = "0.1.0"
