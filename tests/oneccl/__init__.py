"""Intel's own oneCCL from PyPI, on host buffers, as a torch backend. Needs x86-64 Linux, g++, root and iproute2."""

import shutil
import sys
import tempfile
from pathlib import Path

from tests.support import ROOT
from tests.support.processes import run
from tests.support.trees import write

HERE = Path(__file__).parent
NEWEST = "2022.2.0"
REFUSAL = "average operation is not supported for the scheduler path"
_LIBRARIES = ("libccl.so.1", "libfabric.so", "libfabric.so.1", "libtcp-fi.so", "librxm-fi.so")
_ENTRY_POINT = {  # by which every process that imports torch finds the backend
    "adapter-1.dist-info/METADATA": "Name: adapter\nVersion: 1\n",
    "adapter-1.dist-info/entry_points.txt": "[torch.backends]\noneccl = oneccl_backend:register\n",
}


def install(version=NEWEST):
    """Return a folder with that release and the shim. Its licence is Intel's, so it is fetched and never committed."""
    folder = ROOT / ".cache/oneccl" / version
    if not (folder / "shim.so").exists():
        write(folder, _ENTRY_POINT)
        with tempfile.TemporaryDirectory() as scratch:
            cpu = _fetch(
                f"{scratch}/cpu", f"oneccl-cpu=={version}", f"oneccl-cpu-devel=={version}", "impi-rt==2021.18.1"
            )
            libraries = [cpu / "lib" / name for name in _LIBRARIES]
            if version != "2021.15.2":  # later ones need the C API, which only the GPU wheel has
                gpu = _fetch(f"{scratch}/gpu", f"oneccl=={version}")
                libraries += [gpu / "lib/libccl.so.2", gpu / "lib/libccl_legacy_cpu.so"]
            for library in libraries:
                shutil.copy(library, folder)
            flags = ["-shared", "-fPIC", "-std=c++17", "-I", cpu / "include", "-L", folder]
            run(["g++", HERE / "shim.cpp", *flags, "-l:libccl.so.1", "-o", folder / "shim.so"])
    return folder


def _fetch(prefix, *requirements):
    flags = ["--no-deps", "--no-compile", "--ignore-installed", "--prefix", prefix]  # `--target` would drop lib/
    run([sys.executable, "-m", "pip", "install", *flags, *requirements], timeout=600)
    return Path(prefix)


def launcher(version=NEWEST, seconds=200):
    """Return the start of a command. oneCCL is started in no other way: its defaults pass over loopback."""
    return [HERE / "run.sh", install(version), seconds]
