"""The two guides that end in training, taken from their page and run on real verl."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import sft
from tests.sft.audits import AUDIT, SENDERS, audited
from tests.support import ROOT
from tests.support.guides import PULL_REQUEST, VENDOR_GUIDE, blocks, vendor_the_guard
from tests.support.linting import RUFF_CHECK, RUFF_FORMAT, VERLS_IGNORES
from tests.support.packages import Venv
from tests.support.processes import AVGFIX, commit_all, environment, git, run
from tests.support.trees import avgfix, write
from tests.support.wheels import unpack

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("training")]

DETECTION = """
import importlib.util, os, sys, torch
from unittest import mock
from verl.plugin.platform import platform_manager as manager

assert not importlib.util.find_spec("avgfix") and not importlib.util.find_spec("libcst")
assert "acme" in manager.PlatformRegistry.registered_names()
assert manager.get_platform().communication_backend_name() == "nccl" and "_avgfix_guard" not in sys.modules

manager._current_platform = None
torch.xpu.is_available = lambda: True
os.environ["AVGFIX_MODE"] = "mistyped, so that the guard fails"
with mock.patch.object(torch, "__version__", "2.7.1"):
    assert manager.get_platform().communication_backend_name() == "xccl"
print(type(manager.get_platform()).__name__)
manager.get_platform().communication_backend_name()
"""


@pytest.fixture(scope="module")
def vendors_machine(tmp_path_factory):
    """An environment with the guide's plugin, and with the tests' packages apart from avgfix and LibCST."""
    folder = tmp_path_factory.mktemp("vendor")
    write(
        folder,
        {"pyproject.toml": blocks(VENDOR_GUIDE, "toml")[0], "acme_verl/__init__.py": blocks(VENDOR_GUIDE, "python")[0]},
    )
    vendor_the_guard(folder)
    venv = Venv(tmp_path_factory.mktemp("env"))
    run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder / "dist", folder])
    run([sys.executable, "-m", "pip", "--python", venv.python, "install", *folder.glob("dist/*.whl")])
    assert (venv.site / "acme_verl/avgfix/LICENSE").exists()
    avgfix("check", venv.site / "acme_verl", "--strict")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "avgfix" not in entry.name and "libcst" not in entry.name:
            (venv.site / entry.name).symlink_to(entry)
    return venv, unpack("verl==0.9.1", folder / "stock")


def test_a_vendors_guard_goes_only_where_its_hardware_is(vendors_machine):
    venv, verl = vendors_machine
    result = run([venv.python, "-c", DETECTION], expect=1, env={**environment(), "PYTHONPATH": str(verl)})
    assert result.stdout.endswith("AcmePlatform\n"), result.stderr
    assert "guard cannot be installed: AVGFIX_MODE" in result.stderr.splitlines()[-1]


def test_the_guides_doctor_command(vendors_machine):
    venv, verl = vendors_machine
    command = shlex.split(blocks(VENDOR_GUIDE, "sh")[1])[1:]
    variables = environment(paths=[verl])
    assert "is right" in run([*AVGFIX, *command, "--simulate=refuse", "--python", venv.python], env=variables).stdout


def test_a_vendors_guard_trains_without_avgfix(vendors_machine, train, native, tmp_path):
    venv, verl = vendors_machine
    # The guide's platform, on the CPU and on a gloo that refuses AVG.
    package = shutil.copytree(venv.site / "acme_verl", tmp_path / "on_cpu/acme_verl")
    code = blocks(VENDOR_GUIDE, "python")[0].replace('"xccl"', '"gloo"').replace("(PlatformCUDA)", "(CpuPlatform)")
    write(package, {"__init__.py": f"import below\nfrom cpu_platform import CpuPlatform\nbelow.register()\n{code}"})
    shutil.copy(ROOT / "tests/support/below.py", package.parent)
    variables = {"PYTHONPATH": os.pathsep.join(map(str, [package.parent, verl, sft.HERE])), "VERL_PLATFORM": "acme"}
    training = train(verl, "gloo", prefix=AUDIT, python=venv.python, variables=variables)
    training.assert_equals(native)
    assert audited(training) == SENDERS and "The guard caught AVG 256 times" in training.output
    assert "avgfix apply" not in training.output


def test_a_pull_request_to_verl(train, native, tmp_path):
    fork = unpack("verl==0.9.1", tmp_path / "fork")
    commit_all(write(fork, {"pyproject.toml": '[project]\nname = "verl"\n'}))
    with open(fork / "pyproject.toml", "a") as file:
        file.write(blocks(PULL_REQUEST, "toml")[0])
    licence = "".join((fork / "verl/utils/fsdp_utils.py").read_text().splitlines(keepends=True)[:13])
    write(fork, {"verl/utils/collectives.py": licence + blocks(PULL_REQUEST, "python")[0]})
    script = blocks(PULL_REQUEST, "sh")[0].replace("doctor", "doctor --simulate refuse")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    assert "verl.utils.collectives is right" in run(["sh", "-ec", script], cwd=fork, env=environment(PATH=path)).stdout

    git(fork, "add", "verl/utils/collectives.py")
    rows = [line.split() for line in git(fork, "diff", "HEAD", "--numstat").stdout.splitlines()]
    assert len(rows) == 6 and sum(int(added) + int(removed) for added, removed, _ in rows) < 70
    changed = [name for *_, name in rows if name.endswith(".py")]
    run([*RUFF_CHECK, VERLS_IGNORES, *changed], cwd=fork)
    run([*RUFF_FORMAT, *changed], cwd=fork)
    assert avgfix("apply", "verl", cwd=fork).output == "Nothing to fix.\n"
    installed = shutil.copytree(fork / "verl", tmp_path / "site-packages/verl")
    avgfix("check", installed, "--helper=verl.utils.collectives", "--strict")
    train(fork, "refuse").assert_equals(native)
