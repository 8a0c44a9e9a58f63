"""A linear fork: what git makes of its history, and what the command says of it."""

import pytest

from tests.forks.fork import LONG, ONLY_USE, STEPS, SUBJECT, with_a_division_before
from tests.support.processes import commit_all, git
from tests.support.trees import SITE, avgfix, found, sources, write

FOR_A_PERSON = SITE.replace("dist.all_reduce", "x.allreduce")
WITH_A_SYNC = ONLY_USE.replace("dist\n", "dist\nimport os\nimport yaml\n", 1) + "\n\ndef sync():\n    dist.barrier()\n"


def test_an_ordinary_week(fork):
    fork.run_the_guide()
    fork.commit({"mine.txt": "kept"}, "--message=Ours")
    fork.upstream_gets({"lib/new.py": SITE})
    fork.a_week()
    assert fork.subjects() == [SUBJECT, "Ours", SUBJECT]
    assert fork.git("show", "--format=%an", "--name-only").split() == ["avgfix", "lib/new.py"]
    before = fork.state()
    assert fork.rebase().output == "main is up to date.\n" and fork.state() == before


def test_a_new_site_for_a_person_does_not_cost_the_other_fixes(fork):
    fork.rebase()
    fork.upstream_gets({"lib/new.py": FOR_A_PERSON})
    assert "lib/new.py:5:5" in fork.run_the_guide(expect=1).stdout
    assert fork.is_rebased() and found(fork.folder) == [("lib/new.py", 5, "AVG004")]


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
    assert fork.rebase().stdout.startswith("Carried over 22 commits.\nMoved main")


def test_a_fork_with_the_same_files_as_upstream_still_moves(fork):
    fork.rebase()
    avgfix("apply", fork.upstream)
    fork.upstream_gets({})
    fork.rebase()
    assert fork.git("rev-parse", "HEAD") == fork.git("rev-parse", "upstream/main")


@pytest.mark.parametrize(
    "later", [with_a_division_before(8), STEPS, STEPS + "    x /= 3\n"], ids=["moved", "reverted", "replaced"]
)
def test_git_itself_knows_a_backport_that_is_far_from_a_fix(later, fork):
    fork.upstream_gets({"lib/red.py": STEPS})
    fork.rebase()
    fork.backports({"lib/red.py": with_a_division_before(4)})
    fork.upstream_gets({"lib/red.py": later})
    fork.a_week()
    assert fork.subjects() == [SUBJECT]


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


def test_a_merge_driver_keeps_an_edit_that_git_would_keep(fork):
    fork.starts_from({"lib/red.py": LONG})
    fork.git("config", "merge.ours.driver", "true")
    fork.commit({".gitattributes": "lib/red.py merge=ours\n"})
    fork.rebase()
    fork.commit({"lib/red.py": fork.read("lib/red.py") + "OURS = 1\n", "doc.txt": ""})
    fork.upstream_gets({"news.txt": ""})
    fork.a_week()
    assert "OURS" in fork.read("lib/red.py")


# ---- What the fork has built on its fixes ----


def edits_a_fix(fork):
    fork.edit("lib/red.py", "avg(x)", "avg(x, x.group)")


def renames_a_file_and_edits_its_fix(fork):
    fork.git("mv", "lib/red.py", "lib/renamed.py")
    fork.edit("lib/renamed.py", "avg(x)", "avg(x, x.group)")


def deletes_a_fixed_file(fork):
    fork.git("rm", "lib/red.py")
    fork.git("commit", "--message=Delete")


def commits_a_second_generated_commit(fork):
    fork.commit({"lib/mine.py": SITE})
    avgfix("apply", ".", cwd=fork.folder)
    fork.git("commit", "--all", f"--message={SUBJECT}")


def removes_the_import_that_the_site_had(fork):
    fork.edit("lib/red.py", "dist.barrier()", "pass")
    fork.edit("lib/red.py", "import torch.distributed as dist\n", "")


def excludes_a_fixed_file(fork):
    fork.commit({"pyproject.toml": '[tool.avgfix]\nexclude = ["red.py"]\n'})


def amends_the_generated_commit(fork):
    files = {name: fork.read(name) + "# mine\n" for name in ("lib/red.py", "lib/_avgfix.py")}
    fork.commit({**files, "config.yaml": "rate: 3\n"}, "--amend", "--no-edit")


def rewords_the_generated_commit(fork):
    fork.git("commit", "--amend", "--message=[misc] fix: average (#12)")


@pytest.mark.settles
@pytest.mark.parametrize(
    "deed",
    [
        edits_a_fix,
        renames_a_file_and_edits_its_fix,
        deletes_a_fixed_file,
        commits_a_second_generated_commit,
        removes_the_import_that_the_site_had,
        excludes_a_fixed_file,
        amends_the_generated_commit,
        rewords_the_generated_commit,
    ],
)
def test_it_stays_and_another_file_still_follows_upstream(deed, fork):
    fork.starts_from({"lib/red.py": WITH_A_SYNC, "lib/other.py": SITE.replace("mean", "other")})
    fork.rebase()
    deed(fork)
    for _ in range(2):
        fork.upstream_edits("lib/other.py", "reduce(x", "reduce(x.data")
        fork.a_week(settles=["lib/other.py"])
    assert "all_reduce_avg(x.data.data)" in fork.read("lib/other.py")


@pytest.mark.settles
def test_a_call_of_a_helper_keeps_its_import_when_upstream_drops_its_avg(fork):
    fork.starts_from({"lib/red.py": LONG})
    fork.rebase()
    fork.commit({"lib/red.py": fork.read("lib/red.py") + "all_reduce_avg(END)\n"})
    fork.upstream_edits("lib/red.py", "AVG", "SUM")
    fork.a_week(settles=["lib/red.py"])
    assert "import all_reduce_avg\n" in fork.read("lib/red.py")


def test_a_syntax_error_below_the_generated_commit_that_has_been_mended(fork):
    fork.commit({"lib/broken.py": f"{SITE}>>>>>>> ours\n"})
    fork.rebase("--exclude=broken.py")
    fork.edit("lib/broken.py", ">>>>>>> ours\n", "")
    fork.upstream_gets({"news.txt": ""})
    fork.a_week()


def test_a_forgotten_helper_is_treated_as_by_apply(fork):
    fork.rebase("--helper=vendor.collectives")
    fork.upstream_gets({"lib/new.py": SITE})
    assert "vendor.collectives" in fork.a_week().stderr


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
    plain = fork.copy()
    plain.git("rebase", "--onto", new_base, "v1.1")
    avgfix("apply", plain.folder)
    avgfix("rebase", "--onto", new_base, "v1.1", cwd=fork.folder)
    assert sources(fork.folder) == sources(plain.folder) and fork.is_clean()


def test_a_move_that_has_been_made_is_not_made_again(on_a_release):
    """Upstream's own merge is among the commits that the old release lacks."""
    fork = on_a_release
    git(fork.upstream, "switch", "--create", "side", "HEAD^")
    commit_all(write(fork.upstream, {"side.txt": ""}))
    git(fork.upstream, "switch", "main")
    git(fork.upstream, "merge", "--no-edit", "side")
    fork.release("1.2")
    avgfix("rebase", "--onto", "v1.2", "v1.1", cwd=fork.folder)
    before = fork.state()
    assert "up to date" in avgfix("rebase", "--onto", "v1.2", "v1.1", cwd=fork.folder).stdout
    assert fork.state() == before


def test_onto_an_older_commit(fork):
    fork.starts_from({"news.txt": ""})
    fork.commit({"mine.txt": "kept"})
    fork.rebase("--onto=upstream/main^")
    assert fork.git("ls-files", "*.txt").split() == ["mine.txt", "shared.txt"]


@pytest.mark.slow
def test_more_files_than_one_command_line_takes(fork):
    fork.upstream_gets({f"lib/{'long_name_' * 6}{index}.py": "" for index in range(2400)} | {"lib/z.py": SITE})
    fork.run_the_guide()
    assert fork.subjects() == [SUBJECT] and found(fork.folder) == []


def test_where_it_cannot_start(fork):
    assert "git knows no such commit" in avgfix("rebase", "nowhere", expect=2, cwd=fork.folder).stderr
    fork.git("switch", "--detach")
    assert "HEAD is on no branch" in fork.rebase(expect=2).stderr


@pytest.mark.parametrize(
    "words",
    ["", "--continue main", "--continue --merge", "--continue --onto=main", "--merge --onto=main main", "--onto= main"],
)
def test_flags_that_do_not_go_together(words, fork):
    before = fork.state()
    assert "Usage:" in avgfix("rebase", *words.split(), expect=2, cwd=fork.folder).stderr and fork.state() == before
