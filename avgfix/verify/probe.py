"""Runs inside every Python process of an audited job, as its `sitecustomize`, and logs each AVG.

It is copied to a temporary folder and logs beside itself. It imports nothing of avgfix, which the job may not have.
"""

from __future__ import annotations

import _thread
import contextlib
import functools
import importlib.machinery
import importlib.util
import mmap
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

LOG = "events.log"
CHILDREN = "_avgfix_children"  # the name of probe_children.py beside the copy
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep

# The dispatcher's operators, which every process group that is written in C++ goes through.
_OPERATORS = {
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce_coalesced",
    "reduce_": "reduce",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_tensor_coalesced",
}
_FUNCTIONAL_OPERATORS = {
    "all_reduce": "all_reduce",
    "all_reduce_": "all_reduce",
    "all_reduce_coalesced": "all_reduce_coalesced",
    "all_reduce_coalesced_": "all_reduce_coalesced",
    "reduce_scatter_tensor": "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_tensor_coalesced",
}
# The methods of a group that is written in Python, or of a backend that is called directly.
_METHODS = {operator.removesuffix("_"): collective for operator, collective in _OPERATORS.items()}
_METHODS["reduce_scatter_single"] = "reduce_scatter_tensor"
_METHODS["reduce_scatter_single_coalesced"] = "reduce_scatter_tensor_coalesced"
_ROUTES = {
    "distributed/fsdp/": "FSDP2",
    "distributed/tensor/": "DTensor",
    "_functional_collectives": "functional collective",
    "_avgfix.py": "avgfix plugin",
    "avgfix/plugin.py": "avgfix plugin",
}

_logging_threads: set[int] = set()  # a group that forwards an AVG to another must not count twice
_libraries: list[object] = []  # a kernel lasts only as long as its library
_marks: list[mmap.mmap] = []  # this file, mapped into memory to show from outside that the process is watched
_group_makers: set[int] = set()


def _log(*event: object) -> None:
    with contextlib.suppress(OSError):  # a process may outlive the audit
        descriptor = os.open(os.path.join(_FOLDER, LOG), os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, ascii(event).encode() + b"\n")  # one write, so it is whole even after a kill
        finally:
            os.close(descriptor)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_machinery(frame: FrameType) -> bool:
    path, package = frame.f_code.co_filename, str(frame.f_globals.get("__name__")).partition(".")[0]
    is_standard = path.startswith(_STANDARD_LIBRARY) and "-packages" not in path[len(_STANDARD_LIBRARY) :]
    is_ours = frame.f_globals is globals() or path.endswith(("_avgfix.py", "avgfix/plugin.py"))
    is_generated = path.startswith(("<frozen", "<eval_with_key")) or "torchinductor" in path
    is_torch = package == "torch" or path.startswith(os.path.join(sys.modules["torch"].__path__[0], ""))
    return is_standard or is_ours or is_generated or is_torch or package == "typing_extensions"


def _runs_backward(frame: FrameType) -> bool:
    return frame.f_code.co_name == "backward" and frame.f_globals.get("__name__") == "torch.autograd"


def _log_avg(collective: str) -> None:
    frames = list(_stack(sys._getframe()))
    if all(map(_is_machinery, frames)):  # autograd's own thread: blame the line that is waiting in `backward`
        stacks = (list(_stack(frame)) for frame in sys._current_frames().values())
        frames += next((stack for stack in stacks if any(map(_runs_backward, stack))), [])
    depth = next((index for index, frame in enumerate(frames) if not _is_machinery(frame)), len(frames) - 1)
    paths = [frame.f_code.co_filename for frame in frames[:depth]]
    route = next((name for part, name in _ROUTES.items() if any(part in path for path in paths)), "")
    path = frames[depth].f_code.co_filename
    _log("avg", collective, route, path if path.startswith("<") else os.path.abspath(path), frames[depth].f_lineno)


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile from tracing a function or what it calls, without importing the compiler."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def _is_avg(argument: Any) -> bool:
    """Recognise AVG as an op, in a collective's options, as the dispatcher boxes it, or by name."""
    torch = sys.modules["torch"]
    ops = torch.distributed.ReduceOp
    if isinstance(argument, torch.ScriptObject):
        return bool(argument._has_method("op") and argument.op() == int(ops.AVG))
    if isinstance(argument, str):
        return argument == "avg"
    op = getattr(argument, "reduceOp", None) if type(argument).__name__.endswith("Options") else argument
    return type(op) in (ops, ops.RedOpType) and bool(op == ops.AVG)


def _watched(function: Callable[..., Any], collective: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        thread = _thread.get_ident()
        if thread in _logging_threads or not any(map(_is_avg, (*args, *kwargs.values()))):
            return function(*args, **kwargs)
        _log_avg(collective)
        _logging_threads.add(thread)
        try:
            return function(*args, **kwargs)
        finally:
            _logging_threads.discard(thread)

    return _uncompiled(watched)


def _watch_operators(torch: Any, namespace: str, operators: dict[str, str]) -> None:
    """Stand in the dispatcher, where calls from C++ and from every thread pass."""
    library = torch.library.Library(namespace, "IMPL")
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)

    def kernel(operator: Any, collective: str) -> Callable[..., Any]:
        watched = _watched(operator.redispatch, collective)

        def redispatch(keys: Any, *args: Any, **kwargs: Any) -> Any:
            is_traced = keys.has(torch._C.DispatchKey.Meta)  # nothing reaches a backend
            return (operator.redispatch if is_traced else watched)(keys & below, *args, **kwargs)

        return _uncompiled(redispatch)

    for name, collective in operators.items():
        operator = getattr(getattr(torch.ops, namespace), name).default
        library.impl(name, kernel(operator, collective), "BackendSelect", with_keyset=True)
    _libraries.append(library)


def _watch_methods(cls: type) -> None:
    for name in _METHODS.keys() & vars(cls).keys():
        setattr(cls, name, _watched(getattr(cls, name), _METHODS[name]))


def _watch_subclasses(base: Any) -> None:
    """Log the first group, and watch each class that is written in Python once it has an instance, and is complete."""
    seen, original = set(base.__mro__), base.__init__

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        for cls in set(type(self).__mro__) - seen:
            seen.add(cls)
            _watch_methods(cls)
        original(self, *args, **kwargs)
        if os.getpid() not in _group_makers:
            _group_makers.add(os.getpid())
            _log("group")

    base.__init__ = initialise


def _watch(torch: Any) -> None:
    try:
        if torch.distributed.is_available():
            _watch_subclasses(torch.distributed.ProcessGroup)
            _watch_methods(torch._C._distributed_c10d.Backend)
            if torch.classes.c10d.ReduceOp()._has_method("op"):
                _watch_operators(torch, "c10d", _OPERATORS)
            else:  # an older dispatcher cannot tell one op from another, so stand one step earlier
                _watch_methods(torch.distributed.ProcessGroup)
                _watch_operators(torch, "_c10d_functional", _FUNCTIONAL_OPERATORS)
    except Exception as error:  # the job must run on, and the report must not look clean
        _log("blind", f"torch {torch.__version__}: {error}")
    else:
        _log("torch")


class _AfterTorch:
    """An import finder that finds nothing, but acts once torch has been imported."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_watch(module: Any) -> None:
                execute(module)
                if module.__name__ == "torch" and hasattr(module, "distributed"):
                    _watch(module)

            spec.loader.exec_module = execute_and_watch  # type: ignore[method-assign]
        return spec


def _forked() -> None:
    _log("process")
    if _libraries:
        _log("torch")


def _start() -> None:
    _log("process")
    with open(__file__, "rb") as file:
        _marks.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    importlib.import_module(CHILDREN).watch(functools.partial(_log, "blind"))
    os.register_at_fork(after_in_child=_forked)
    if "torch" in sys.modules:  # a .pth file has imported it
        _watch(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterTorch())
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _FOLDER]
    own = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)  # the one that this file hides
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _start()
