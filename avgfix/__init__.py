"""Rewrites ReduceOp.AVG call sites for backends that lack it. The Python API is `avgfix.api`."""

__version__: str  # read only when it is asked for, because importlib.metadata is slow to import


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib.metadata

    try:
        return importlib.metadata.version(__name__)
    except importlib.metadata.PackageNotFoundError:  # a checkout that is not installed
        return "unknown"
