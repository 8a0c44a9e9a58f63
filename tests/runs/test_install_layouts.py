"""Real installs by pip and uv. The oracle is the interpreter, which imports the module with the site."""

import json
import os
import sys

import pytest

from tests.support.packages import Venv
from tests.support.processes import environment, run
from tests.support.programs import STAND_IN
from tests.support.trees import SITE, avgfix, report, write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("layouts")]

SETUPTOOLS = '[build-system]\nrequires = []\nbuild-backend = "setuptools.build_meta"\n[tool.setuptools]\n'
HATCHLING = '[build-system]\nrequires = []\nbuild-backend = "hatchling.build"\n[tool.hatch.build.targets.wheel]\n'
# By import name: the package's folder in its checkout, and how it is built.
LAYOUTS = {
    "s_flat": ("s_flat", SETUPTOOLS + 'packages = ["s_flat"]'),
    "s_src": ("src/s_src", SETUPTOOLS),
    "mega.s_core": ("mega/s_core", SETUPTOOLS + 'packages.find.include = ["mega.s_core", "mega.s_core.*"]'),
    "deep.er.s_src": ("src/deep/er/s_src", SETUPTOOLS),
    "s_renamed": ("lib/impl", SETUPTOOLS + 'packages = ["s_renamed"]\npackage-dir.s_renamed = "lib/impl"'),
    "h_flat": ("h_flat", HATCHLING + 'packages = ["h_flat"]'),
    "h_src": ("src/h_src", HATCHLING + 'packages = ["src/h_src"]'),
    "space.h_core": ("space/h_core", HATCHLING + 'packages = ["space"]'),
    "space.h_src": ("src/space/h_src", HATCHLING + 'packages = ["src/space"]'),
    "h_exact": ("python/h_exact", HATCHLING + 'packages = ["python/h_exact"]\ndev-mode-exact = true'),
}
SHOW = """
import importlib, json, sys
print(json.dumps([importlib.import_module(f"{name}.red").__file__ for name in sys.argv[1:]]))
"""


def distribution(name):
    return f"dist-of-{name.replace('.', '-').replace('_', '-')}"


@pytest.fixture(scope="module")
def builders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builders")
    run([sys.executable, "-m", "pip", "install", "--target", folder, "setuptools", "hatchling", "editables"])
    return folder


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("flags", [[], ["--editable"]], ids=["plain", "editable"])
def test_layouts(installer, flags, builders, tmp_path):
    venv, projects = Venv(tmp_path / "env"), []
    (venv.site / "editables").symlink_to(builders / "editables")
    for name, (folder, build) in LAYOUTS.items():
        files = {f"{folder}/__init__.py": "", f"{folder}/red.py": SITE}
        files["pyproject.toml"] = f'[project]\nname = "{distribution(name)}"\nversion = "1.0"\n{build}\n'
        projects += [*flags, write(tmp_path / "projects" / distribution(name), files)]
    pip = (
        ["pip", "--python", venv.python, "install"]
        if installer == "pip"
        else ["uv", "-n", "pip", "install", "-p", venv.python]
    )
    run([sys.executable, "-m", *pip, "--no-deps", "--no-build-isolation", *projects], env=environment(paths=[builders]))

    def imported(*paths):
        variables = {**environment(), "PYTHONPATH": os.pathsep.join(map(str, [*paths, STAND_IN]))}
        files = json.loads(run([venv.python, "-c", SHOW, *LAYOUTS], env=variables).stdout)
        return dict(zip(LAYOUTS, map(os.path.realpath, files), strict=True))

    def reported(*arguments):
        findings = report(tmp_path, *arguments, "--python", venv.python)["findings"]
        return sorted(os.path.realpath(item["path"]) for item in findings)

    files = imported()
    assert reported("--environment") == sorted(files.values())
    for name, file in files.items():
        assert reported("--installed", name) == reported("--installed", distribution(name)) == [file]
    avgfix("apply", *(f"--installed={name}" for name in LAYOUTS), "--python", venv.python, "--to=copy")
    assert all(file.startswith(f"{tmp_path}/copy/") for file in imported(tmp_path / "copy").values())
