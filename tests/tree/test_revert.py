"""`revert` and the undo record."""

import json
import py_compile
import shutil

import pytest

from avgfix.tree.stamp import helper_names, plugin_source
from tests.support import ROOT
from tests.support.processes import commit_all, git
from tests.support.trees import SITE, avgfix, found, snapshot, write


def test_every_byte_comes_back_after_several_applies(verl):
    sharding = "from torch.distributed.fsdp import fully_shard\nfully_shard(mean)\n"
    root = write(verl.parent, {"verl/both.py": SITE + sharding, "recipe/r.py": SITE, "loose/s.py": SITE})
    before = snapshot(root)
    for arguments in (["verl/a.py"], ["verl", "--select=FSDP"], ["."]):
        avgfix("apply", *arguments)
    avgfix("revert", ".")
    assert snapshot(root) == before and not list(root.rglob(".avgfix"))
    assert avgfix("revert", ".").stdout == "Nothing to revert.\n"


def test_git_ignores_the_record(verl):
    commit_all(verl.parent)
    avgfix("apply", verl)
    status = git(verl.parent, "status", "--porcelain", "--untracked-files=all").stdout
    assert status.split() == ["M", "verl/a.py", "M", "verl/sub/b.py", "??", "verl/_avgfix.py"]


def test_the_copy_stays_until_its_last_user_is_reverted(verl):
    before = snapshot(verl)
    avgfix("apply", verl)
    avgfix("revert", verl / "sub/b.py")
    assert found(verl) == [("sub/b.py", 5, "AVG001")]
    avgfix("revert", verl / "a.py")
    assert snapshot(verl) == before


@pytest.mark.parametrize("name", ["sub/b.py", "_avgfix.py"])
def test_a_changed_file_is_named_and_nothing_is_touched(name, verl):
    avgfix("apply", verl)
    with open(verl / name, "a") as file:
        file.write("# mine\n")
    edited = snapshot(verl)
    assert f"verl/{name}: it has changed" in avgfix("revert", verl, expect=2).stderr
    assert snapshot(verl) == edited


def test_an_edit_between_two_applies_is_kept(verl):
    avgfix("apply", verl)
    with open(verl / "a.py", "a") as file:
        file.write("    dist.reduce(x, 0, dist.ReduceOp.AVG)\n")
    edited = (verl / "a.py").read_bytes()
    avgfix("apply", verl)
    assert "verl/a.py was edited between two applies" in avgfix("revert", verl).stderr
    assert (verl / "a.py").read_bytes() == edited and (verl / "sub/b.py").read_text() == SITE
    assert [code for *_, code in found(verl)] == ["AVG003", "AVG001"]


@pytest.mark.parametrize("twin", ["verl/sub/twin.py", "examples/twin.py"])
def test_the_copy_stays_for_a_file_that_is_not_on_record(twin, verl):
    before = snapshot(verl.parent)
    avgfix("apply", verl)
    write(verl.parent, {twin: (verl / "a.py").read_bytes()})
    assert f"{twin} imports the plugin's copy" in avgfix("revert", "verl").stderr
    assert (verl / "_avgfix.py").exists() and (verl / "a.py").read_text() == SITE
    (verl.parent / twin).unlink()
    avgfix("revert", verl)
    assert snapshot(verl.parent) == before


@pytest.mark.parametrize(
    "line",
    [
        "from ._avgfix import all_reduce_avg",
        "from . import _avgfix",
        "from verl import (\n    _avgfix,\n)",
        "from verl._avgfix import *",
        "import another_name._avgfix",
        "import_module('verl._avgfix')",
        "from ._avgfix import (",
    ],
)
def test_the_copy_stays_for_a_file_of_the_users_that_imports_it(line, verl):
    avgfix("apply", verl)
    write(verl, {"mine.py": f"{line}\n"})
    avgfix("revert", verl)
    assert (verl / "_avgfix.py").exists() and (verl / "a.py").read_text() == SITE


def test_one_damaged_character_is_noticed(verl):
    avgfix("apply", verl)
    record = verl / ".avgfix/undo.json"
    record.write_text(record.read_text().replace('"aW1w', '"aW2w', 1))
    damaged = snapshot(verl)
    assert "undo record is damaged" in avgfix("revert", verl, expect=2).stderr and snapshot(verl) == damaged


def test_a_new_upstream_replaces_the_record(verl):
    avgfix("apply", verl)
    write(verl, {"a.py": "# new\n" + SITE, "sub/b.py": "no_site = 1\n"})
    avgfix("apply", verl)
    avgfix("revert", verl)
    assert snapshot(verl) == {
        "__init__.py": b"",
        "sub/__init__.py": b"",
        "a.py": f"# new\n{SITE}".encode(),
        "sub/b.py": b"no_site = 1\n",
    }


def test_a_link_whose_target_has_changed_comes_back_as_a_file(verl, tmp_path):
    (verl / "linked.py").symlink_to(write(tmp_path, {"cache/m.py": SITE}) / "cache/m.py")
    avgfix("apply", verl)
    write(tmp_path, {"cache/m.py": "OTHER = 1\n"})
    avgfix("revert", verl)
    assert (verl / "linked.py").read_text() == SITE


def test_the_patched_bytecode_goes_too(verl):
    avgfix("apply", verl)
    for name in ("a.py", "_avgfix.py"):
        py_compile.compile(verl / name, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    avgfix("revert", verl)
    assert not list(verl.rglob("*.pyc"))


def test_a_moved_tree_reverts(verl, tmp_path):
    before = snapshot(verl)
    avgfix("apply", verl)
    moved = shutil.move(verl, tmp_path / "elsewhere")
    avgfix("revert", moved)
    assert snapshot(moved) == before


@pytest.mark.parametrize(
    ("record", "message"), [("{", "damaged"), ("[]", "damaged"), ('{"version": 2}', "a newer avgfix")]
)
@pytest.mark.parametrize("command", ["apply", "revert"])
def test_a_record_that_cannot_be_read_is_an_error(record, message, command, verl):
    before = snapshot(write(verl, {".avgfix/undo.json": record}))
    error = avgfix(command, verl, expect=2).stderr
    assert "verl/.avgfix/undo.json" in error and message in error and snapshot(verl) == before


def test_a_record_cannot_reach_outside_the_target(verl, tmp_path):
    avgfix("apply", verl)
    outside = shutil.copy(verl / "a.py", tmp_path / "outside.py")
    path = verl / ".avgfix/undo.json"
    record = json.loads(path.read_text())
    record["files"]["../outside.py"] = {**record["files"]["a.py"], "checksum": None}
    path.write_text(json.dumps(record))
    avgfix("revert", verl)
    assert "all_reduce_avg" in outside.read_text()


@pytest.mark.parametrize("refresh", [False, True])
def test_a_tree_stored_by_format_1_opens(refresh, tmp_path):
    """The fixture is frozen: it stands for what users have on disk."""
    write(tmp_path, json.loads((ROOT / "tests/data/stored-by-format-1.json").read_text()))
    assert found(tmp_path) == [("verl/_avgfix.py", 2, "FIX001")]
    if refresh:
        avgfix("apply", ".")
        assert (tmp_path / "verl/_avgfix.py").read_bytes() == b"# Copyright Example\n" + plugin_source()
        assert found(tmp_path) == []
    avgfix("revert", ".")
    assert (tmp_path / "verl/a.py").read_text() == SITE
    assert snapshot(tmp_path).keys() == {"pyproject.toml", "verl/__init__.py", "verl/a.py"}


@pytest.mark.parametrize("helper", sorted(helper_names()))
def test_an_edited_file_stays_on_record_whichever_helper_it_imports(helper, verl):
    avgfix("apply", verl)
    write(verl, {"a.py": f"from verl._avgfix import {helper}\n", "new.py": SITE})
    avgfix("apply", verl)
    assert "a.py" in json.loads((verl / ".avgfix/undo.json").read_text())["files"]


@pytest.mark.parametrize("name", ["app", "test"], ids=["sorts before", "sorts after"])
@pytest.mark.parametrize("steps", [["."], ["{}/red.py", "."], ["lib", "{}"], ["{}", "lib"]])
def test_a_package_some_of_whose_files_import_anothers_copy(name, steps, tmp_path):
    script = f"import lib.red\n{SITE}\n\nif __name__ == '__main__':\n    mean(1)\n"
    write(tmp_path / name, {"__init__.py": "", "red.py": SITE, "main.py": f"import {name}.red\n", "script.py": script})
    before = snapshot(write(tmp_path, {"pyproject.toml": "", "lib/__init__.py": "", "lib/red.py": SITE}))
    avgfix("apply", ".")
    assert (
        "from lib._avgfix" in (tmp_path / name / "script.py").read_text() and (tmp_path / name / "_avgfix.py").exists()
    )
    for step in steps:
        assert avgfix("revert", step.format(name)).stderr == ""
        assert "FIX001" not in avgfix("check", ".", expect=1).stdout
    assert snapshot(tmp_path) == before


OWN_HELPER = {"verl/comm.py": "def all_reduce_avg(tensor): ...\n"}


@pytest.mark.parametrize("helper", [None, "avgfix.plugin", "acme.comm", "verl.comm"])
def test_fixes_that_came_by_git_are_named(helper, verl, tmp_path):
    settings = {"pyproject.toml": '[tool.avgfix]\nhelper = "verl.comm"\n'} if helper == "verl.comm" else {}
    write(tmp_path, {**OWN_HELPER, **settings, "other/__init__.py": SITE})
    avgfix("apply", verl, *[f"--helper={helper}"] * bool(helper))
    commit_all(tmp_path)
    git(tmp_path, "clone", ".", "clone")
    before = snapshot("clone")
    error = avgfix("revert", "verl", expect=2, cwd="clone").stderr
    assert "undo the fixes in verl/a.py, verl/sub/b.py with git" in error and snapshot("clone") == before
    assert avgfix("revert", "other", cwd="clone").output == "Nothing to revert.\n"


def test_a_patched_file_that_does_not_parse_is_named_too(verl):
    write(verl, {"a.py": "from ._avgfix import all_reduce_avg\n("})
    assert "verl/a.py" in avgfix("revert", "verl", expect=2).stderr


def test_a_helper_that_a_person_may_have_written_gets_a_note(verl):
    write(verl.parent, {**OWN_HELPER, "verl/train.py": "from verl.comm import all_reduce_avg\n"})
    assert "verl/train.py" in avgfix("revert", "verl").stderr
