"""Real wheels, from an ignored cache. Also run as `python -m tests.support.wheels REQUIREMENT FOLDER`."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tests.support import ROOT

CACHE = ROOT / ".cache" / "wheels"
SOURCE_ONLY = ("deepspeed",)
# The wheels are only read, so any machine can take the same ones.
ANY_MACHINE = ["--only-binary=:all:", "--python-version=3.12", "--ignore-requires-python"]
ANY_MACHINE += ["--platform=manylinux_2_28_x86_64", "--platform=manylinux_2_34_x86_64"]


def wheel(requirement):
    pattern = requirement.replace("-", "_").replace("==", "-") + "-*.whl"
    if not any(CACHE.glob(pattern)):
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            if requirement.startswith(SOURCE_ONLY):
                fetch = ["wheel", "--wheel-dir", scratch]
            else:
                fetch = ["download", *ANY_MACHINE, "--dest", scratch]
            command = [sys.executable, "-m", "pip", *fetch, "--no-deps", requirement]
            result = subprocess.run(command, capture_output=True, text=True, timeout=600)
            if result.returncode:
                raise SystemExit(f"cannot download {requirement}:\n{result.stderr}")
            for file in Path(scratch).iterdir():
                file.replace(CACHE / file.name)
    return next(CACHE.glob(pattern))


def unpack(requirement, folder):
    with zipfile.ZipFile(wheel(requirement)) as archive:
        archive.extractall(folder)
    return Path(folder)


if __name__ == "__main__":
    unpack(*sys.argv[1:])
