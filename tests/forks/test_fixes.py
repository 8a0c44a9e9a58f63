"""The fixes of `rebase` are those that `apply .` would make in a fresh clone of HEAD."""

import json
import py_compile
import shutil

import pytest

from avgfix.tree.stamp import plugin_source
from tests.forks.fork import SUBJECT
from tests.support.processes import AS_A_USER, git
from tests.support.trees import SITE, avgfix, found, snapshot, sources, write

THIRD_PARTY = {"third/__init__.py": "", "third/red.py": SITE}
RECIPE = {"dance/workers.py": SITE.replace("dist\n", "dist\n\nfrom verl import red\n", 1)}


def assert_that_third_is_left_out(fork, *flags):
    fork.commit(THIRD_PARTY)
    for week in range(2):
        fork.upstream_gets({f"week{week}.txt": ""})
        avgfix("rebase", "upstream/main", *flags, cwd=fork.folder / "lib")
        assert found(fork.folder, ".", "--exclude=nothing") == [("third/red.py", 5, "AVG001")]


def excluding(pattern):
    return {"pyproject.toml": f'[tool.avgfix]\nexclude = ["{pattern}"]\n'}


@pytest.mark.parametrize("pattern", ["{root}/third", "../third", "../../fork/third"])
def test_the_path_of_an_exclude(pattern, fork):
    assert_that_third_is_left_out(fork, "--exclude", pattern.format(root=fork.folder))


def test_an_absolute_path_in_the_settings(fork):
    fork.commit(excluding(fork.folder / "third"))
    assert_that_third_is_left_out(fork)


def test_settings_above_the_repository(fork):
    write(fork.folder.parent, excluding("./fork/third"))
    assert_that_third_is_left_out(fork)


def test_the_settings_are_those_that_upstream_brings(fork):
    fork.rebase()
    fork.upstream_gets({**THIRD_PARTY, **excluding("./third")})
    fork.rebase()
    assert fork.read("third/red.py") == SITE


def test_code_that_was_not_scanned_stops_it(fork):
    fork.upstream_gets({"train.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": SITE}]})})
    assert "train.ipynb: this may hold a site" in fork.rebase(expect=2).stderr


def test_a_notebook_of_last_week_does_not_stop_it(fork):
    fork.upstream_gets({"train.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": SITE}]})})
    fork.rebase("--exclude=train.ipynb")
    fork.upstream_gets({"train.ipynb": "{}"})
    fork.rebase()
    assert fork.is_rebased()


def test_a_header_stays_on_its_copy(fork):
    fork.upstream_gets({"lib/red.py": f"# Copyright Upstream\n{SITE}"})
    assert "pass --header" in fork.rebase().stderr
    fork.rebase("--header=Copyright Example")
    fork.upstream_gets({"lib/new.py": SITE})
    assert fork.a_week().stderr == ""
    assert (fork.folder / "lib/_avgfix.py").read_bytes() == b"# Copyright Example\n" + plugin_source()


def test_untracked_files_are_neither_scanned_nor_written(fork):
    timing = "import torch.distributed as dist\n\n\ndef combine(x, op):\n    dist.all_reduce(x, op)\n"
    fork.commit({"lib/timing.py": timing, ".gitignore": "build\n"})
    mine = {
        "lib/trial.py": f"{SITE}from lib.timing import combine\ncombine(1, dist.ReduceOp.AVG)\n",
        "lib/broken.py": f"{SITE}(",
        "notes.ipynb": SITE,
        "build/lib/_avgfix.py": "",
        "build/lib/red.py": SITE,
    }
    write(fork.folder, mine)
    fork.rebase()
    assert all(fork.read(name) == text for name, text in mine.items())
    assert fork.git("show", "--format=", "--name-only").split() == ["lib/_avgfix.py", "lib/red.py"]


def test_bytecode_that_git_has_made_stale_is_not_heads(fork):
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(fork.folder / "lib/red.py", invalidation_mode=unchecked)
    fork.rebase()


def test_no_copy_is_written_into_an_untracked_verl(fork):
    fork.commit(RECIPE)
    verl = write(fork.folder / "verl", {"__init__.py": "", "red.py": ""})
    fork.git("mv", "dance", "recipe")
    fork.git("commit", "--message=Move")
    assert "verl/_avgfix.py is outside this repository" in fork.rebase(expect=1).stderr
    assert not (verl / "_avgfix.py").exists()


def test_strict(fork):
    fork.commit({"lib/noted.py": "A = 1  # avgfix: ignore[AVG001]\n"})
    fork.rebase("--strict", expect=1)
    fork.rebase()


def test_a_copy_that_git_ignores_is_committed(fork):
    fork.upstream_gets({".gitignore": "_avg*\n"})
    fork.rebase()
    assert "lib/_avgfix.py" in fork.git("ls-files")


def test_a_site_in_a_submodule_fails_and_is_not_rewritten(fork):
    submodule = fork.add_a_submodule("recipe", {"dapo/train.py": SITE})
    assert "several git repositories" in avgfix("patch", ".", "--mbox", expect=2, cwd=fork.folder).stderr
    before = snapshot(submodule)
    for outcome in ("Fixed 1 site", "up to date"):
        result = fork.rebase(expect=1)
        assert "recipe/dapo/train.py:5:5" in result.stdout and outcome in result.stdout
        [note] = result.stderr.splitlines()
        assert "Run `avgfix rebase UPSTREAM` in it" in note and note.endswith("--exclude ./recipe")
    assert snapshot(submodule) == before and found(fork.folder) == [("recipe/dapo/train.py", 5, "AVG001")]
    fork.rebase("--exclude=./recipe")
    fork.git("submodule", "deinit", "recipe")
    fork.rebase()


def test_a_folder_of_a_submodule_that_cannot_be_listed(fork):
    (fork.add_a_submodule("recipe", {"dapo/train.py": SITE}) / "dapo").chmod(0)
    assert "recipe/dapo: cannot list" in fork.run_the_guide(expect=2, before=AS_A_USER).stderr


@pytest.fixture
def recipe(fork):
    """verl's submodule, on a branch."""
    fork.upstream_gets({"verl/__init__.py": "", "verl/red.py": SITE})
    fork.git("merge", "upstream/main")
    submodule = fork.add_a_submodule("recipe", RECIPE)
    git(submodule, "switch", "--create", "acme")
    return submodule


def test_a_recipe_uses_the_copy_of_the_verl_around_it(recipe, fork, tmp_path):
    fork.rebase(expect=1)
    expected = shutil.copytree(fork.folder, tmp_path / "expected")
    avgfix("apply", ".", cwd=expected / "recipe")
    for _ in range(2):
        assert avgfix("rebase", "origin/HEAD", cwd=recipe).stderr == ""
    assert sources(fork.folder) == sources(expected) and "from verl._avgfix import" in fork.read(
        "recipe/dance/workers.py"
    )
    fork.rebase()


def test_nothing_is_written_outside_the_repository(recipe, fork):
    before = snapshot(fork.folder / "verl")
    result = avgfix("rebase", "origin/HEAD", expect=1, cwd=recipe)
    assert "FIX001" in result.stdout and "../verl/_avgfix.py is outside this repository" in result.stderr
    assert snapshot(fork.folder / "verl") == before
    fork.rebase()
    assert found(fork.folder) == []


@pytest.mark.parametrize("mode", [0o644, 0o755], ids=oct)
def test_a_link_to_a_file_outside_is_replaced_and_not_written_through(mode, fork, tmp_path):
    outside = write(tmp_path / "elsewhere", {"red.py": SITE}) / "red.py"
    outside.chmod(mode)
    (fork.upstream / "lib/linked.py").symlink_to(outside)
    for week in range(2):
        fork.upstream_gets({f"week{week}.txt": ""})
        fork.rebase()
        assert "all_reduce_avg(x)" in fork.read("lib/linked.py") and outside.read_text() == SITE


def test_an_avg_that_comes_from_a_submodule_is_fixed_in_the_fork(fork):
    timing = "import torch.distributed as dist\n\n\ndef combine(x, op):\n    dist.all_reduce(x, op)\n"
    caller = "import torch.distributed as dist\nfrom lib.timing import combine\ncombine(1, dist.ReduceOp.AVG)\n"
    fork.commit({"lib/timing.py": timing})
    fork.add_a_submodule("recipe", {"train.py": caller})
    for week in range(2):
        fork.upstream_gets({f"week{week}.txt": ""})
        fork.rebase()
        assert "safe_all_reduce(x, op)" in fork.read("lib/timing.py") and found(fork.folder) == []


def test_a_script_with_no_suffix_is_fixed_each_week(fork):
    (write(fork.upstream, {"train": f"#!/usr/bin/python\nimport lib\n{SITE}"}) / "train").chmod(0o755)
    for week in range(2):
        fork.upstream_gets({f"week{week}.txt": ""})
        fork.rebase()
        assert "all_reduce_avg(x)" in fork.read("train") and fork.subjects() == [SUBJECT]
