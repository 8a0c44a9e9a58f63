"""Describes the hardware and software that `doctor` runs on, for a bug report."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from avgfix import __version__


def versions(torch: Any, device: str) -> dict[str, str]:
    found = {"avgfix": __version__, "torch": str(torch.__version__), "python": platform.python_version()}
    found["system"] = f"{platform.system()} {platform.machine()}"
    if runtime := getattr(torch.version, device, None):
        found[device] = str(runtime)
    if torch.version.hip:
        found["ROCm"] = str(torch.version.hip)
    if oneccl := _oneccl_version():
        found["oneCCL"] = oneccl
    with suppress(Exception):  # a CPU has no name, and a failed case can leave a device unable to give one
        found["hardware"] = getattr(torch, device).get_device_name(0)
    return found


def oneccl_settings() -> dict[str, str]:
    names = (name for name in os.environ if name.startswith("CCL_") or name in ("USE_CCL_V2", "ZE_AFFINITY_MASK"))
    return {name: os.environ[name] for name in sorted(names)}


def _oneccl_version() -> str:
    """Name each oneCCL that may be loaded: pip's, which torch's XPU build brings, and the one that oneAPI set up."""
    found = [distribution.version for distribution in importlib.metadata.distributions(name="oneccl")][:1]
    header = Path(os.environ.get("CCL_ROOT", ""), "include/oneapi/ccl/config.h")
    if "CCL_ROOT" in os.environ and header.is_file():
        numbers = re.findall(r"#define CCL_(?:MAJOR|MINOR|UPDATE)_VERSION\s+(\d+)", header.read_text(errors="replace"))
        found.append(f"{'.'.join(numbers)} in CCL_ROOT")
    return " and ".join(found)
