"""`apply --to`, and wheels as targets."""

import json
import os
import sys
import zipfile

import pytest

from tests.support import packages
from tests.support.processes import run
from tests.support.trees import SITE, avgfix, found, snapshot, sources, write
from tests.support.wheels import unpack, wheel

NAME = "verl-1.0-py3-none-any.whl"


def make_wheel(path=NAME, **changes):
    return packages.make_wheel(path, {"verl/__init__.py": "", "verl/a.py": SITE, **changes})


@pytest.mark.parametrize("target", ["verl", "."])
def test_a_copy_is_whole_and_its_source_is_left_alone(target, verl, tmp_path_factory):
    write(verl, {"config/model.yaml": "size: 1\n", "__pycache__/a.pyc": "", "../setup.py": ""})
    (verl / "twin.py").symlink_to("a.py")
    before, out = snapshot(verl.parent), tmp_path_factory.mktemp("out") / "new/folder"
    for _ in range(2):
        assert "wrote " in avgfix("apply", target, "--to", out).stdout
    assert snapshot(verl.parent) == before and sorted(os.listdir(out)) == [".made-by-avgfix.json", "verl"]
    avgfix("apply", verl)
    assert snapshot(out / "verl", skip=()) == sources(verl)


def test_a_copy_is_renewed_unless_someone_has_changed_it(verl, tmp_path):
    avgfix("apply", "verl", "--to=out")
    write(tmp_path, {"verl/new.py": SITE, "out/verl/__pycache__/a.pyc": ""})
    avgfix("apply", "verl", "--to=out")
    assert found(tmp_path, "out") == [] and (tmp_path / "out/verl/new.py").exists()
    before = snapshot(write(tmp_path, {"out/verl/mine.txt": "", "other/verl/a.py": "mine"}))
    for folder, message in [("out", "in the way"), ("other", "in the way"), (".", "overlap"), ("verl/in", "overlap")]:
        assert message in avgfix("apply", "verl", "--to", folder, expect=2).stderr
    assert "only a part" in avgfix("apply", "verl/sub", "--to=part", expect=2).stderr
    assert snapshot(tmp_path) == before and not (verl / "in").exists()


@pytest.mark.parametrize(
    ("target", "folder", "own_import", "copied"),
    [
        ("m", "mega/core", "", "mega/core"),
        ("m", "src/lib", "", "lib"),
        ("m", "src/mega/core", "", "mega/core"),
        ("m", "python/lib", "import lib.red\n", "lib"),
        ("m/src/lib", "src/lib", "", "lib"),
        ("m/mega/core", "mega/core", "import mega.core.red\n", "mega/core"),
        ("m/mega/core", "mega/core", "", None),
    ],
)
def test_a_copy_is_importable_from_its_folder_or_is_refused(target, folder, own_import, copied, tmp_path):
    write("m", {"setup.py": "", "tools/__init__.py": "", f"{folder}/__init__.py": own_import, f"{folder}/red.py": SITE})
    result = avgfix("apply", target, "--to=out", expect=0 if copied else 2)
    assert (
        "all_reduce_avg" in (tmp_path / f"out/{copied}/red.py").read_text()
        if copied
        else "cannot tell" in result.stderr
    )


def test_a_copy_that_would_need_a_file_of_another_package_is_refused(verl, tmp_path):
    write(tmp_path, {"user/__init__.py": "from verl._avgfix import all_reduce_avg\n"})
    assert "verl/_avgfix.py: the copy would need this file" in avgfix("apply", "user", "--to=out", expect=2).stderr
    assert not os.path.exists("out")


def test_executables_stay_so(verl):
    (write(verl, {"run.sh": ""}) / "run.sh").chmod(0o755)
    with zipfile.ZipFile(make_wheel(), "a") as archive:
        archive.write(verl / "run.sh", "verl-1.0.data/scripts/run")
    avgfix("apply", NAME, "verl", "--to=out")
    with zipfile.ZipFile("out/verl-1.0+avgfix.6-py3-none-any.whl") as archive:
        executables = [entry.filename for entry in archive.infolist() if entry.external_attr >> 16 & 0o100]
    assert executables == ["verl-1.0+avgfix.6.data/scripts/run"] and os.stat("out/verl/run.sh").st_mode & 0o100


def test_what_a_killed_run_left_is_removed(verl):
    write("out", {".avgfix-k1lled_x/new/a.py": ""})
    avgfix("apply", "verl", "--to=out")
    assert sorted(os.listdir("out")) == [".made-by-avgfix.json", "verl"]


def test_a_mark_of_the_first_release_opens(verl, tmp_path):
    """The digest is frozen: it stands for what users have on disk."""
    mark = {"version": 1, "copies": {"verl": ["32ef435906ca8cbe784561144e0f8d1f908f6c41e4b74d805e1d88d3759d7718"]}}
    write("out", {".made-by-avgfix.json": json.dumps(mark), "verl/__init__.py": "OLD = 1\n"})
    avgfix("apply", write(tmp_path, {"other/__init__.py": ""}) / "other", "--to=out")
    assert "fix by hand: make the copy again" in avgfix("check", "out/verl", expect=1).stdout
    avgfix("apply", "verl", "--to=out")
    assert (tmp_path / "out/verl/a.py").exists()
    avgfix("check", "out", "--strict")


@pytest.mark.parametrize("command", [["apply", "out/verl"], ["apply", "."], ["check", "out", "--add-ignore"]])
def test_a_copy_is_never_patched_in_place(command, verl):
    write(verl, {"hard.py": SITE.replace("dist.all_reduce", "x.allreduce")})
    avgfix("apply", "verl", "--to=out", "--exclude=b.py", expect=1)
    before = snapshot(".")
    assert "fix: make the copy again, with `apply --to out`" in avgfix("check", "out", expect=1).stdout
    assert "Make the copy again" in avgfix(*command, expect=2).stderr and snapshot(".") == before


def test_a_wheel_that_was_saved_under_its_url():
    packages.make_wheel("verl-1.0%2Bxpu-py3-none-any.whl", {"verl/__init__.py": SITE}, "1.0+xpu")
    avgfix("apply", "verl-1.0%2Bxpu-py3-none-any.whl", "--to=out")
    assert os.listdir("out") == ["verl-1.0+xpu.avgfix.6-py3-none-any.whl"]


def test_a_wheels_script_is_patched():
    make_wheel(**{"verl-1.0.data/scripts/train": f"#!python\nimport verl\n{SITE}"})
    avgfix("apply", NAME, "--to=out")
    [patched] = os.listdir("out")
    with zipfile.ZipFile(f"out/{patched}") as archive:
        [script] = [archive.read(name) for name in archive.namelist() if name.endswith(".data/scripts/train")]
    assert script.startswith(b"#!python\n") and b"from verl._avgfix import all_reduce_avg" in script
    avgfix("check", f"out/{patched}")


def test_a_wheels_shell_script_is_an_error_and_its_licence_lines_get_no_note():
    make_wheel(**{"verl-1.0.data/scripts/train": f"#!/bin/sh\n{SITE}", "verl/a.py": f"# Copyright A\n{SITE}"})
    assert "scripts/train: this may hold a site" in avgfix("apply", NAME, "--to=out", expect=2).stderr
    assert not avgfix("apply", NAME, "--to=out", "--exclude=train").stderr


def test_a_wheel_is_checked_and_patched_but_not_in_place(tmp_path):
    assert found(tmp_path, make_wheel()) == [(f"{NAME}/verl/a.py", 5, "AVG001")]
    avgfix("check", NAME, f"--exclude={NAME}/verl/a.py")
    assert "+++ b/verl/a.py" in avgfix("patch", NAME).stdout
    assert "--to DIR" in avgfix("apply", NAME, expect=2).stderr
    for folder in ("a", "b", "b"):
        avgfix("apply", NAME, "--to", folder)
    assert snapshot("a") == snapshot("b") and os.listdir("a") == ["verl-1.0+avgfix.6-py3-none-any.whl"]
    avgfix("check", patched := next((tmp_path / "a").iterdir()))
    make_wheel(patched)
    assert "in the way" in avgfix("apply", NAME, "--to=a", expect=2).stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"../outside.py": ""}, "leads out of the wheel"),
        ({"/outside.py": ""}, "leads out of the wheel"),
        ({"verl-1.0.dist-info/RECORD": "verl/a.py,sha256=abc,3\n"}, "verl/a.py does not match its hash"),
        ({"verl-1.0.dist-info/RECORD": "verl/gone.py,sha256=abc,3\n"}, "not in the wheel"),
        ({"other-1.dist-info/METADATA": ""}, "one .dist-info"),
        (None, "damaged"),
    ],
)
def test_a_bad_wheel(changes, message, tmp_path):
    make_wheel(**changes or {})
    if not changes:
        os.truncate(NAME, 300)
    for command in (["check"], ["apply", "--to=out"]):
        error = avgfix(*command, NAME, expect=2).stderr
        assert error.startswith(f"error: {NAME}: ") and message in error and os.listdir() == [NAME]


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_real_verls_patched_wheel_meets_a_pin(installer, tmp_path):
    avgfix("apply", wheel("verl==0.9.1"), "--to=wheels")
    command = [sys.executable, "-m", *(["pip"] if installer == "pip" else ["uv", "--no-cache", "pip"]), "install"]
    flags = ["--ignore-requires-python", "--no-compile"] if installer == "pip" else ["--python", sys.executable]
    run([*command, *flags, "--no-deps", "--no-index", "--find-links=wheels", "--target=site", "verl==0.9.1"])
    avgfix("apply", stock := unpack("verl==0.9.1", tmp_path / "stock") / "verl")
    assert snapshot("site/verl") == sources(stock) and (tmp_path / "site/verl-0.9.1+avgfix.6.dist-info").is_dir()
    with zipfile.ZipFile(next((tmp_path / "wheels").iterdir())) as archive:
        rows = archive.read("verl-0.9.1+avgfix.6.dist-info/RECORD").decode().splitlines()
        assert [row.split(",")[0] for row in rows] == archive.namelist()
    avgfix("check", *(tmp_path / "wheels").iterdir())  # this checks each hash
