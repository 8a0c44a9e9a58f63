"""The fixes of `rebase` are those that `apply .` would make in the user's folder."""

import json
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


def test_settings_that_are_not_committed(fork):
    write(fork.folder, excluding("./third"))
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
    assert "train.ipynb: this may hold a site" in fork.is_refused()


def test_a_notebook_of_last_week_does_not_stop_it(fork):
    fork.upstream_gets({"train.ipynb": json.dumps({"cells": [{"cell_type": "code", "source": SITE}]})})
    fork.rebase("--exclude=train.ipynb")
    fork.upstream_gets({"train.ipynb": "{}"})
    fork.rebase()
    assert fork.is_rebased()


def test_a_header_is_given_once(fork):
    fork.upstream_gets({"lib/red.py": f"# Copyright Upstream\n{SITE}"})
    assert "pass --header" in fork.rebase().stderr
    fork.rebase("--header=Copyright Example")
    fork.upstream_gets(THIRD_PARTY)
    assert fork.rebase().stderr == ""
    for package in ("lib", "third"):
        assert (fork.folder / package / "_avgfix.py").read_bytes() == b"# Copyright Example\n" + plugin_source()


def test_the_message_and_the_author_are_handed_down(fork, monkeypatch):
    fork.rebase()
    fork.git("commit", "--amend", "--signoff", "--reset-author", f"--message={SUBJECT}\n\n#12 asked for it")
    fork.git("config", "commit.cleanup", "strip")
    written = fork.git("log", "-1", "--format=%an %ae %B")
    fork.upstream_gets({"lib/new.py": SITE})
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "bot")
    fork.rebase()
    assert fork.git("log", "-1", "--format=%cn: %an %ae %B") == f"bot: {written}"


def test_a_copy_that_git_ignores_is_committed(fork):
    fork.upstream_gets({".gitignore": "_avg*\n"})
    fork.rebase()
    assert "lib/_avgfix.py" in fork.git("ls-files")


def test_a_site_in_a_submodule_fails_and_is_not_rewritten(fork):
    submodule = fork.add_a_submodule("recipe", {"dapo/train.py": SITE})
    assert "several git repositories" in avgfix("patch", ".", "--mbox", expect=2, cwd=fork.folder).stderr
    before = snapshot(submodule)
    for outcome in ("fixed 1 site", "up to date"):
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
    fork.commit({"lib/linked.py": fork.read("lib/linked.py") + "RATE = 3\n"}, "--amend", "--no-edit")
    assert "move your own changes to lib/linked.py out of commit" in fork.is_refused()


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
