"""Where the copies of the guard in one process meet: avgfix's own, those of vendors, and the one that `audit` brings.

torch takes only one set of kernels, so the first copy to arrive does the work for all. Copies of different releases
meet here, so the name below and the signatures of `cover` and `watch` must never change.
"""

from __future__ import annotations

import sys
from types import ModuleType

from . import server

_NAME = "_avgfix_guard"
_NAME_IN_REVISION_3 = "_avgfix_interception"


def first_copy() -> ModuleType:
    """Return a module that has the `cover` and `watch` of the copy that does the work."""
    if oldest := sys.modules.get(_NAME_IN_REVISION_3):
        raise RuntimeError(
            f"upgrade the avgfix guard in {oldest.__file__}. It is of revision 3, "
            "which can give wrong numbers, and cannot share a process with this one"
        )
    ours = ModuleType(_NAME)
    vars(ours).update(cover=server.cover, watch=server.watch, revision=6)
    first = sys.modules.setdefault(_NAME, ours)
    if hasattr(first, "revision"):
        return first
    _take_over_from_revision_4(first)
    sys.modules[_NAME] = ours
    return ours


def _take_over_from_revision_4(first: ModuleType) -> None:
    """It gives a wrong number if ranks call in different ways, so it must not do the work for a later copy."""
    its_server = first.cover.__globals__
    for library in its_server["interception"]._libraries:
        library._destroy()
    # With no request and no listener left, the wrappers that it has put around methods let everything through.
    while its_server["_requests"]:
        server.cover(*its_server["_requests"].pop(0))
    while its_server["_listeners"]:
        server.watch(its_server["_listeners"].pop(0))
