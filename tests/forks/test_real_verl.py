"""Both kinds of fork go from each real release of verl to the next."""

import itertools
import shutil

import pytest

from tests.forks.fork import SUBJECT
from tests.support.guides import FORK_GUIDE, blocks
from tests.support.processes import git
from tests.support.trees import SITE, avgfix, sources, write
from tests.support.wheels import unpack

pytestmark = [pytest.mark.slow, pytest.mark.settles]

VERSIONS = ["0.7.0", "0.7.1", "0.8.0", "0.9.0", "0.9.1"]
VERSION = "verl/version/version"
EDITED = "verl/utils/py_functional.py"
KEPT = "verl/trainer/fsdp_sft_trainer.py"  # it has fixes, and 0.7.1 deletes it


def own_files(folder):
    return [{"verl/utils/acme.py": SITE.encode()}, {EDITED: b"# Acme\n" + (folder / EDITED).read_bytes()}]


@pytest.fixture(autouse=True)
def _upstream_has_each_release(fork, tmp_path):
    shutil.rmtree(fork.upstream / "lib")
    (fork.upstream / "shared.txt").unlink()
    for version in VERSIONS:
        shutil.rmtree(fork.upstream / "verl", ignore_errors=True)
        shutil.copytree(unpack(f"verl=={version}", tmp_path / version) / "verl", fork.upstream / "verl")
        fork.upstream_gets({VERSION: f"{version}.dev\n"})
        fork.release(version, VERSION)


def start_from(commit, fork):
    fork.git("reset", "--hard", commit)
    for files in own_files(fork.folder):
        fork.commit(files)
    avgfix("rebase", commit, cwd=fork.folder)


def assert_that_it_is_the_patched_release(fork, expected):
    for files in own_files(expected):
        write(expected, files)
    avgfix("apply", expected / "verl")
    assert sources(fork.folder / "verl") == sources(expected / "verl") and fork.is_clean()
    avgfix("check", ".", cwd=fork.folder)


def test_a_linear_fork(fork, tmp_path):
    start_from("v0.7.0", fork)
    [command] = (block for block in blocks(FORK_GUIDE, "sh") if "--onto" in block)
    for old, new in itertools.pairwise(VERSIONS):
        fork.shell(command.replace("v0.9.1 v0.9.0", f"v{new} v{old}"))
        assert_that_it_is_the_patched_release(fork, tmp_path / new)
        *generated, second, first = fork.git("log", "--format=%s", f"v{new}..").splitlines()
        assert set(generated) == {SUBJECT} and first == second == "Our work"


def test_a_fork_that_merges(fork, tmp_path):
    """It merges the commits that the releases start from, since each bump of the version conflicts with the last."""
    start_from("v0.7.0^", fork)
    git(tmp_path, "clone", "--bare", fork.folder, "published")
    fork.git("merge", "--strategy-option=theirs", "v0.7.1^", expect=1)
    assert fork.git("diff", "--name-only", "--diff-filter=U") == KEPT
    fork.git("add", KEPT)
    fork.git("commit", "--no-edit")
    kept = (tmp_path / "0.7.0" / KEPT).read_bytes()
    for version in VERSIONS[1:]:
        avgfix("rebase", f"v{version}^", cwd=fork.folder)
        fork.git("push", tmp_path / "published", "main")
        expected = write(tmp_path / version, {KEPT: kept, VERSION: f"{version}.dev\n"})
        assert_that_it_is_the_patched_release(fork, expected)
