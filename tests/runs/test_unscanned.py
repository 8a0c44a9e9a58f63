"""Notebooks and bytecode, which can run and are not scanned."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.packages import Venv
from tests.support.processes import run
from tests.support.trees import SITE, avgfix, write

CODE = {"cell_type": "code", "source": ["!bash run.sh"], "outputs": []}
CANNOT_RUN = {
    "a traceback": {**CODE, "outputs": [{"output_type": "stream", "text": SITE.splitlines(keepends=True)}]},
    "a picture": {**CODE, "outputs": [{"data": {"image/png": "iVBORReduceOpw0KGAVGgo"}}]},
    "prose": {"cell_type": "markdown", "source": SITE},
    "a raw cell": {"cell_type": "raw", "source": SITE},
}


def notebook(*cells):
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1).encode()


@pytest.mark.parametrize("cell", CANNOT_RUN.values(), ids=CANNOT_RUN)
@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_what_cannot_run_in_a_notebook_does_not_stop_apply(cell, start, verl):
    write(".", {"debug.ipynb": start + notebook(cell).replace(b"\n", b"\r\n")})
    avgfix("apply", ".")


@pytest.mark.parametrize(
    "data",
    [
        notebook({**CODE, "source": SITE}),
        notebook({**CODE, "source": SITE.splitlines(keepends=True)}),
        notebook({**CODE, "source": "Op = dist.ReduceOp"}, {**CODE, "source": "reduce(x, Op.AVG)"}),
        notebook(CANNOT_RUN["a traceback"])[:-1],
        json.dumps({"worksheets": [{"cells": [{"cell_type": "code", "input": SITE}]}], "nbformat": 3}).encode(),
        json.dumps({"cells": [SITE]}).encode(),
        b"[" * 100_000 + SITE.encode(),
    ],
    ids=["a string", "lines", "two cells", "cut short", "format 3", "no cell", "too deep"],
)
def test_a_notebook_whose_code_may_hold_a_site_is_an_error(data, verl):
    write(".", {"train.ipynb": data})
    assert "train.ipynb: this may hold a site" in avgfix("apply", ".", expect=2).stderr


def test_a_notebook_behind_a_link_or_in_a_zip_is_read_in_the_same_way(tmp_path, monkeypatch):
    venv = Venv(tmp_path / "env")
    venv.add("torch", {"torch/__init__.py": ""})
    os.symlink("../far", write(tmp_path / "lib", {"m.py": ""}) / "notes")
    for cell, code in ((CANNOT_RUN["a traceback"], 0), ({**CODE, "source": SITE}, 2)):
        monkeypatch.setenv(
            "PYTHONPATH", shutil.make_archive("packed", "zip", write("far", {"a.ipynb": notebook(cell)}))
        )
        avgfix("check", "lib", expect=code)
        avgfix("check", "--environment", "--python", venv.python, expect=code)


@pytest.fixture
def compile_under_a_prefix(monkeypatch):
    """Lets Python itself choose the place."""
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", "cache")

    def compile_file(path):
        run([sys.executable, "-B", "-m", "compileall", "--invalidation-mode=unchecked-hash", os.path.abspath(path)])
        [bytecode] = Path("cache").rglob("*.pyc")
        return bytecode

    return compile_file


@pytest.mark.parametrize("folder", [".", "link"])
def test_stale_bytecode_under_a_prefix_is_an_error(folder, compile_under_a_prefix, verl):
    os.symlink(".", "link")
    compile_under_a_prefix(f"{folder}/verl/a.py")
    avgfix("check", f"{folder}/verl", expect=1)
    write(verl, {"a.py": "", "sub/b.py": ""})
    assert ".pyc: this bytecode may hold a site" in avgfix("check", f"{folder}/verl", expect=2).stderr


def test_bytecode_under_a_prefix_goes_with_its_source(compile_under_a_prefix, verl):
    for command in ("apply", "revert"):
        bytecode = compile_under_a_prefix("verl/a.py")
        avgfix(command, verl)
        assert not bytecode.exists()
