"""Stands where every AVG must pass, and shows each one to the guard and to `audit`.

A group that is written in C++ is reached through torch's dispatcher, where a kernel at the `BackendSelect` key
overwrites nothing. A group that is written in Python, or a backend that is called directly, has its methods wrapped.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

_OPERATORS = {
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce_coalesced",
    "reduce_": "reduce",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter_tensor_coalesced",
}
_FUNCTIONAL_OPERATORS = (
    "all_reduce",
    "all_reduce_",
    "all_reduce_coalesced",
    "all_reduce_coalesced_",
    "reduce_scatter_tensor",
    "reduce_scatter_tensor_coalesced",
)
_METHODS = {operator.removesuffix("_"): collective for operator, collective in _OPERATORS.items()}
_METHODS["allreduce_sparse"] = "all_reduce"
_METHODS["reduce_scatter_single"] = "reduce_scatter_tensor"
_METHODS["reduce_scatter_single_coalesced"] = "reduce_scatter_tensor_coalesced"

_c10d: Any = torch._C._distributed_c10d
_AVG_NUMBER = int(_c10d.ReduceOp.AVG)
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)


class Call(NamedTuple):
    """A collective with AVG, on its way to a backend."""

    collective: str
    group: Any
    arguments: dict[Any, Any]  # by name or, for a method, by position
    op_key: Any
    run: Callable[[dict[Any, Any]], Any]  # goes on with these arguments, and returns a Work
    functional: str = ""  # the operator's name, if it is one of those whose `run` returns tensors

    @property
    def tensor_keys(self) -> list[Any]:
        """The keys of the tensors, or lists of them, that are sent and received. An output comes first."""
        keys = (key for key, value in self.arguments.items() if isinstance(value, torch.Tensor | list | tuple))
        return sorted((key for key in keys if key != "sparse_indices"), key=lambda key: "input" in str(key))

    @property
    def tensors(self) -> list[torch.Tensor]:
        first = self.arguments[self.tensor_keys[0]] if self.tensor_keys else []
        return [first] if isinstance(first, torch.Tensor) else list(first)


@dataclass
class Observers:
    guard: Callable[[Call], Callable[[], Any] | None] = lambda call: None  # may return what to run instead
    audit: Callable[[str, bool], None] = lambda collective, is_guarded: None


_observers = Observers()
_libraries: list[object] = []  # a kernel lasts only as long as its library
_thread = threading.local()
_starting = threading.Lock()


def start() -> Observers:
    """Start to intercept, once in a process. `audit` brings a copy of this module, so the first to start serves all."""
    if (first := sys.modules.setdefault("_avgfix_interception", sys.modules[__name__])).start is not start:
        return first.start()  # type: ignore[no-any-return]
    with _starting:
        if not _libraries:
            _intercept()
    return _observers


def _is_avg(argument: Any) -> bool:
    """Recognise AVG as an op, in a collective's options, as the dispatcher boxes it, or by name."""
    if isinstance(argument, torch.ScriptObject):
        return bool(argument.op() == _AVG_NUMBER)  # type: ignore[attr-defined]
    if isinstance(argument, str):
        return argument == "avg"
    op = getattr(argument, "reduceOp", None) if type(argument).__name__.endswith("Options") else argument
    return type(op) in (dist.ReduceOp, dist.ReduceOp.RedOpType) and bool(op == dist.ReduceOp.AVG)


def _intercept() -> None:
    operators = [("_c10d_functional", name) for name in _FUNCTIONAL_OPERATORS]
    can_tell_ops = torch.classes.c10d.ReduceOp()._has_method("op")
    if can_tell_ops:
        operators += [("c10d", name) for name in _OPERATORS]
    for namespace, name in operators:
        if torch._C._dispatch_has_kernel_for_dispatch_key(f"{namespace}::{name}", "BackendSelect"):
            raise RuntimeError(f"another tool has a BackendSelect kernel for {namespace}::{name}")
    libraries = {namespace: torch.library.Library(namespace, "IMPL") for namespace in dict(operators)}
    for namespace, name in operators:
        kernel = _kernel(getattr(getattr(torch.ops, namespace), name).default, name, namespace != "c10d")
        libraries[namespace].impl(name, kernel, "BackendSelect", with_keyset=True)
    if not can_tell_ops:  # in torch 2.8, so stand one step earlier
        _wrap_methods(dist.ProcessGroup)
    _wrap_methods(_c10d.Backend)
    _wrap_subclasses(dist.ProcessGroup)
    _libraries.extend(libraries.values())


def _meet(call: Call, go_on: Callable[[], Any], give_back: Callable[[Any], Any] = lambda result: result) -> Any:
    if instead := _observers.guard(call):
        _observers.audit(call.collective, True)
        return give_back(instead())
    if getattr(_thread, "is_inside", False):  # one AVG can pass several layers, and counts once
        return go_on()
    _observers.audit(call.collective, False)
    _thread.is_inside = True
    try:
        return go_on()
    finally:
        _thread.is_inside = False


def _kernel(operator: Any, name: str, is_functional: bool) -> Callable[..., Any]:
    parameters = [parameter.name for parameter in operator._schema.arguments]
    op_position, returns_tensors = parameters.index("reduce_op"), len(operator._schema.returns) > 1

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        # Not `call_boxed`, which keeps the GIL and deadlocks with gloo's threads.
        go_on = functools.partial(operator.redispatch, keys & _BELOW)
        if not _is_avg(args[op_position]) or keys.has(torch._C.DispatchKey.Meta):
            return go_on(*args, **kwargs)
        arguments = dict(zip(parameters, args, strict=False), **kwargs)
        unchanged = functools.partial(go_on, **arguments)
        if is_functional:
            group = _functional_group(arguments["group_name"])
            call = Call(name.removesuffix("_"), group, arguments, "reduce_op", lambda given: go_on(**given), name)
            return _meet(call, unchanged)

        def run(given: dict[str, Any]) -> Any:
            result = go_on(**given)
            return _c10d.Work.unbox(result[1] if returns_tensors else result)

        def boxed(work: Any) -> Any:
            _thread.last_work = work  # so that the caller gets this very object, with all that it keeps alive
            return (args[0], work.boxed()) if returns_tensors else work.boxed()

        group = _c10d.ProcessGroup.unbox(arguments["process_group"])
        return _meet(Call(_OPERATORS[name], group, arguments, "reduce_op", run), unchanged, boxed)

    return _uncompiled(kernel)


def _functional_group(group: Any) -> Any:
    if isinstance(group, torch.ScriptObject):
        return _c10d.ProcessGroup.unbox(group)
    return _c10d._resolve_process_group(group) if isinstance(group, str) else group


def _wrapped(method: Callable[..., Any], collective: str) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        arguments: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        if not (op_keys := [key for key, value in arguments.items() if _is_avg(value)]):
            return method(self, *args, **kwargs)

        def run(given: dict[Any, Any]) -> Any:
            return method(self, *(given[index] for index in range(len(args))), **{key: given[key] for key in kwargs})

        return _meet(Call(collective, self, arguments, op_keys[0], run), lambda: run(arguments))

    vars(wrapper)["_avgfix"] = True
    return _uncompiled(wrapper)


def _wrap_methods(cls: type) -> None:
    for name in _METHODS.keys() & vars(cls).keys():
        if not hasattr(method := getattr(cls, name), "_avgfix"):
            setattr(cls, name, _wrapped(method, _METHODS[name]))


def _wrap_subclasses(base: Any) -> None:
    """Wrap the classes that are there, and later ones once they have an instance, and so are complete."""
    original = base.__init__

    def wrap(cls: type) -> None:
        for owner in set(cls.__mro__) - set(base.__mro__):
            _wrap_methods(owner)

    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        wrap(type(self))
        original(self, *args, **kwargs)

    base.__init__ = initialise
    for cls in _descendants(base):
        wrap(cls)


def _descendants(cls: Any) -> Iterator[type]:
    for child in cls.__subclasses__():
        yield child
        yield from _descendants(child)


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile from tracing a function or what it calls, without importing the compiler."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
