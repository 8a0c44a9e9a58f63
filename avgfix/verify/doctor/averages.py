"""The calls that a case makes: each collective of the table in its row, through its helper or as torch has it."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol

from avgfix.analysis.torch_api.table import COLLECTIVES, FUNCTIONAL_COLLECTIVES, Collective, Takes
from avgfix.verify.doctor.diagnosis import ROWS, Case


class Average(NamedTuple):
    """One way to average. `run` takes this rank's values, and returns its result once that has arrived."""

    name: str
    run: Callable[[torch.Tensor], torch.Tensor]


def averages(case: Case, helpers: ModuleType | None, device: torch.device) -> list[Average]:
    """Without `helpers`, these are torch's own calls. Functional collectives count as asynchronous."""
    is_async = case.form == "async"
    found = {}
    if helpers and case.collective == ROWS[Takes.TENSOR] and hasattr(helpers, "all_reduce_avg"):
        found["all_reduce_avg"] = partial(_in_place, helpers.all_reduce_avg, Takes.TENSOR, is_async)
    for collective in _in_the_row(COLLECTIVES, case, device):
        name = collective.helper if helpers else collective.main_name
        if function := getattr(helpers, name, None) if helpers else _torchs(dist, collective):
            found[name] = partial(_in_place, partial(function, op=dist.ReduceOp.AVG), collective.takes, is_async)
    for collective in _in_the_row(FUNCTIONAL_COLLECTIVES, case, device) if is_async else ():
        function = _torchs(funcol, collective)
        if not helpers:
            found[f"functional {collective.main_name}"] = partial(_functional, function, collective.takes, "avg")
        elif wrap := getattr(helpers, collective.helper, None):
            name = f"{collective.helper}({collective.main_name})"
            found[name] = partial(_functional, wrap(function), collective.takes, "avg")
    return [Average(name, run) for name, run in found.items()]


def _in_the_row(collectives: tuple[Collective, ...], case: Case, device: torch.device) -> list[Collective]:
    return [item for item in collectives if ROWS[item.takes] == case.collective and _backend_has(item, device)]


def _torchs(module: ModuleType, collective: Collective) -> Any:
    """Return torch's function, under whichever of its names this release has."""
    table = FUNCTIONAL_COLLECTIVES if module is funcol else COLLECTIVES
    names = [other.name for other in table if other.main_name == collective.main_name]
    return next((getattr(module, name) for name in names if hasattr(module, name)), None)


@cache
def _backend_has(collective: Collective, device: torch.device) -> bool:
    """A collective that fails with SUM too says nothing about AVG."""
    is_functional = collective in FUNCTIONAL_COLLECTIVES
    function = _torchs(funcol if is_functional else dist, collective)
    if not function:
        return False
    values = torch.ones(dist.get_world_size(), device=device)
    try:
        if is_functional:
            _functional(function, collective.takes, "sum", values)
        else:
            _in_place(function, collective.takes, False, values)
    except RuntimeError:
        return False
    return True


def _in_place(function: Any, takes: Takes, is_async: bool, values: torch.Tensor) -> torch.Tensor:
    ranks = dist.get_world_size()
    result = values
    arguments: list[Any] = [values]
    if takes is Takes.TENSORS:
        arguments = [[values]]
    elif takes is Takes.TENSOR_AND_ROOT:
        arguments = [values, ranks - 1]
    elif takes in (Takes.WHOLE, Takes.PARTS):
        result = values.new_zeros(len(values) // ranks)
        arguments = [result, values if takes is Takes.WHOLE else list(values.chunk(ranks))]
    elif takes is Takes.WHOLES:
        result = values.new_zeros(len(values) // ranks)
        arguments = [[result], [values]]
    if is_async:
        function(*arguments, async_op=True).wait()
    else:
        function(*arguments)
    return result


def _functional(function: Any, takes: Takes, op: str, values: torch.Tensor) -> torch.Tensor:
    arguments: dict[Takes, tuple[Any, ...]] = {
        Takes.TENSOR: (values, op),
        Takes.TENSORS: ([values], op),
        Takes.TENSOR_AND_ROOT: (values, dist.get_world_size() - 1, op),
        Takes.WHOLE: (values, op, 0),
        Takes.WHOLES: ([values], op, [0]),
    }
    result = function(*arguments[takes], dist.group.WORLD)
    lazy: torch.Tensor = result[0] if takes in (Takes.TENSORS, Takes.WHOLES) else result
    return lazy.clone()  # this waits for it
