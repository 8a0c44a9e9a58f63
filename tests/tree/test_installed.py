"""Real verl, installed by real pip and uv."""

import base64
import csv
import hashlib
import py_compile
import sys
from operator import eq

import pytest

from tests.support.packages import Venv, make_wheel, old_release
from tests.support.processes import git, run
from tests.support.trees import SITE, avgfix, snapshot, write
from tests.support.wheels import ANY_MACHINE, wheel

pytestmark = pytest.mark.slow


class Environment(Venv):
    def __init__(self, folder, installer, cache):
        super().__init__(folder)
        self.installer, self.cache = installer, cache

    def manage(self, command, *arguments):
        if self.installer == "pip":
            flags = ["--no-deps", "--no-compile", "--ignore-requires-python"] if command == "install" else ["--yes"]
            run([sys.executable, "-m", "pip", "--python", self.python, command, *flags, *arguments])
        else:
            flags = ["--no-deps", f"--link-mode={self.installer}"] if command == "install" else []
            uv = [sys.executable, "-m", "uv", "pip", command, "--python", self.python, "--cache-dir", self.cache]
            run([*uv, *flags, *arguments])

    def avgfix(self, command, *arguments, name="verl", expect=0):
        return avgfix(command, "--installed", name, "--python", self.python, *arguments, expect=expect)

    def assert_record_is_true(self):
        rows = list(csv.reader(next(self.site.glob("verl-*/RECORD")).read_text().splitlines()))
        files = snapshot(self.site)
        assert {name for name in files if name.startswith("verl/")} <= {name for name, *_ in rows}
        for name, checksum, size in (row for row in rows if row[0].startswith("verl/") and row[1]):
            digest = base64.urlsafe_b64encode(hashlib.sha256(files[name]).digest()).decode().rstrip("=")
            assert (checksum, size) == (f"sha256={digest}", str(len(files[name])))


@pytest.mark.parametrize("installer", ["pip", "copy", "hardlink", "symlink"])
def test_life_cycle(installer, tmp_path):
    ours, other = (Environment(tmp_path / name, installer, tmp_path / "cache") for name in ("ours", "other"))
    for env in (ours, other):
        env.manage("install", wheel("verl==0.9.0"))
    patched = ours.site / "verl/utils/fsdp_utils.py"
    assert (patched.is_symlink(), patched.stat().st_nlink > 1) == (installer == "symlink", installer == "hardlink")
    compiled = py_compile.compile(patched, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    pristine, shared = snapshot(ours.site), (snapshot(tmp_path / "cache"), snapshot(other.site))

    ours.avgfix("check", expect=1)
    assert "--- a/verl/utils/fsdp_utils.py" in ours.avgfix("patch").stdout
    ours.avgfix("apply")
    ours.avgfix("check")
    ours.assert_record_is_true()
    assert not (tmp_path / compiled).exists()
    assert (snapshot(tmp_path / "cache"), snapshot(other.site)) == shared

    ours.avgfix("revert")
    assert snapshot(ours.site) == pristine and patched.is_symlink() == (installer == "symlink")

    avgfix("apply", ours.site / "verl")  # a plain path gets the same care
    ours.assert_record_is_true()
    ours.manage("install", wheel("verl==0.9.1"))
    ours.avgfix("check", expect=1)
    ours.avgfix("apply")
    ours.assert_record_is_true()
    py_compile.compile(ours.site / "verl/_avgfix.py")
    ours.manage("uninstall", "verl")
    assert not (ours.site / "verl").exists()


def test_an_editable_install_patches_the_checkout_without_importing_it(tmp_path):
    project = '[project]\nname = "my-fork"\nversion = "1"\n[tool.setuptools]\npackages = ["verl"]\n'
    files = {"pyproject.toml": project, "verl/__init__.py": "open('imported', 'w')\n", "verl/a.py": SITE}
    checkout = write(tmp_path / "checkout", files)
    env = Environment(tmp_path / "env", "pip", None)
    env.manage("install", "--editable", checkout)
    before = snapshot(env.site)
    env.avgfix("check", name="my-fork", expect=1)
    env.avgfix("apply")
    assert "all_reduce_avg" in (checkout / "verl/a.py").read_text()
    assert snapshot(env.site) == before and not (tmp_path / "imported").exists()


def test_a_strict_editable_install_is_refused_and_its_advice_works(tmp_path):
    project = '[project]\nname = "verl"\nversion = "1"\n[tool.setuptools]\npackages = ["verl"]\n'
    checkout = write(tmp_path / "checkout", {"pyproject.toml": project, "verl/__init__.py": "", "verl/a.py": SITE})
    env = Environment(tmp_path / "env", "pip", None)
    install = ["install", "--config-settings=editable_mode=strict", "--editable", checkout]
    env.manage(*install)
    before = snapshot(checkout)
    assert f"Patch the checkout, {checkout}," in env.avgfix("apply", expect=2).stderr and snapshot(checkout) == before
    assert "run `pip install -e` again" in avgfix("apply", checkout).stderr
    env.avgfix("check", expect=1)  # Python cannot see the plugin's copy yet
    env.manage(*install)
    env.avgfix("check", "--strict")


def test_a_distribution_under_a_namespace_in_an_environment_inside_a_repository(tmp_path):
    git(tmp_path, "init")
    env = Environment(tmp_path / "env", "pip", None)
    site = [*ANY_MACHINE, "--target", env.site]
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", *site, wheel("megatron-core==0.16.1")])
    for name in ("megatron-core", "megatron.core"):
        assert "+++ b/megatron/core/_avgfix.py" in env.avgfix("patch", name=name).stdout
    env.avgfix("apply", name="megatron-core")
    assert "megatron/core/_avgfix.py,sha256=" in next(env.site.glob("megatron_core-*/RECORD")).read_text()


def test_a_helper_is_sought_in_the_named_environment(tmp_path):
    env = Environment(tmp_path / "env", "pip", None)
    write(env.site, {"verl/__init__.py": "", "verl/a.py": SITE, "more.pth": str(tmp_path / "more")})
    write(tmp_path, {"more/vendor.py": "other = 1\n"})
    assert "more/vendor.py: the patched code needs" in env.avgfix("apply", "--helper=vendor", expect=2).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--installed=verl"], "verl is not installed"),  # although the working folder has one
        (["--installed=verl", "--python=nowhere"], "nowhere: cannot run"),
        (["--installed=verl", "--python=false"], "does not work as Python"),
        (["--installed=verl", "verl"], "either PATH or --installed"),
        (["verl", "--python=python"], "goes with --installed"),
        ([], "either PATH or --installed"),
    ],
)
def test_errors(arguments, message, verl):
    assert message in avgfix("check", *arguments, expect=2).stderr


def with_a_script(name, start=""):
    script = {f"verl-1.0.data/scripts/{name}": f"#!python\n{start}{SITE}"}
    return make_wheel("verl-1.0-py3-none-any.whl", {"verl/__init__.py": "", **script})


def row_of_a_script(env, name, distribution="verl"):
    """Return what RECORD has, and what it should have."""
    path = f"../../../bin/{name}"
    rows = csv.reader(next(env.site.glob(f"{distribution}-*/RECORD")).read_text().splitlines())
    data = (env.site / path).read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return [row for row in rows if row[0] == path], [[path, f"sha256={digest}", str(len(data))]]


@pytest.mark.parametrize("installer", ["pip", "copy"])
@pytest.mark.parametrize("start", ["", "import verl\n"], ids=["by itself", "with the package's copy"])
def test_a_script_in_bin(installer, start, tmp_path):
    env = Environment(tmp_path / "env", installer, tmp_path / "cache")
    empty = snapshot(tmp_path / "env/bin")
    env.manage("install", with_a_script("train", start))
    pristine = snapshot(env.site), snapshot(tmp_path / "env/bin")
    env.avgfix("apply")
    assert "all_reduce_avg" in (tmp_path / "env/bin/train").read_text() and eq(*row_of_a_script(env, "train"))
    env.avgfix("revert")
    assert (snapshot(env.site), snapshot(tmp_path / "env/bin")) == pristine
    env.avgfix("apply")
    env.manage("uninstall", "verl")
    assert snapshot(tmp_path / "env/bin") == empty and not snapshot(env.site)


def test_the_undo_record_in_bin_outlasts_one_of_two_distributions(tmp_path):
    env = Environment(tmp_path / "env", "pip", None)
    env.manage("install", with_a_script("train"))
    env.add("tuner", {"tuner.py": "", "../../../bin/tune": f"#!/usr/bin/python\n{SITE}"})
    for name in ("verl", "tuner"):
        env.avgfix("apply", name=name)
    assert eq(*row_of_a_script(env, "tune", "tuner"))
    env.manage("uninstall", "verl")
    env.avgfix("revert", name="tuner")
    assert (tmp_path / "env/bin/tune").read_text().endswith(SITE)


def test_a_script_that_was_patched_while_its_row_was_left_alone(tmp_path):
    env = Environment(tmp_path / "env", "pip", None)
    env.manage("install", with_a_script("train"))
    old = [sys.executable, "-m", "avgfix", "apply", "--installed=verl", "--python", env.python]
    run(old, cwd=old_release("6232917", tmp_path / "old"))
    assert not eq(*row_of_a_script(env, "train"))
    for command in ("revert", "apply"):
        env.avgfix(command)
        assert eq(*row_of_a_script(env, "train"))
