"""`apply --to`, and wheels as targets."""

import os
import sys
import zipfile

import pytest

from tests.support.processes import run
from tests.support.trees import SITE, avgfix, found, snapshot, sources, write
from tests.support.wheels import unpack, wheel

NAME = "verl-1.0-py3-none-any.whl"


def make_wheel(path=NAME, **changes):
    files = {"verl/__init__.py": "", "verl/a.py": SITE, "verl-1.0.dist-info/METADATA": "Name: verl\nVersion: 1.0\n"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in {**files, "verl-1.0.dist-info/RECORD": "", **changes}.items():
            archive.writestr(name, text)
    return path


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


def test_a_wheel_is_checked_and_patched_but_not_in_place(tmp_path):
    assert found(tmp_path, make_wheel()) == [(f"{NAME}/verl/a.py", 5, "AVG001")]
    avgfix("check", NAME, f"--exclude={NAME}/verl/a.py")
    assert "+++ b/verl/a.py" in avgfix("patch", NAME).stdout
    assert "--to DIR" in avgfix("apply", NAME, expect=2).stderr
    for folder in ("a", "b", "b"):
        avgfix("apply", NAME, "--to", folder)
    assert snapshot("a") == snapshot("b") and os.listdir("a") == ["verl-1.0+avgfix.3-py3-none-any.whl"]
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
    assert snapshot("site/verl") == sources(stock) and (tmp_path / "site/verl-0.9.1+avgfix.3.dist-info").is_dir()
    with zipfile.ZipFile(next((tmp_path / "wheels").iterdir())) as archive:
        rows = archive.read("verl-0.9.1+avgfix.3.dist-info/RECORD").decode().splitlines()
        assert [row.split(",")[0] for row in rows] == archive.namelist()
    avgfix("check", *(tmp_path / "wheels").iterdir())  # this checks each hash
