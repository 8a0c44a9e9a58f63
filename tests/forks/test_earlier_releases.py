"""A history that an earlier release of avgfix has made goes on."""

import shutil

import pytest

from avgfix.tree.stamp import plugin_source
from tests.support.packages import OLD_RELEASES
from tests.support.trees import SITE
from tests.support.wheels import unpack

pytestmark = pytest.mark.settles


@pytest.mark.parametrize("release", OLD_RELEASES)
def test_a_generated_commit_keeps_its_header_and_gets_the_new_plugin(release, fork):
    fork.starts_from({"scripts/train.py": SITE, "lib/main.py": "import lib.red\n"})
    fork.fix_with(release, "--header=Copyright Example")
    fork.upstream_edits("lib/red.py", "(x", "(y")
    fork.a_week(settles=["lib/red.py"])
    assert (fork.folder / "lib/_avgfix.py").read_bytes() == b"# Copyright Example\n" + plugin_source()


@pytest.mark.parametrize("release", ["e1a21c5", "6232917", "e208aaa"])
def test_the_weeks_of_its_rebase(release, merges, fork):
    fork.commit({"mine.txt": "kept"})
    fork.rebase_with(release)
    if merges:
        fork.write_in_a_merge()
    for week in range(2):
        fork.upstream_gets({"week.txt": f"{week}\n", f"lib/week{week}.py": SITE})
        fork.rebase_with(release)
    assert any(subject.startswith("Revert") for subject in fork.subjects()) == (merges and release == "6232917")
    for name in ("lib/red.py", "lib/week1.py"):
        fork.upstream_edits(name, "(x", "(y")
        fork.a_week(settles=[name])
        assert "all_reduce_avg(y)" in fork.read(name)


@pytest.mark.slow
@pytest.mark.parametrize("release", ["73fb191", "e1a21c5"])
def test_its_commit_to_real_verl(release, fork):
    def upstream_becomes(version):
        shutil.rmtree(fork.upstream / "verl", ignore_errors=True)
        unpack(f"verl=={version}", fork.upstream)
        fork.upstream_gets({})

    upstream_becomes("0.8.0")
    fork.git("merge", "upstream/main")
    fork.fix_with(release)
    upstream_becomes("0.9.1")
    fork.a_week(settles=fork.copy().follow_with_plain_git())
