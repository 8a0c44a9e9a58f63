"""The ways in which avgfix is installed and started."""

import os
import sys
import zipfile

import pytest

from tests.support import ROOT
from tests.support.packages import commit_working_tree
from tests.support.processes import environment, run
from tests.support.trees import found, write

SHARDING = "from torch.distributed.fsdp import fully_shard\n\nm = 1\nfully_shard(m)\ntry: pass\nexcept OSError : pass\n"


def outside_the_checkout(**extra):
    return {**environment(**extra), "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return commit_working_tree(tmp_path_factory.mktemp("repository"))


@pytest.mark.slow
def test_install(repository, verl, tmp_path):
    run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir=dist", repository])
    requirement = next(tmp_path.glob("dist/*.whl"))
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(requirement).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"avgfix"}
    run([sys.executable, "-m", "venv", "--without-pip", "env"])
    python, command, options = tmp_path / "env/bin/python", tmp_path / "env/bin/avgfix", {"env": outside_the_checkout()}
    run([sys.executable, "-m", "pip", "--python", python, "install", requirement], **options)

    runner = [python, "-m", "libcst.tool", "codemod", "--no-format", "-x"]
    write(verl, {"s.py": SHARDING})
    run([*runner, "avgfix.codemods.commands.AllReduceAvg", "verl/a.py"], **options)
    run([*runner, "avgfix.codemods.commands.ForceSumReduction", "verl"], **options)
    assert found(verl) == [("sub/b.py", 5, "AVG001")]
    run([command, "check", "verl"], expect=1, **options)
    run([command, "apply", "verl"], **options)
    run([command, "check", "verl"], **options)
    alone = {**options["env"], "PATH": str(python.parent), "VIRTUAL_ENV": "", "CONDA_PREFIX": ""}
    assert "pip install torch" in run([command, "doctor"], expect=2, env=alone).stderr
    for activated in ({"VIRTUAL_ENV": sys.prefix}, {"PATH": os.path.dirname(sys.executable)}):
        # Only an interpreter that has torch gets as far as this.
        error = run([command, "doctor", "--nproc=1"], expect=2, env=alone | activated).stderr
        assert "one rank proves nothing" in error


@pytest.mark.slow
def test_libcsts_runner_from_a_checkout(verl):
    untouched = b"try: pass\nexcept OSError : pass\n"
    write(verl, {"s.py": SHARDING, "odd.py": untouched})
    for name, left in (("ForceSumReduction", 2), ("AllReduceAvg", 0)):
        run([sys.executable, "-m", "libcst.tool", "codemod", f"commands.{name}", verl], cwd=ROOT)
        assert len(found(verl)) == left
    assert "from avgfix.plugin import all_reduce_avg\n" in (verl / "a.py").read_text()
    assert (verl / "s.py").read_bytes().endswith(b"set_force_sum_reduction_for_comms(m)\n" + untouched)
    assert (verl / "odd.py").read_bytes() == untouched and not (verl / "_avgfix.py").exists()


def test_cli_py(verl):
    assert (
        "AVG001" in run([sys.executable, ROOT / "cli.py", "check", verl], expect=1, env=outside_the_checkout()).stdout
    )
