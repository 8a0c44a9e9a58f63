"""Runs each guide's commands, taken from its page, with real git, pip and uv. A small wheel stands for verl's."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.guides import GUIDES, blocks
from tests.support.packages import Venv, commit_working_tree, make_wheel
from tests.support.processes import GIT_IDENTITY, commit_all, environment, git, run
from tests.support.trees import SITE, found, write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("guides")]

MAIN = "import verl.a\nprint('patched' if hasattr(verl.a, 'all_reduce_avg') else 'STOCK')\n"
VERL = {"verl/__init__.py": "", "verl/a.py": SITE, "verl/trainer/main_ppo.py": MAIN}
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return commit_working_tree(tmp_path_factory.mktemp("avgfix"))


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """A folder of wheels that stands for PyPI."""
    folder = tmp_path_factory.mktemp("index")
    needed = ["click", "libcst", "tomli", "hatchling", "hatch-vcs", "setuptools-scm", "setuptools", "wheel"]
    run([sys.executable, "-m", "pip", "download", "--dest", folder, *needed])
    make_wheel(folder / "verl-0.9.1-py3-none-any.whl", VERL, "0.9.1")
    return folder


@pytest.fixture
def guide(repository, index, tmp_path):
    """A machine whose `python` and `pip` are those of a new environment, which has a stand-in for torch."""

    class Guide:
        venv = Venv(tmp_path / "image")

        def blocks(self, title, language):
            words = {
                "AVGFIX_URL": f"file://localhost{repository}",
                "COMMIT": git(repository, "rev-parse", "HEAD").stdout.strip(),
            }
            words |= {"/tmp/avgfix": f"{tmp_path}/own", "/shared/patched": f"{tmp_path}/patched"}
            return [re.sub("|".join(words), lambda word: words[word[0]], block) for block in blocks(title, language)]

        def run(self, script, expect=0, flags="-ec", **options):
            path = os.pathsep.join([str(self.venv.python.parent), str(BIN), os.environ["PATH"]])
            variables = environment(PATH=path, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(index), **GIT_IDENTITY)
            variables |= {"UV_CACHE_DIR": f"{tmp_path}/uv", "PRE_COMMIT_HOME": f"{tmp_path}/pre-commit"}
            for name in ("PYTHONPATH", "VIRTUAL_ENV"):
                variables.pop(name, None)
            return run(["sh", flags, script], expect=expect, env=variables, **options)

    shutil.copytree(ROOT / "tests/stand_in/torch", Guide.venv.site / "torch")
    pip = f'#!/bin/sh\nexec {sys.executable} -m pip --python {Guide.venv.python} "$@"\n'
    (write(Guide.venv.python.parent, {"pip": pip}) / "pip").chmod(0o755)
    return Guide()


def test_every_guide_is_run_or_says_that_it_is_not():
    tests = Path(__file__).read_text() + (ROOT / "tests/end_to_end/test_guides_on_verl.py").read_text()
    tests += (ROOT / "tests/support/guides.py").read_text()
    assert len(GUIDES) > 5 and all(f'"{title}"' in tests or "not been run" in text for title, text in GUIDES.items())


def test_upgrading_refreshes_a_patched_install(guide):
    write(guide.venv.site, json.loads((ROOT / "tests/data/stored-by-format-1.json").read_text()))
    guide.run(guide.blocks("Upgrading", "sh")[0])
    assert (guide.venv.site / "verl/_avgfix.py").read_bytes().endswith((ROOT / "avgfix/plugin.py").read_bytes())


def test_the_readmes_first_commands_run_in_a_clone(guide, repository):
    first = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())[1]
    guide.run(f"pip install verl\n{first}", cwd=repository)
    assert guide.run("python -m verl.trainer.main_ppo").stdout == "patched\n"


def test_a_dockerfile(guide, tmp_path):
    guide.run(guide.blocks("A Dockerfile", "dockerfile")[0].replace("RUN ", ""))
    assert guide.run("python -m verl.trainer.main_ppo").stdout == "patched\n" and not (tmp_path / "own").exists()


def test_a_read_only_image_from_inside_a_checkout(guide, tmp_path):
    [script], checkout = guide.blocks("A read-only image", "sh"), write(tmp_path / "checkout", VERL)
    guide.run("pip install verl")
    on_path = f"--python {guide.venv.python}"  # the tests' own avgfix has a torch beside it, but no verl
    assert "imports it instead" in guide.run(f"avgfix check --installed verl {on_path}", 1, cwd=checkout).stderr
    for _ in range(2):
        assert guide.run(script, cwd=checkout if sys.version_info >= (3, 11) else None).stdout.endswith("\npatched\n")
    assert found(guide.venv.site, "verl")


def test_a_lock_file(guide, index, tmp_path):
    patching, with_pip, with_uv = guide.blocks("A lock file or a private index", "sh")
    guide.run(patching + with_pip)
    assert guide.run("python -m verl.trainer.main_ppo").stdout == "patched\n"
    project = '[project]\nname = "job"\nversion = "1"\ndependencies = ["verl==0.9.1"]\n'
    write(tmp_path, {"pyproject.toml": f'{project}[tool.uv]\nno-index = true\nfind-links = ["{index}"]\n'})
    guide.run("uv sync")
    assert found(tmp_path, "--installed=verl", "--python=.venv/bin/python")
    guide.run(f"{with_uv}rm -r .venv; uv sync --locked")
    assert found(tmp_path, "--installed=verl", "--python=.venv/bin/python") == []


def test_a_ci_gate(guide, tmp_path):
    workflow, hooks = guide.blocks("A CI gate", "yaml")
    install, gate = re.findall(r"- run: (.*)", workflow)
    commit_all(fork := write(tmp_path / "fork", {**VERL, "recipe/r.py": SITE, ".pre-commit-config.yaml": hooks}))
    guide.run(install)
    for command, finding in (
        (gate, "::error file=verl/a.py,line=5"),
        ("pre-commit run --all-files", "recipe/r.py:5:5"),
    ):
        assert finding in guide.run(command, 1, cwd=fork).stdout
    guide.run(f"avgfix apply . && avgfix check . --add-ignore && {gate} && pre-commit run --all-files", cwd=fork)


def test_engines(guide):
    guide.venv.add("veomni", {"veomni/__init__.py": SITE})
    guide.run(re.search(r"pip install .*", guide.blocks("A CI gate", "yaml")[0])[0])
    [script] = guide.blocks("Engines that shard in their own package", "sh")
    guide.run(re.search(r"avgfix apply --.*", guide.run(script, 1).stdout)[0])
    guide.run(script)
