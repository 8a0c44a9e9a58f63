"""`avgfix rebase`: what git makes of the history, and what the command says of it."""

import pytest

from tests.forks.fork import STEPS, SUBJECT, with_a_division_before
from tests.support.processes import commit_all
from tests.support.trees import SITE, avgfix, found, sources

FOR_A_PERSON = SITE.replace("dist.all_reduce", "x.allreduce")


def test_an_ordinary_week(fork):
    fork.run_the_guide()
    fork.commit({"mine.txt": "kept"}, f"--message=Ours\n\n{SUBJECT}, said avgfix")
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y")})
    fork.run_the_guide()
    assert fork.subjects() == [SUBJECT, "Ours"] and found(fork.folder) == [] and not fork.git("status", "--short")
    assert "all_reduce_avg(y)" in fork.git("show", "main:lib/red.py") and fork.git("show", "main:mine.txt") == "kept"
    before = fork.state()
    assert "up to date" in fork.rebase().stdout and fork.state() == before
    assert len(fork.git("worktree", "list").splitlines()) == 1


def test_a_new_site_for_a_person_does_not_cost_the_other_fixes(fork):
    fork.rebase()
    fork.upstream_gets({"lib/new.py": FOR_A_PERSON})
    assert "lib/new.py:5:5" in fork.run_the_guide(expect=1).stdout
    assert fork.is_rebased() and found(fork.folder) == [("lib/new.py", 5, "AVG004")]


def test_a_file_that_cannot_be_scanned_leaves_the_branch_as_it_was(fork):
    fork.rebase()
    fork.upstream_gets({"lib/b.py": SITE + "("})
    error = fork.is_refused()
    assert "lib/b.py:7" in error and "the branch is as it was" in error


def test_the_output_has_the_old_tip_and_the_fate_of_each_commit(fork):
    fork.commit({"taken.txt": "1\n"}, "--message=Taken in")
    fork.commit({"mine.txt": "1\n"}, "--message=Kept \x1b[31m")
    fork.upstream_gets({"taken.txt": "1\n"})
    kept, taken = (name[:12] for name in fork.git("rev-list", "upstream/main..").split())
    assert fork.rebase().stdout.splitlines() == [
        "Carried over 1 commit:",
        f"  {kept} Kept \\x1b[31m",
        "Left out 1 commit:",
        f"  {taken} Taken in",
        f"Moved main from {kept} onto upstream/main, and fixed 1 site.",
    ]
    for number in range(20):
        fork.commit({"mine.txt": str(number)})
    fork.upstream_gets({"other.txt": ""})
    assert fork.rebase().stdout.startswith("Carried over 21 commits.\nMoved main")


def test_a_fork_with_the_same_files_as_upstream_still_moves(fork):
    fork.rebase()
    avgfix("apply", fork.upstream)
    fork.upstream_gets({})
    fork.rebase()
    assert fork.git("rev-parse", "HEAD") == fork.git("rev-parse", "upstream/main")


@pytest.mark.parametrize("step", [1, 4], ids=["beside a fix", "far from one"])
@pytest.mark.parametrize(
    "later", [with_a_division_before(8), STEPS, STEPS + "    x /= 3\n"], ids=["moved", "reverted", "replaced"]
)
def test_a_backport_is_not_applied_twice(step, later, fork):
    fork.upstream_gets({"lib/red.py": STEPS})
    fork.rebase()
    fork.upstream_gets({"lib/red.py": with_a_division_before(step)})
    fork.git("cherry-pick", "-x", "upstream/main")
    fork.upstream_gets({"lib/red.py": later})
    fork.rebase()
    avgfix("apply", fork.upstream)
    assert sources(fork.folder) == sources(fork.upstream) and fork.subjects() == [SUBJECT]


@pytest.mark.parametrize("later", [with_a_division_before(8), with_a_division_before(1)], ids=["moved", "as it was"])
def test_a_backport_beside_a_fix_when_another_fix_stays(later, fork):
    fork.starts_from({"lib/red.py": STEPS, "lib/other.py": SITE})
    fork.rebase()
    fork.edit("lib/other.py", "avg(x)", "avg(x, x.group)")
    fork.backports({"lib/red.py": with_a_division_before(1)})
    fork.upstream_gets({"lib/red.py": later, "news.txt": ""})
    fork.rebase()
    assert fork.read("lib/red.py").count("x /= 2") == 1 and "x.group" in fork.read("lib/other.py")


def test_a_hidden_backport_that_git_finds_empty_needs_no_person(fork):
    fork.starts_from({"lib/red.py": STEPS})
    avgfix("apply", fork.folder)
    commit_all(fork.folder)
    fork.backports({"lib/red.py": with_a_division_before(1)})
    fork.rebase()
    assert fork.read("lib/red.py").count("x /= 2") == 1


def test_the_same_change_in_a_file_with_no_fix_is_left_to_git(fork):
    steps = STEPS.replace("AVG", "SUM")
    fork.starts_from({"lib/sum.py": steps})
    fork.rebase()
    fork.edit("lib/sum.py", "    step(1)", "    x /= 2\n    step(1)")
    fork.upstream_edits("lib/sum.py", "    step(8)", "    x /= 2\n    step(8)")
    fork.rebase()
    assert fork.read("lib/sum.py").count("x /= 2") == 2


def test_a_conflict_that_git_has_seen_before(fork):
    fork.git("config", "rerere.enabled", "true")
    fork.git("config", "rerere.autoupdate", "true")
    fork.commit({"shared.txt": "ours\n"})
    fork.upstream_gets({"shared.txt": "theirs\n"})
    fork.git("merge", "upstream/main", expect=1)
    fork.commit({"shared.txt": "both\n"})
    fork.git("reset", "--hard", "HEAD^")
    assert "resolve the conflict in shared.txt" in fork.is_refused()


# ---- From one release to the next ----


@pytest.fixture
def on_a_release(fork):
    fork.upstream_gets({"lib/version": "2.0.dev\n"})
    fork.release("1.1")
    fork.git("reset", "--hard", "v1.1")
    fork.commit({"mine.txt": "kept"})
    avgfix("rebase", "v1.1", cwd=fork.folder)
    fork.upstream_gets({"lib/new.py": SITE})
    return fork


def test_without_onto_the_bump_comes_along_and_is_listed(on_a_release):
    assert "Bump to 1.1" in on_a_release.rebase().stdout and on_a_release.read("lib/version") == "1.1\n"


@pytest.mark.parametrize("new_base", ["upstream/main", "upstream/main...v1.1"])
def test_onto_means_what_it_does_for_git(new_base, on_a_release):
    fork = on_a_release
    fork.git("switch", "--detach", "HEAD^")
    fork.git("rebase", "--onto", new_base, "v1.1")
    expected = fork.git("rev-parse", "HEAD^{tree}", "HEAD^")
    fork.git("switch", "main")
    avgfix("rebase", "--onto", new_base, "v1.1", cwd=fork.folder)
    assert fork.git("rev-parse", "HEAD^^{tree}", "HEAD^^") == expected and found(fork.folder) == []


@pytest.mark.slow
def test_more_files_than_one_command_line_takes(fork):
    fork.upstream_gets({f"lib/{'long_name_' * 6}{index}.py": "" for index in range(2400)} | {"lib/z.py": SITE})
    fork.run_the_guide()
    assert fork.subjects() == [SUBJECT] and found(fork.folder) == []


def test_where_it_cannot_start(fork):
    assert "git knows no such commit" in avgfix("rebase", "nowhere", expect=2, cwd=fork.folder).stderr
    fork.git("switch", "--detach")
    assert "HEAD is on no branch" in fork.rebase(expect=2).stderr
