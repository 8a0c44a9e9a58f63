"""A path, `--installed` and `--environment` are ways to name files. The same file gets the same findings by each."""

import json
import re
import shlex
import sys

import pytest

from tests.support import ROOT
from tests.support.packages import Venv, make_wheel
from tests.support.processes import environment, run
from tests.support.trees import SITE, avgfix, marked, report, snapshot

INPUTS = [*sorted((ROOT / "tests/cases").glob("[a-z]*")), *sorted((ROOT / "tests/false_cleans").glob("*.py"))]
# None of these spells `torch.distributed`, `ReduceOp` or a sharder's name.
FAR_FROM_TORCH = {
    "operator": 'import torch\n\ntorch.ops._c10d_functional.all_reduce(x, "avg", g)  # expect: AVG004\n',
    "flag": "model.set_force_sum_reduction_for_comms(False)  # expect: FSDP003\n",
    "helper": "all_reduce_avg(x)  # expect: FIX001\n",
}


@pytest.fixture
def venv(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    made = Venv(tmp_path / "my env")
    made.add("torch", {"torch/__init__.py": ""})
    made.flags = ["--python", made.python]
    return made


def results(*arguments):
    document = report(".", *arguments)
    items = [*document["findings"], *document["errors"]]
    return sorted(json.dumps(item, sort_keys=True) for item in items)


@pytest.mark.slow
def test_each_case_and_each_false_clean_program(venv):
    packages = {name: {"m.py": code} for name, code in FAR_FROM_TORCH.items()}
    for path in INPUTS:
        packages[f"{path.parent.name}_{path.stem}"] = (
            snapshot(path) if path.is_dir() else {path.name: path.read_bytes()}
        )
    names = {f"of_{name}": files for name, files in packages.items()}
    for name, files in names.items():
        venv.add(name, {f"{name}/{file}": code for file, code in {"__init__.py": "", **files}.items()})
    in_the_environment = results("--environment", *venv.flags)
    for name in names:
        by_path = results(venv.site / name)
        assert results(f"--installed={name}", *venv.flags) == by_path
        assert [item for item in in_the_environment if f"/{name}/" in json.loads(item)["path"]] == by_path
        assert by_path or not (marked(venv.site / name) or "false_cleans" in name)


@pytest.mark.parametrize("files", [{"m.py": "AVG = (\n"}, {"n.ipynb": SITE}])
def test_what_cannot_be_scanned_fails_by_each_route(files, venv):
    venv.add("acme", {f"acme/{name}": text for name, text in {"__init__.py": "", **files}.items()})
    [error] = results(venv.site / "acme")
    assert results("--installed=acme", *venv.flags) == results("--environment", *venv.flags) == [error]


def install(venv, installer, files, *flags):
    wheel = make_wheel("verl-1.0-py3-none-any.whl", files)
    command = ["pip", "--python", venv.python, "install"]
    if installer == "uv":
        command = ["uv", "pip", "install", "--no-cache", "--python", venv.python]
    run([sys.executable, "-m", *command, "--no-index", *flags, wheel], env=environment(PYTHONPATH=""))


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("package", [{"verl/__init__.py": ""}, {}], ids=["beside a package", "alone"])
def test_the_scripts_that_an_installer_has_put_in_bin(installer, package, venv):
    scripts = {"train": f"#!python\n{SITE}", "fit.py": SITE, "run.sh": "#!/bin/sh\necho 1\n"}
    install(venv, installer, {**package, **{f"verl-1.0.data/scripts/{name}": text for name, text in scripts.items()}})
    folder = venv.python.parent
    before = snapshot(folder)
    by_path = results(folder / "train", folder / "fit.py")
    assert (
        len(by_path) == 2
        and results("--installed=verl", *venv.flags) == results("--environment", *venv.flags) == by_path
    )
    [command] = re.findall(r"avgfix (apply --.*)", avgfix("check", "--environment", *venv.flags, expect=1).stdout)
    avgfix(*shlex.split(command))
    avgfix("check", "--environment", *venv.flags)
    avgfix("revert", "--installed=verl", *venv.flags)
    assert snapshot(folder) == before


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_the_scripts_of_an_install_with_target(installer, venv, tmp_path, monkeypatch):
    files = {"verl/__init__.py": "", "verl-1.0.data/scripts/train": f"#!python\n{SITE}"}
    install(venv, installer, files, "--target", tmp_path / "target")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "target"))
    [finding] = results(tmp_path / "target/bin/train")
    assert results("--installed=verl", *venv.flags) == results("--environment", *venv.flags) == [finding]
    before = snapshot(tmp_path / "target")
    avgfix("apply", "--installed=verl", *venv.flags)
    avgfix("check", "--environment", *venv.flags)
    avgfix("revert", "--installed=verl", *venv.flags)
    assert snapshot(tmp_path / "target") == before


def test_an_installed_shell_script_fails_by_each_route(venv):
    venv.add("acme", {"../../../bin/run": f"#!/bin/sh\nset -eu\npython - <<END\n{SITE}END\n"})
    [error] = results(venv.python.parent / "run")
    assert results("--installed=acme", *venv.flags) == results("--environment", *venv.flags) == [error]


def test_a_script_is_named_where_only_a_package_was_asked_for(venv):
    venv.add("acme-tools", {"acme/__init__.py": "", "../../../bin/train.py": SITE})
    assert "bin/train.py was left out" in avgfix("check", "--installed=acme", *venv.flags).stderr
    avgfix("check", "--installed=acme-tools", *venv.flags, expect=1)


@pytest.mark.parametrize(
    ("source", "user"),
    [("acme", "tools/__init__.py"), ("acme", "../../../bin/train.py"), ("tools", "acme/__init__.py")],
)
def test_an_avg_that_passes_from_one_part_of_a_distribution_to_another(source, user, venv):
    constant = "import torch.distributed as dist\n\nOP = dist.ReduceOp.AVG\nprint(OP)\n"
    use = f"import torch.distributed as dist\nfrom {source} import OP\n\ndist.all_reduce(x, OP)\n"
    venv.add("acme", {f"{source}/__init__.py": constant, user: use})
    [finding] = results(venv.site / source, venv.site / user)
    assert results("--installed=acme", *venv.flags) == results("--environment", *venv.flags) == [finding]
