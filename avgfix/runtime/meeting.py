"""Where the copies of the guard in one process meet: avgfix's own, those of vendors, and the one that `audit` brings.

torch takes only one set of kernels, so the first copy to arrive does the work for all. Copies of different releases
meet here, so the name below and the signatures of `cover` and `watch` must never change. Nothing else is shared.
"""

from __future__ import annotations

import sys
from types import ModuleType

from . import server

_NAME = "_avgfix_guard"


def first_copy() -> ModuleType:
    """Return a module that has the first copy's `cover` and `watch`."""
    ours = ModuleType(_NAME)
    vars(ours).update(cover=server.cover, watch=server.watch)
    return sys.modules.setdefault(_NAME, ours)
