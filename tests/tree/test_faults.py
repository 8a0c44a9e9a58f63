"""Real faults in the middle of a write."""

import itertools
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from avgfix import api
from avgfix.codemods.planner import Planner
from avgfix.runs import run as run_module
from avgfix.tree.transaction import locked
from tests.support import ROOT
from tests.support.processes import AVGFIX, environment, run
from tests.support.trees import SITE, avgfix, snapshot, write

pytestmark = pytest.mark.slow


@pytest.fixture
def site(tmp_path):
    """A small installed package, with what it holds before and after `apply`."""
    files = {"verl/__init__.py": "", "verl/a.py": SITE, "verl-1.dist-info/RECORD": "verl/__init__.py,,\nverl/a.py,,\n"}
    root = write(tmp_path / "site-packages", files)
    before = snapshot(root)
    avgfix("apply", root)
    after = snapshot(root)
    avgfix("revert", root)
    return root, before, after


def interruptions(root, command, number):
    """Interrupt a command at each step in turn, and yield what it left."""
    start = snapshot(root)
    for step in itertools.count(1):
        shutil.rmtree(root)
        write(root, start)
        script = ROOT / "tests/support/interrupted.py"
        result = run([sys.executable, script, int(number), step, command, root], expect=None)
        assert "Traceback" not in result.stderr
        if result.returncode == 0:
            assert step > 10
            return
        assert result.returncode == (-number if number == signal.SIGKILL else 130)
        yield snapshot(root)


@pytest.mark.parametrize("command", ["apply", "revert"])
def test_after_a_kill_each_file_is_whole_and_either_command_finishes(command, site):
    root, before, after = site
    if command == "revert":
        avgfix("apply", root)
    for left in interruptions(root, command, signal.SIGKILL):
        assert all(left[name] in (before[name], after[name]) for name in before)
        assert "verl/_avgfix.py" in left or left["verl/a.py"] == before["verl/a.py"]
        for finish, expected in (("revert", before), ("apply", after)):
            shutil.rmtree(root)
            write(root, left)
            avgfix(finish, root)
            assert snapshot(root) == expected


def test_ctrl_c_leaves_all_or_nothing(site):
    root, before, after = site
    states = list(interruptions(root, "apply", signal.SIGINT))
    assert before in states and all(state in (before, after) for state in states)


def test_ctrl_c_in_a_revert_leaves_no_empty_record(site):
    root, before, after = site
    avgfix("apply", root)
    for state in interruptions(root, "revert", signal.SIGINT):
        assert state in (before, after) and (root / "verl/.avgfix").exists() == (state == after)


def test_a_write_that_fails_is_rolled_back(verl):
    before = snapshot(write(verl, {"z.py": SITE + "# " * 30_000}))
    inodes = [path.stat().st_ino for path in sorted(verl.rglob("*"))]
    no_bytecode = environment(PYTHONDONTWRITEBYTECODE="1")  # the limit would leave Python's own caches cut short
    for limit in (100, 5000, 70_000):

        def restrict(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        error = run([*AVGFIX, "apply", "verl"], expect=2, env=no_bytecode, preexec_fn=restrict).stderr
        assert "cannot write: File too large. Nothing was changed" in error
        assert snapshot(verl) == before and [path.stat().st_ino for path in sorted(verl.rglob("*"))] == inodes


def unprivileged():
    """Return a prefix under which file modes bind, even for root."""
    return ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []


@pytest.mark.parametrize(("folder", "named"), [(".", "verl/.avgfix"), ("sub", "verl/sub/b.py")])
def test_a_read_only_folder(folder, named, verl):
    before = snapshot(verl)
    (verl / folder).chmod(0o555)
    error = run([*unprivileged(), *AVGFIX, "apply", "verl"], expect=2).stderr
    assert named in error and "Permission denied" in error and "--to DIR" in error and "avgfix.hook" in error
    assert snapshot(verl) == before and not (verl / ".avgfix").exists()


@pytest.mark.parametrize("name", ["a.py", "sub"])
def test_what_cannot_be_read_is_not_clean(name, verl):
    avgfix("apply", verl)
    (verl / name).chmod(0)
    assert f"verl/{name}: cannot" in run([*unprivileged(), *AVGFIX, "check", "verl"], expect=2).stderr


def test_an_edit_between_plan_and_write_is_not_lost(verl):
    plan = api.plan(verl)
    edited = snapshot(write(verl, {"sub/b.py": SITE + "# mine\n"}))
    with pytest.raises(api.AvgfixError, match=r"verl/sub/b\.py: it changed"):
        api.apply(plan)
    assert snapshot(verl) == edited


def test_an_edit_between_scan_and_rewrite_stops_the_run(verl, monkeypatch):
    honest = Planner.plan

    def plan_after_an_edit(planner, sites):
        write(verl, {"sub/b.py": SITE.replace("AVG", "MAX")})
        honest(planner, sites)

    monkeypatch.setattr(Planner, "plan", plan_after_an_edit)
    assert "verl/sub/b.py: it changed" in avgfix("apply", "verl", expect=2).stderr
    assert (verl / "sub/b.py").read_text() == SITE.replace("AVG", "MAX") and (verl / "a.py").read_text() == SITE


@pytest.mark.parametrize(
    "step", [(run_module, "discover"), (Planner, "plan")], ids=["after discovery", "after planning"]
)
def test_a_revert_in_the_middle_of_an_apply(step, verl, monkeypatch):
    avgfix("apply", "verl/a.py")
    honest = getattr(*step)

    def and_then_revert(*arguments):
        result = honest(*arguments)
        api.revert(verl)
        return result

    monkeypatch.setattr(*step, and_then_revert)
    error = avgfix("apply", "verl", expect=2).stderr
    assert "The tree changed; run it again" in error and "--exclude" not in error and "bug" not in error
    assert (verl / "a.py").read_text() == (verl / "sub/b.py").read_text() == SITE


def test_what_is_made_belongs_to_the_trees_owner(site):
    root, _, _ = site
    # Only root can give a tree away. Anyone else still sees that nothing changes hands.
    owner = (12345, 12345) if os.geteuid() == 0 else (os.getuid(), os.getgid())
    for path in (root, *root.rglob("*")):
        os.chown(path, *owner)
    avgfix("apply", root)
    assert (root / "verl/.avgfix").is_dir() and {path.stat()[4:6] for path in root.rglob("*")} == {owner}


def test_a_revert_that_cannot_remove_the_record_changes_nothing(verl):
    avgfix("apply", verl)
    (verl / ".avgfix").chmod(0o555)
    patched = snapshot(verl)
    assert "Nothing was changed" in run([*unprivileged(), *AVGFIX, "revert", "verl"], expect=2).stderr
    assert snapshot(verl) == patched


def test_extended_attributes_are_kept(verl):
    os.setxattr(verl / "a.py", "user.origin", b"upstream")
    for command in ("apply", "revert"):
        avgfix(command, verl)
        assert os.getxattr(verl / "a.py", "user.origin") == b"upstream"


def test_record_loses_the_rows_of_deleted_bytecode(site):
    root, before, _ = site
    record, compiled = "verl-1.dist-info/RECORD", [f"verl/__pycache__/{name}.cpython-311.pyc" for name in ("a", "ab")]
    write(root, {record: before[record] + "".join(f"{name},,\n" for name in compiled).encode()})
    write(root, dict.fromkeys(compiled, b""))
    for command in ("apply", "revert"):
        avgfix(command, root)
        listed = {row.partition(",")[0] for row in (root / record).read_text().splitlines()}
        assert listed == snapshot(root, skip=()).keys() - {record} and listed & {*compiled} == {compiled[1]}


def test_two_runs_at_once(site):
    root, before, after = site
    with locked([str(root / "verl")]):
        runs = [subprocess.Popen([*AVGFIX, "apply", root], env=environment()) for _ in range(2)]
        while not all(re.search(rf"-> FLOCK .* {job.pid} ", Path("/proc/locks").read_text()) for job in runs):
            assert [job.poll() for job in runs] == [None, None]
            time.sleep(0.02)
        assert snapshot(root) == before
    assert [process.wait(60) for process in runs] == [0, 0]
    assert snapshot(root) == after
    avgfix("revert", root)
    assert snapshot(root) == before
