"""A path, `--installed` and `--environment` are ways to name files. The same file gets the same findings by each."""

import json

import pytest

from tests.support import ROOT
from tests.support.packages import Venv
from tests.support.trees import SITE, marked, report, snapshot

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
