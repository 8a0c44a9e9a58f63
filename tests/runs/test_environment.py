"""`--environment` and `--installed` go by what Python would import."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest

from tests.support.packages import Venv
from tests.support.processes import run
from tests.support.trees import SITE, avgfix, found, report, snapshot, write
from tests.support.wheels import wheel

HARD = SITE.replace("dist.all_reduce", "x.allreduce")
DISTRIBUTIONS = {
    "verl": {"verl/__init__.py": "", "verl/a.py": SITE},
    "mega-core": {"mega/core/__init__.py": "", "mega/core/a.py": SITE, "mega/core/b.py": HARD},
    "plain": {"plain.py": "AVG = 1\n"},
    "torch": {"torch/__init__.py": "", "torch/distributed/__init__.py": SITE},
}


@pytest.fixture
def venv(tmp_path, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)
    made = Venv(tmp_path / "my env")
    for name, files in DISTRIBUTIONS.items():
        made.add(name, files)
    return made


@pytest.fixture
def site(venv):
    return venv.site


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


def follow_the_printed_commands(*flags):
    output = avgfix("check", "--environment", *flags, expect=1).stdout
    assert "turn the guard on" in output and "VERL_USE_EXTERNAL_MODULES=avgfix.autoload" in output
    *others, gate = map(shlex.split, re.findall(r"(?m)^  avgfix (.*)", output))
    for command in others:
        avgfix(*command, expect=None)
    assert "--environment" in gate
    avgfix(*gate)
    return gate


@pytest.mark.parametrize("flags", [[], ["--exclude=old"]], ids=["in the settings", "as a flag"])
def test_the_way_on_from_a_site_for_a_person_keeps_what_was_left_out(flags, tmp_path):
    venv = Venv(tmp_path / "env [1]")
    for name, files in {**DISTRIBUTIONS, "old": {"old/__init__.py": HARD}}.items():
        venv.add(name, files)
    if not flags:
        write(".", {"pyproject.toml": '[tool.avgfix]\nexclude = ["old"]\n'})
    gate = follow_the_printed_commands("--python", venv.python, *flags)
    venv.add("later", {"later/core/__init__.py": SITE})
    avgfix(*gate, expect=1)


@pytest.mark.large
def test_the_printed_commands_with_deepspeed_and_liger_kernel(venv):
    wheels = [wheel("deepspeed==0.20.3"), wheel("liger-kernel==0.8.7")]
    run([sys.executable, "-m", "uv", "pip", "install", "--no-cache", "--no-deps", "--python", venv.python, *wheels])
    gate = follow_the_printed_commands("--python", venv.python)
    assert {"deepspeed", "liger_kernel"} <= set(map(os.path.basename, gate))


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


def files_with_sites(venv, *arguments):
    findings = report(".", *(arguments or ["--environment"]), "--python", venv.python)["findings"]
    return {os.path.relpath(item["path"]).replace(os.path.relpath(venv.site), "site") for item in findings}


def test_a_package_that_reaches_torch_only_through_verl(venv):
    write(
        venv.site, {"verl/comm.py": "import torch.distributed as dist\nfrom torch.distributed import ReduceOp as Op\n"}
    )
    venv.add("user", {"user/__init__.py": "from verl.comm import Op, dist\n\ndist.all_reduce(x, Op.AVG)\n"})
    assert "site/user/__init__.py" in files_with_sites(venv)


def test_a_checkout_on_the_path_hides_an_install(venv, monkeypatch):
    write("checkout", {"verl/__init__.py": "", "verl/b.py": SITE, "mega/core/__init__.py": "", "loose.py": SITE})
    monkeypatch.setenv("PYTHONPATH", "checkout")
    assert files_with_sites(venv) == {"checkout/verl/b.py", "checkout/loose.py"}
    assert files_with_sites(venv, "--installed=mega-core") == set()


@pytest.mark.parametrize("damage", ["latin-1", "no RECORD", "no metadata", "bad direct_url"])
def test_damaged_metadata_costs_only_a_label(damage, venv):
    info = next(venv.site.glob("verl-*"))
    {
        "latin-1": lambda: write(info, {"METADATA": b"Name: verl\nAuthor: \xe9\n"}),
        "no RECORD": (info / "RECORD").unlink,
        "no metadata": lambda: shutil.rmtree(info),
        "bad direct_url": lambda: write(info, {"direct_url.json": "{"}),
    }[damage]()
    assert "site/verl/a.py" in files_with_sites(venv) & files_with_sites(venv, "--installed=verl")


def test_a_pkgutil_namespace_and_a_link_that_leads_back(venv, monkeypatch):
    spreads = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
    write(venv.site, {"old/__init__.py": spreads, "old/one/__init__.py": SITE})
    write("more", {"old/__init__.py": spreads, "old/two/__init__.py": SITE})
    (venv.site / "mega/again").symlink_to(".")
    monkeypatch.setenv("PYTHONPATH", "more")
    assert files_with_sites(venv, "--installed=old") == {"site/old/one/__init__.py", "more/old/two/__init__.py"}
    assert files_with_sites(venv, "--installed=mega") == {"site/mega/core/a.py", "site/mega/core/b.py"}


def test_what_cannot_be_read_or_listed_is_named(venv, monkeypatch):
    finder = "import sys\nclass Finder:\n    find_spec = staticmethod(lambda *_: None)\nsys.meta_path.append(Finder)\n"
    write(venv.site, {"magic.py": finder, "magic.pth": "import magic\n"})
    write(venv.add("gone", {}), {"direct_url.json": '{"url": "file:///moved", "dir_info": {"editable": true}}'})
    monkeypatch.setenv("PYTHONPATH", shutil.make_archive("packed", "zip", venv.site, "verl"))
    document = report(".", "--environment", "--python", venv.python)
    assert all(name in "\n".join(document["notes"]) for name in ("hook of magic", "editable install of gone"))
    assert [os.path.basename(error["path"]) for error in document["errors"]] == ["packed.zip"]


def test_the_python_on_the_path_is_tried_and_the_report_names_its_interpreter(venv, tmp_path, monkeypatch):
    without_torch = Venv(tmp_path / "own")
    monkeypatch.setattr(sys, "executable", str(without_torch.python))
    assert "has no torch" in avgfix("check", "--environment", "--python", without_torch.python, expect=2).stderr
    monkeypatch.setenv("PATH", str(venv.python.parent))
    assert f"distributions of {venv.python}," in avgfix("check", "--environment", expect=1).stdout
    assert "use --installed verl" in avgfix("apply", "verl", expect=2).stderr


@pytest.mark.parametrize("flags", [[], ["--to=copy"]])
def test_apply_names_the_packages_that_its_target_imports_and_that_have_sites(flags, venv):
    venv.add("titan", {"titan/__init__.py": SITE})
    write(venv.site, {"verl/engine.py": f"# Copyright A\n{SITE}    import titan, plain\n"})
    command = ["apply", "--installed=verl", "--python", venv.python, *flags]
    result = avgfix(*command)
    [advised] = re.findall(r"avgfix (apply --.*)", result.stdout)
    assert "--installed titan" in advised and "mega" not in result.stdout and not result.stderr
    avgfix(*shlex.split(advised))
    assert "titan" not in avgfix(*command).stdout


def test_a_copy_hides_its_install_until_that_moves_on(venv, monkeypatch):
    target = ["--installed=verl", "--installed=mega.core", "--python", venv.python]
    avgfix("apply", *target, "--to=copy", expect=1)
    monkeypatch.setenv("PYTHONPATH", "copy")
    assert files_with_sites(venv) == {"copy/mega/core/b.py"}
    shutil.rmtree(next(venv.site.glob("verl-*")))
    venv.add("verl", {"verl/__init__.py": "NEW = 1\n"}, "1.1")
    for arguments in (["--installed=verl", *target[2:]], ["--environment", *target[2:]], ["copy/verl"]):
        findings = report(".", *arguments)["findings"]
        assert sum("verl 1.0, and 1.1 is installed" in item["message"] for item in findings) == 1
    avgfix("apply", *target, "--to=copy", expect=1)
    avgfix("check", "copy/verl", "--strict")
    assert snapshot("copy")["verl/__init__.py"] == b"NEW = 1\n"


def test_a_copy_that_python_would_pass_over_is_an_error(venv):
    write(venv.site, {"old/__init__.py": "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"})
    write(
        venv.site, {"old/one/__init__.py": SITE, "more.pth": os.path.abspath("more"), "../../../../more/old/x.py": ""}
    )
    assert avgfix("apply", "--installed=old.one", "--python", venv.python, "--to=copy", expect=2).stderr
