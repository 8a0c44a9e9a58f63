"""`check --environment`, several `--installed` packages, and torch among them."""

import json
import re
import shlex
import sys

import pytest

from tests.support.processes import run
from tests.support.trees import SITE, avgfix, found, report, snapshot, write

HARD = SITE.replace("dist.all_reduce", "x.allreduce")
DISTRIBUTIONS = {
    "verl": {"verl/__init__.py": "", "verl/a.py": SITE},
    "mega-core": {"mega/core/__init__.py": "", "mega/core/a.py": SITE, "mega/core/b.py": HARD},
    "plain": {"plain.py": "AVG = 1\n"},
    "torch": {"torch/__init__.py": "", "torch/distributed/__init__.py": SITE},
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    run([sys.executable, "-m", "venv", "--without-pip", "my env"])
    folder = next(tmp_path.glob("my env/lib/*/site-packages"))
    for name, files in DISTRIBUTIONS.items():
        info = {"METADATA": f"Name: {name}\nVersion: 1.0\n", "RECORD": "".join(f"{file},,\n" for file in files)}
        write(folder, files)
        write(folder / f"{name.replace('-', '_')}-1.0.dist-info", info)
    return folder


def test_the_summary_and_its_commands(site):
    flags = ["--environment", "--python", "my env/bin/python"]
    output = avgfix("check", *flags, expect=1).stdout
    assert re.findall(r"(?m)^(\S+) 1.0 +Found (\d)", output) == [("mega-core", "2"), ("verl", "1")]
    rows = json.loads(avgfix("check", *flags, "--format=json", expect=1).stdout)["distributions"]
    assert [(row["name"], row["findings"], row["fixable"]) for row in rows] == [
        ("mega-core", 2, 1),
        ("plain", 0, 0),
        ("verl", 1, 1),
    ]
    for command in re.findall(r"avgfix (apply --.*)", output):
        avgfix(*shlex.split(command), expect=int("mega" in command))
    assert [item["code"] for item in report(".", *flags)["findings"]] == ["AVG004"]


def test_installed_repeats_and_falls_back_on_the_activated_environment(site, tmp_path, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "my env"))
    assert len(found(".", "--installed=verl", "--installed=mega-core")) == 3


def test_torch_is_left_out_of_a_wider_target_and_never_rewritten(site):
    torch = snapshot(site / "torch")
    assert "torch is torch itself, and was left out" in avgfix("apply", site, expect=1).stderr
    assert [item["fixable"] for item in report(site, "torch")["findings"]] == [False]
    for target in ("torch", "torch/distributed/__init__.py"):
        assert "never rewrites" in avgfix("apply", site / target, expect=2).stderr
    assert snapshot(site / "torch") == torch
    write(site, {"verl/torch/__init__.py": SITE})
    assert found(site, "verl") == [("verl/torch/__init__.py", 5, "AVG001")]


def test_it_takes_no_other_target():
    assert "goes with none" in avgfix("check", "--environment", ".", expect=2).stderr
