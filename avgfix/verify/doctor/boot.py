"""Starts one of avgfix's modules in an interpreter that need not have avgfix."""

from __future__ import annotations

import json
from typing import Any

import avgfix

# avgfix is loaded by its path: the folder around it may hold another environment's torch.
_BOOT = """
import importlib.util, json, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("avgfix", sys.argv[1])
sys.modules["avgfix"] = avgfix = importlib.util.module_from_spec(spec)
spec.loader.exec_module(avgfix)
avgfix.__version__ = sys.argv[2]
importlib.import_module(sys.argv[3]).main(json.loads(sys.argv[4]))
"""


def command_for(python: str, module: str, argument: Any) -> list[str]:
    """Return a command that calls the module's `main` with the argument, which travels as JSON."""
    return [python, "-c", _BOOT, avgfix.__file__, avgfix.__version__, module, json.dumps(argument)]
