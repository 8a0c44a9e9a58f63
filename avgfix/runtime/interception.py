"""Stands where every AVG must pass, and hands each one to a function.

A group that is written in C++ is reached through torch's dispatcher, where a kernel at the `BackendSelect` key
overwrites nothing. A group that is written in Python, or a backend that is called directly, has its methods wrapped.
"""

from __future__ import annotations

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist

from .. import plugin
from . import blocks, works
from .calls import FUNCTIONAL_OPERATORS, METHODS, OPERATORS, Arguments, Call, Key

Meet = Callable[[Call], Any]  # runs the call in one way or another, and returns what its `run` would

_c10d: Any = torch._C._distributed_c10d
_AVG_NUMBER = _c10d.ReduceOp.AVG.value
_KEY = "BackendSelect"
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
_META = torch._C.DispatchKey.Meta
_TORCHS_FUNCTIONS = vars(dist.distributed_c10d)

_libraries: list[object] = []  # a kernel lasts only as long as its library
_starting = threading.Lock()


def start(meet: Meet) -> None:
    """Start to intercept, once in a process. Raise if another tool's kernel is in the way, now or since then."""
    # Before torch 2.10 a kernel cannot tell one op from another, so there the group's methods are wrapped instead.
    can_tell_ops = torch.classes.c10d.ReduceOp()._has_method("op")
    names = {"_c10d_functional": [name for name in FUNCTIONAL_OPERATORS if hasattr(torch.ops._c10d_functional, name)]}
    if can_tell_ops:
        names["c10d"] = list(OPERATORS)
    with _starting:
        _require_no_other_kernel(names)
        if _libraries:
            return
        for namespace in names:
            _libraries.append(_register_kernels(namespace, names[namespace], meet))
        _wrap_block_methods(dist.ProcessGroup)
        if not can_tell_ops:
            _wrap_methods(dist.ProcessGroup, meet)
        _wrap_methods(_c10d.Backend, meet)
        _wrap_subclasses(dist.ProcessGroup, meet)


def _is_avg(argument: Any) -> bool:
    """Recognise AVG as the dispatcher boxes it, by name, in a collective's options, or as an op."""
    if isinstance(argument, torch.ScriptObject):
        return bool(argument.op() == _AVG_NUMBER)  # type: ignore[attr-defined]
    if isinstance(argument, str):
        return argument == "avg"
    if type(argument).__name__.endswith("Options"):
        return plugin._is_avg(getattr(argument, "reduceOp", None))
    return plugin._is_avg(argument)


def _is_premul_sum(argument: Any) -> bool:
    op: Any = argument.reduceOp if type(argument).__name__ == "ReduceScatterOptions" else argument
    return type(op).__name__ == "ReduceOp" and bool(op == dist.ReduceOp.PREMUL_SUM)


def _tensor_keys(keys: list[Key]) -> list[Key]:
    """Put an output before an input."""
    return sorted(keys, key=lambda key: "input" in str(key))


def _uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep torch.compile from tracing a function or what it calls, without importing the compiler."""
    frames: Any = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        skip = frames._FrameAction.SKIP
        frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


# ---- Kernels in the dispatcher ----


def _require_no_other_kernel(names: dict[str, list[str]]) -> None:
    ours = 1 if _libraries else 0
    for namespace in names:
        for name in names[namespace]:
            # The dump has a line for each kernel, also for one that a later kernel has put out of use.
            lines = torch._C._dispatch_dump(f"{namespace}::{name}").splitlines()
            if sum(line.startswith(_KEY) for line in lines) > ours:
                raise RuntimeError(f"another tool has a {_KEY} kernel for {namespace}::{name}")


def _register_kernels(namespace: str, names: list[str], meet: Meet) -> object:
    library = torch.library.Library(namespace, "IMPL")
    # torch removes a library's kernels in an exit handler, which may run before one of the job's that sends AVG.
    for reference in weakref.getweakrefs(library):
        if isinstance(reference.__callback__, weakref.finalize):
            reference.__callback__.atexit = False
    make_handler = _handler if namespace == "c10d" else _functional_handler
    for name in names:
        operator = getattr(getattr(torch.ops, namespace), name).default
        library.impl(name, _kernel(operator, make_handler(operator, name, meet)), _KEY, with_keyset=True)
    return library


def _kernel(operator: Any, handle_avg: Callable[[Any, Arguments], Any]) -> Callable[..., Any]:
    parameters = [parameter.name for parameter in operator._schema.arguments]
    op_position = parameters.index("reduce_op")

    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        works.forget_the_last()
        if _is_avg(args[op_position]) and not keys.has(_META):
            return handle_avg(keys & _BELOW, dict(zip(parameters, args, strict=False), **kwargs))
        # Not `call_boxed`, which keeps the GIL and deadlocks with gloo's threads.
        return operator.redispatch(keys & _BELOW, *args, **kwargs)

    return _uncompiled(kernel)


def _tensor_parameters(operator: Any) -> list[Key]:
    types = ("Tensor", "List[Tensor]", "List[List[Tensor]]")
    return _tensor_keys([parameter.name for parameter in operator._schema.arguments if str(parameter.type) in types])


def _handler(operator: Any, name: str, meet: Meet) -> Callable[[Any, Arguments], Any]:
    tensor_keys = _tensor_parameters(operator)
    returns_tensors_too = len(operator._schema.returns) == 2

    def handle_avg(keys: Any, arguments: Arguments) -> Any:
        boxed: Any = None

        def run(given: Arguments) -> Any:
            nonlocal boxed
            answer = operator.redispatch(keys, *given.values())  # they are in order, and names are slower
            boxed = answer[1] if returns_tensors_too else answer
            return _c10d.Work.unbox(boxed)

        group = _c10d.ProcessGroup.unbox(arguments["process_group"])
        caller = sys._getframe(1).f_back  # the kernel's
        # torch's own functions are Python. But a graph that takes the collective as an input waits for it in C++.
        is_from_torch = caller is not None and caller.f_globals is _TORCHS_FUNCTIONS
        is_for_python = is_from_torch and not plugin._takes_works_as_graph_inputs()
        work = meet(Call(OPERATORS[name], group, arguments, "reduce_op", tensor_keys, run, None, is_for_python))
        if work is not None:  # only the backend can box "no Work"
            boxed = works.boxed(work, group, is_for_python)
        if returns_tensors_too:
            return arguments[tensor_keys[0]], boxed
        return boxed

    return handle_avg


def _functional_handler(operator: Any, name: str, meet: Meet) -> Callable[[Any, Arguments], Any]:
    tensor_keys = _tensor_parameters(operator)

    def handle_avg(keys: Any, arguments: Arguments) -> Any:
        def run(given: Arguments) -> Any:
            return operator.redispatch(keys, **given)

        group = _resolve(arguments["group_name"])
        return meet(Call(FUNCTIONAL_OPERATORS[name], group, arguments, "reduce_op", tensor_keys, run, name))

    return handle_avg


def _resolve(group: Any) -> Any:
    if isinstance(group, str):
        return _c10d._resolve_process_group(group)
    if isinstance(group, torch.ScriptObject):
        return _c10d.ProcessGroup.unbox(group)
    return group


# ---- Wrappers around methods ----


def _intercepting(method: Callable[..., Any], collective: str, meet: Meet) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(group: Any, *args: Any, **kwargs: Any) -> Any:
        arguments: Arguments = dict(enumerate(args))
        arguments.update(kwargs)
        op_keys = [key for key, value in arguments.items() if _is_avg(value) or _is_premul_sum(value)]
        if not op_keys:
            return method(group, *args, **kwargs)

        def run(given: Arguments) -> Any:
            positional = [given[index] for index in range(len(args))]
            keywords = {key: given[key] for key in kwargs}
            return method(group, *positional, **keywords)

        keys = [key for key, value in arguments.items() if isinstance(value, torch.Tensor | list | tuple)]
        call = Call(collective, group, arguments, op_keys[0], _tensor_keys(keys), run)
        call.is_premul_sum = _is_premul_sum(call.op)
        return meet(call)

    return wrapper


def _replace_method(cls: type, name: str, wrap: Callable[..., Any], *details: Any) -> None:
    """Wrap a method that this very class defines, unless that is done already."""
    if name in vars(cls) and getattr(getattr(cls, name), "_avgfix", None) != __name__:
        wrapper = _uncompiled(wrap(getattr(cls, name), *details))
        vars(wrapper)["_avgfix"] = __name__
        setattr(cls, name, wrapper)


def _wrap_block_methods(cls: type) -> None:
    _replace_method(cls, "_start_coalescing", blocks.noting_the_start)
    _replace_method(cls, "_end_coalescing", blocks.noting_the_end)


def _wrap_methods(cls: type, meet: Meet) -> None:
    _wrap_block_methods(cls)
    for name, collective in METHODS.items():
        _replace_method(cls, name, _intercepting, collective, meet)


def _wrap_subclasses(base: Any, meet: Meet) -> None:
    """Wrap the classes that are there, and later ones once they have an instance, and so are complete."""
    original = base.__init__

    def wrap(cls: type) -> None:
        for owner in set(cls.__mro__) - set(base.__mro__):
            _wrap_methods(owner, meet)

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
