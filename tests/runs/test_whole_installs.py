"""Distributions of several packages, scripts beside their libraries, and interpreters that do more than answer."""

import os
import re
import shlex
import shutil

import pytest

from avgfix import api
from tests.support.packages import Venv
from tests.support.processes import environment, run
from tests.support.programs import STAND_IN
from tests.support.trees import SITE, avgfix, report, snapshot, write

TUNER = {"tuner/__init__.py": "", "tuner/red.py": SITE}
SECOND_PACKAGES = {
    "recipes": {"recipes/__init__.py": "", "recipes/dpo.py": SITE},
    "loose": {"loose/dpo.py": SITE},
    "space.recipes": {"space/recipes/__init__.py": SITE},
    "single": {"single.py": SITE},
}
REFUSES_IMPORT = 'raise ModuleNotFoundError("recipes are run by path")\n'
STARTS = '\n\nif __name__ == "__main__":\n    print("started")\n'


@pytest.fixture
def venv(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    made = Venv(tmp_path / "env")
    shutil.copytree(STAND_IN / "torch", made.site / "torch")
    return made


def installed(venv, command, *arguments, expect=0):
    return avgfix(command, "--python", venv.python, *arguments, expect=expect)


@pytest.mark.parametrize("files", SECOND_PACKAGES.values(), ids=SECOND_PACKAGES)
def test_a_distributions_name_takes_in_its_second_package(files, venv):
    venv.add("tuner", {**TUNER, **files, "harmless/__init__.py": ""})
    before = snapshot(venv.site)
    assert len(api.installed("tuner", str(venv.python))) == 2
    assert "Found 2 errors" in installed(venv, "check", "--installed=tuner", expect=1).stdout
    installed(venv, "apply", "--installed=tuner")
    installed(venv, "check", "--environment", "--strict")
    installed(venv, "revert", "--installed=tuner")
    assert snapshot(venv.site) == before


@pytest.mark.parametrize(("name", "files"), SECOND_PACKAGES.items(), ids=SECOND_PACKAGES)
def test_an_import_name_leaves_the_second_package_alone_and_names_it(name, files, venv):
    venv.add("torch-tuner", {**TUNER, **files, "harmless/__init__.py": ""})
    for command in ("patch", "apply", "check"):
        said = installed(venv, command, "--installed=tuner").stderr
        assert f"`avgfix check --installed {name}`" in said and "harmless" not in said
    installed(venv, "check", f"--installed={name}", expect=1)


def test_a_copy_takes_in_a_second_package_and_names_a_lone_module(venv):
    venv.add("tuner", {**TUNER, **SECOND_PACKAGES["recipes"], **SECOND_PACKAGES["single"]})
    assert "single was left out" in installed(venv, "apply", "--installed=tuner", "--to=copy", expect=1).stderr
    assert sorted(os.listdir("copy")) == [".made-by-avgfix.json", "recipes", "tuner"]


@pytest.mark.parametrize(
    ("init", "script", "library"),
    [
        (REFUSES_IMPORT, f"import tuner\n{SITE}", "tuner"),
        (REFUSES_IMPORT, f"{SITE}    import tuner\n", "tuner"),
        ("", f"from tuner.red import mean as other\n{SITE}", "tuner"),
        ("", f"import space.tuner\n{SITE}", "space/tuner"),
    ],
    ids=["as in torchtune", "imported late", "in a package", "under a namespace"],
)
def test_a_script_beside_its_library_starts_without_avgfix(init, script, library, venv):
    venv.add("tuner", {f"{library}/__init__.py": "", f"{library}/red.py": SITE})
    venv.add("recipes", {"recipes/__init__.py": init, "recipes/deep/dpo.py": script + STARTS})
    before = snapshot(venv.site)
    installed(venv, "apply", "--installed=tuner", "--installed=recipes")
    start = [venv.python, venv.site / "recipes/deep/dpo.py"]
    for name in ("tuner", "recipes"):
        assert run(start, env={**environment(), "PYTHONPATH": ""}).stdout == "started\n"
        installed(venv, "revert", f"--installed={name}")
    assert snapshot(venv.site) == before


@pytest.mark.parametrize(
    "code",
    [
        "import atexit; atexit.register(print, '{} closed')",
        "import os; os.write(1, b'no newline, and not UTF-8: \\xff')",
        "import sys; sys.stdout = sys.stderr",
        "import atexit, os; atexit.register(os._exit, 3)",
    ],
)
def test_an_interpreter_that_prints_as_it_starts_or_exits(code, venv):
    venv.add("tuner", {**TUNER, "vendor.pth": code + "\n"})
    assert len(report(".", "--environment", "--python", venv.python)["findings"]) == 1


def test_the_note_on_a_hiding_folder_goes_by_what_the_interpreter_does(venv, monkeypatch):
    venv.add("tuner", TUNER)
    monkeypatch.setenv("PYTHONSAFEPATH", "1")
    deaf = write(".", {**TUNER, "deaf": f'#!/bin/sh\nunset PYTHONSAFEPATH\nexec {venv.python} "$@"\n'}) / "deaf"
    deaf.chmod(0o755)  # it ignores the variable, as Python 3.10 does
    assert "imports it instead" in avgfix("check", "--installed=tuner", "--python=./deaf", expect=1).stderr


def test_the_advice_for_a_copy_is_to_make_it_again(venv, monkeypatch):
    venv.add("tuner", TUNER)
    venv.add("verl", {"verl/__init__.py": "import tuner\n"})
    installed(venv, "apply", "--installed=tuner", "--to=copy", "--exclude=red.py")
    monkeypatch.setenv("PYTHONPATH", "copy")
    assert "Make the copy again" in installed(venv, "apply", "--installed=tuner", expect=2).stderr
    outputs = [installed(venv, "check", "--environment", expect=1), installed(venv, "apply", "--installed=verl")]
    [advised] = {command for output in outputs for command in re.findall(r"avgfix (apply --.*)", output.stdout)}
    avgfix(*shlex.split(advised))
    installed(venv, "check", "--environment", "--strict")
    assert (venv.site / "tuner/red.py").read_text() == SITE


def test_a_copy_of_a_checkout_is_not_made_again_from_the_install(venv, monkeypatch):
    venv.add("tuner", TUNER)
    avgfix("apply", write("checkout", TUNER) / "tuner", "--to=copy", "--exclude=red.py")
    monkeypatch.setenv("PYTHONPATH", "copy")
    assert "avgfix apply PATH/OF/tuner --to " in installed(venv, "check", "--environment", expect=1).stdout
