"""The ways in which avgfix is installed and started."""

import shutil
import sys
import zipfile

import pytest

from tests.support import ROOT
from tests.support.processes import AVGFIX, commit_all, environment, git, run
from tests.support.trees import found, write

SHARDING = "from torch.distributed.fsdp import fully_shard\n\nfully_shard(m)\ntry: pass\nexcept OSError : pass\n"


def outside_the_checkout(**extra):
    return {**environment(**extra), "PYTHONPATH": ""}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").stdout.splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit_all(folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_install(source, repository, verl, tmp_path):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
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
    assert "pip install torch" in run([command, "doctor"], expect=2, **options).stderr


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


@pytest.mark.slow
def test_pre_commit(repository, verl, tmp_path_factory):
    revision = git(repository, "rev-parse", "HEAD").stdout.strip()
    hooks = f"repos:\n- repo: {repository}\n  rev: {revision}\n  hooks:\n  - id: avgfix\n"
    commit_all(write(verl.parent, {".pre-commit-config.yaml": hooks}))
    variables = outside_the_checkout(PRE_COMMIT_HOME=str(tmp_path_factory.mktemp("pre-commit")))
    pre_commit = [sys.executable, "-m", "pre_commit", "run", "--all-files"]
    assert "verl/a.py:5:5: error AVG001" in run(pre_commit, expect=1, env=variables).stdout
    run([*AVGFIX, "apply", "verl"])
    assert "Passed" in run(pre_commit, env=variables).stdout
