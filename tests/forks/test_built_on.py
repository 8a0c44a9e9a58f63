"""In a linear fork, a generated commit stays only for the files that later commits have built on."""

import pytest

from tests.forks.fork import LONG, ONLY_USE, SUBJECT, TWO_SITES
from tests.support.processes import commit_all
from tests.support.trees import SITE, avgfix, found, write

WITH_A_SYNC = ONLY_USE.replace("dist\n", "dist\nimport os\nimport yaml\n", 1) + "\n\ndef sync():\n    dist.barrier()\n"


def files_of_each_generated_commit(fork):
    """Oldest first."""
    commits = fork.git("rev-list", "--reverse", f"--grep={SUBJECT}", "upstream/main..").split()
    return [fork.git("show", "--format=", "--name-only", commit).split() for commit in commits]


def assert_that_the_other_file_still_follows_upstream(fork):
    """Return what the last week says."""
    for _ in range(2):
        fork.upstream_edits("lib/other.py", "reduce(x", "reduce(x.data")
        said = fork.rebase().stdout
    assert "all_reduce_avg(x.data.data)" in fork.read("lib/other.py") and found(fork.folder) == []
    return said


@pytest.fixture
def with_two_files(fork):
    fork.starts_from({"lib/other.py": SITE.replace("mean", "other")})
    return fork


def test_each_of_two_generated_commits_is_taken_out(fork):
    fork.rebase()
    fork.commit({"lib/mine.py": SITE})
    avgfix("apply", ".", cwd=fork.folder)
    fork.git("commit", "--all", f"--message={SUBJECT}")
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y")})
    fork.rebase()
    assert fork.subjects() == [SUBJECT, "Our work"] and found(fork.folder) == []


def test_a_commit_that_builds_on_the_fixes(fork):
    fork.rebase()
    fork.commit({"lib/red.py": (fork.folder / "lib/red.py").read_text().replace("avg(x)", "avg(x, x.group)")})
    fork.upstream_gets({"lib/new.py": SITE})
    fork.rebase()
    assert "avg(x, x.group)" in fork.git("show", "main:lib/red.py") and fork.is_rebased() and found(fork.folder) == []


@pytest.mark.parametrize("merges", [False, True])
def test_to_delete_a_file_that_has_a_fix_is_not_to_build_on_it(merges, fork):
    fork.upstream_gets({"lib/unused.py": LONG})
    fork.rebase()
    fork.git("rm", "lib/unused.py")
    fork.git("commit", "--message=Delete\n\n#12 asked for it")
    if merges:
        fork.write_in_a_merge()
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y")})
    fork.rebase()
    assert "all_reduce_avg(y)" in fork.read("lib/red.py") and not (fork.folder / "lib/unused.py").exists()
    assert "Delete\n\n#12 asked for it" in fork.git("log", "--format=%B")


def test_only_the_generated_commit_that_was_built_on_stays(fork):
    fork.rebase()
    fork.commit({"lib/red.py": fork.read("lib/red.py").replace("avg(x)", "avg(x, x.group)")})
    for name in "yz":
        fork.upstream_gets({"lib/new.py": SITE.replace("(x", f"({name}")})
        fork.rebase()
        assert fork.subjects() == [SUBJECT, "Our work", SUBJECT] and f"avg({name})" in fork.read("lib/new.py")


@pytest.mark.parametrize("merges", [False, True])
def test_a_call_of_a_helper_keeps_its_import_when_upstream_drops_its_avg(merges, fork):
    fork.upstream_gets({"lib/red.py": LONG})
    fork.rebase()
    fork.commit({"lib/red.py": fork.read("lib/red.py") + "all_reduce_avg(END)\n"})
    if merges:
        fork.write_in_a_merge()
    fork.upstream_gets({"lib/red.py": LONG.replace("AVG", "SUM")})
    fork.rebase()
    assert "import all_reduce_avg\n" in fork.read("lib/red.py") and (fork.folder / "lib/_avgfix.py").exists()
    assert fork.is_rebased() and fork.is_clean()


def test_a_failure_of_git_is_not_taken_for_a_commit_that_was_built_on(fork):
    fork.rebase()
    fork.commit({"mine.txt": "kept"})
    fork.upstream_gets({"lib/new.py": SITE})
    before = fork.state()
    error = fork.run_with_a_hand_on_git("rebase --rebase-merges", "echo no luck >&2; exit 1", expect=2).stderr
    assert "no luck" in error and fork.state() == before


@pytest.mark.parametrize("name", ["lib/red.py", "lib/renamed.py"])
def test_it_stays_for_that_file_alone_with_the_plugin(name, with_two_files):
    fork = with_two_files
    fork.rebase()
    (fork.folder / "lib/red.py").rename(fork.folder / name)
    commit_all(write(fork.folder, {"mine.txt": ""}))
    fork.edit(name, "avg(x)", "avg(x, x.group)")
    said = assert_that_the_other_file_still_follows_upstream(fork)
    assert "so it stays for lib/_avgfix.py, lib/red.py.\n" in said and SUBJECT not in said
    assert files_of_each_generated_commit(fork) == [["lib/_avgfix.py", "lib/red.py"], ["lib/other.py"]]
    assert "avg(x, x.group)" in fork.read(name)


def test_an_older_generated_commit_stays_for_the_plugin_that_a_newer_one_needs(with_two_files):
    fork = with_two_files
    fork.rebase()
    fork.commit({"lib/mine.py": SITE})
    avgfix("apply", ".", cwd=fork.folder)
    fork.git("commit", "--all", f"--message={SUBJECT}")
    fork.edit("lib/mine.py", "avg(x)", "avg(x, x.group)")
    assert_that_the_other_file_still_follows_upstream(fork)
    assert files_of_each_generated_commit(fork) == [["lib/_avgfix.py"], ["lib/mine.py"], ["lib/other.py", "lib/red.py"]]


def test_an_upgrade_of_the_plugin_pins_no_other_file(with_two_files):
    fork = with_two_files
    fork.fix_with("e1a21c5")
    avgfix("apply", ".", cwd=fork.folder)
    commit_all(fork.folder)
    assert_that_the_other_file_still_follows_upstream(fork)
    assert files_of_each_generated_commit(fork) == [["lib/_avgfix.py"], ["lib/other.py", "lib/red.py"]]


def test_one_commit_deletes_a_fixed_file_and_edits_a_fix_in_another(with_two_files):
    fork = with_two_files
    fork.rebase()
    fork.git("rm", "lib/other.py")
    fork.edit("lib/red.py", "avg(x)", "avg(x, x.group)")
    fork.upstream_gets({"news.txt": ""})
    fork.rebase()
    assert "avg(x, x.group)" in fork.read("lib/red.py") and not (fork.folder / "lib/other.py").exists()
    assert files_of_each_generated_commit(fork) == [["lib/_avgfix.py", "lib/red.py"]]


@pytest.mark.parametrize("cause", ["import", "exclude"])
def test_a_file_whose_site_apply_could_no_longer_fix_counts_as_built_on(cause, with_two_files):
    fork = with_two_files
    fork.starts_from({"lib/red.py": WITH_A_SYNC})
    fork.rebase()
    if cause == "import":
        fork.edit("lib/red.py", "dist.barrier()", "pass")
        fork.edit("lib/red.py", "import torch.distributed as dist\n", "")
    else:
        fork.commit({"pyproject.toml": '[tool.avgfix]\nexclude = ["red.py"]\n'})
    fixed = fork.read("lib/red.py")
    assert_that_the_other_file_still_follows_upstream(fork)
    assert fork.read("lib/red.py") == fixed


@pytest.mark.parametrize("name", ["lib/red.py", "lib/renamed.py"])
def test_one_such_site_of_two_is_enough(name, with_two_files):
    fork = with_two_files
    fork.starts_from({"lib/red.py": TWO_SITES})
    fork.rebase()
    fork.removes_the_import_of_the_second_site()
    (fork.folder / "lib/red.py").rename(fork.folder / name)
    commit_all(write(fork.folder, {"mine.txt": ""}))
    assert_that_the_other_file_still_follows_upstream(fork)
    assert "all_reduce_avg(t)" in fork.read(name)


def test_an_import_of_a_helper_that_apply_would_no_longer_restore_stays(with_two_files):
    fork = with_two_files
    fork.commit({"lib/ours.py": "import torch\n\nall_reduce_avg(torch.ones(1))\n"})
    fork.rebase()
    fork.commit({"pyproject.toml": '[tool.avgfix]\nexclude = ["ours.py"]\n'})
    assert_that_the_other_file_still_follows_upstream(fork)
    assert "import all_reduce_avg" in fork.read("lib/ours.py")


def test_an_import_that_is_unused_by_now_is_not_to_build_on_it(fork):
    fork.starts_from({"lib/red.py": WITH_A_SYNC})
    fork.rebase()
    fork.edit("lib/red.py", "dist.barrier()", "pass")
    fork.upstream_edits("lib/red.py", "reduce(x", "reduce(x.data")
    fork.rebase()
    assert fork.subjects() == [SUBJECT, "Our work"] and "all_reduce_avg(x.data)" in fork.read("lib/red.py")


@pytest.mark.parametrize("amendment", [{}, {"mine.txt": "kept"}, {"lib/red.py": "RATE = 3\n"}], ids=str)
def test_a_syntax_error_below_the_generated_commit_that_has_been_mended(amendment, with_two_files):
    """Then nothing proves what the commit holds, and only the round trip can take its fixes out."""
    fork = with_two_files
    fork.rebase()
    generated = fork.git("rev-parse", "HEAD")
    fork.git("reset", "--hard", "HEAD^")
    fork.commit({"lib/broken.py": f"{SITE}>>>>>>> ours\n"})
    fork.git("cherry-pick", generated)
    for name, text in amendment.items():
        fork.commit({name: (fork.read(name) if name.endswith(".py") else "") + text}, "--amend", "--no-edit")
    assert "lib/broken.py:7" in fork.is_refused()
    fork.edit("lib/broken.py", ">>>>>>> ours\n", "")
    assert_that_the_other_file_still_follows_upstream(fork)
    assert all(text in fork.read(name) for name, text in amendment.items())


def test_upstream_uses_an_import_that_a_fix_which_stays_has_dropped(fork):
    fork.starts_from({"lib/red.py": ONLY_USE + "\n\ndef sync():\n    dist.barrier()\n\n\nA = 1\n"})
    fork.edit("lib/red.py", "dist.barrier()", "pass")
    fork.rebase()
    fork.edit("lib/red.py", "avg(x)", "avg(x, x.group)")
    fork.upstream_edits("lib/red.py", "A = 1", "A = dist.get_rank()")
    assert "add `import torch.distributed as dist` to lib/red.py" in fork.is_refused()
