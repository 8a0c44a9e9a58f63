"""The changelog's commands find what earlier releases have done to a fork, in a history as long as verl's."""

import re

import pytest

from tests.forks.fork import STEPS, with_a_division_before
from tests.support import ROOT
from tests.support.processes import run
from tests.support.trees import SITE

pytestmark = pytest.mark.slow

SECTION = re.search(r"(?ms)^## If you use `rebase`.*?^## ", (ROOT / "CHANGELOG.md").read_text())[0]
FIND_BACKPORTS, FIND_LOSSES = re.findall(r"(?s)```sh\n(.*?)```", SECTION)


@pytest.fixture
def old(fork, tmp_path):
    with open(tmp_path / "commits", "w") as file:
        for number in range(3400):
            file.write(f"commit refs/heads/main\ncommitter t <t@example.invalid> {number} +0000\ndata 0\n")
            file.write("" if number else "from refs/heads/main^0\n")
            file.write(f"M 100644 inline count.txt\ndata 5\n{number:4}\n\n")
    run(["sh", "-ec", "git fast-import --quiet < ../commits; git reset --hard"], cwd=fork.upstream)
    fork.starts_from({"lib/red.py": STEPS, "lib/legacy.py": SITE})
    return fork


def test_a_backport_that_was_applied_twice(old):
    old.fix_with("e1a21c5")
    old.commit({"mine.txt": "kept"})
    old.backports({"lib/red.py": with_a_division_before(1)})
    old.upstream_gets({"lib/red.py": with_a_division_before(8)})
    old.rebase_with("e1a21c5")
    assert old.read("lib/red.py").count("x /= 2") == 2
    [commit] = old.shell(FIND_BACKPORTS).stdout.split()
    old.git("rebase", "--rebase-merges", "--onto", f"{commit}^", commit)
    assert old.read("lib/red.py").count("x /= 2") == 1 and not old.shell(FIND_BACKPORTS).stdout


@pytest.mark.parametrize("keeps_a_file", [False, True])
def test_a_revert_that_took_more_than_fixes(keeps_a_file, old):
    old.rebase_with("6232917")
    (old.upstream / "lib/legacy.py").unlink()
    old.upstream_gets({})
    old.git("merge", "upstream/main", expect=1)
    old.git("add" if keeps_a_file else "rm", "lib/legacy.py")
    old.git("commit", "--no-edit")
    old.upstream_gets({"news.txt": ""})
    old.rebase_with("6232917")
    [revert] = old.git("rev-list", "--grep=^Revert", "upstream/main..").split()
    before = old.state()
    first, *difference = old.shell(FIND_LOSSES).stdout.splitlines()
    assert revert in first and old.state() == before and len(old.git("worktree", "list").splitlines()) == 1
    assert not (old.folder / "lib/legacy.py").exists()
    assert [line for line in difference if line.startswith("--- ")] == ["--- a/lib/legacy.py"] * keeps_a_file
