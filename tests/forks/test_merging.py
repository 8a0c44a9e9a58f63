"""A fork that merges keeps its history, and what a person has decided in it."""

import re

import pytest

from tests.forks.fork import LONG, ONLY_USE, SUBJECT, TWO_SITES
from tests.support.processes import commit_all, git
from tests.support.trees import SITE, avgfix, found, sources, write

OWN_SITE = "\n\ndef ours(x):\n    dist.reduce_scatter(x, x.parts, op=dist.ReduceOp.AVG)\n"
HELPER = "def all_reduce_avg(tensor, group=None, async_op=False): ...\n"


def begin_to_merge(fork, *flags):
    """Merge upstream with no conflict, and make the fixes."""
    fork.upstream_gets({"news.txt": ""})
    fork.merge_upstream()
    fork.rebase(*flags)


def a_week(fork, *flags):
    """See that it adds one merge of the tip and upstream."""
    parents = fork.git("rev-parse", "HEAD", "upstream/main")
    result = fork.rebase(*flags)
    assert fork.git("rev-parse", "HEAD^@") == parents and fork.is_clean() and found(fork.folder, ".", *flags) == []
    return result


def assert_that_it_equals_a_patched_upstream(fork):
    avgfix("apply", fork.upstream)
    assert sources(fork.folder) == sources(fork.upstream)


def merge_a_pull_request(fork, files):
    fork.git("switch", "--create", "feature")
    fork.commit(files, "--message=Feature")
    fork.git("switch", "main")
    fork.git("merge", "--no-ff", "--no-commit", "feature")


# ---- Which forks merge ----


@pytest.mark.parametrize("text", [SITE, ONLY_USE], ids=["import stays", "import is dropped"])
def test_each_week_can_be_pushed_without_force(text, fork, tmp_path):
    fork.starts_from({"lib/red.py": text, "first.txt": ""})
    begin_to_merge(fork)
    git(tmp_path, "clone", "--bare", fork.folder, "published")
    for name in "yz":
        fork.upstream_gets({"lib/red.py": text.replace("(x", f"({name}")})
        a_week(fork)
        fork.git("push", tmp_path / "published", "main")
    assert_that_it_equals_a_patched_upstream(fork)


def test_what_it_says(fork):
    fork.write_in_a_merge()
    tip = fork.git("rev-parse", "--short=12", "HEAD")
    assert fork.rebase().stdout == f"main has all of upstream/main. Fixed 1 site, in a commit on top of {tip}.\n"
    assert fork.subjects() == [SUBJECT, "Merge"] and fork.rebase().stdout == "main is up to date.\n"
    fork.upstream_edits("lib/red.py", "(x", "(y")
    tip = fork.git("rev-parse", "--short=12", "HEAD")
    assert a_week(fork).stdout == f"Merged upstream/main into main, which was at {tip}, and fixed 1 site.\n"
    assert fork.subjects()[0] == "Merge upstream/main" and fork.read("mine.txt") == "written in the merge"


@pytest.mark.parametrize("main_goes_on", [False, True])
def test_a_merged_release_counts_though_it_is_on_a_side_branch(main_goes_on, fork):
    fork.starts_from({"version": "2.0.dev\n"})
    fork.commit({"mine.txt": ""})
    if main_goes_on:
        fork.upstream_gets({"news.txt": ""})
    fork.release("1.1", "version")
    fork.git("merge", "--no-edit", "v1.1")
    avgfix("rebase", "v1.1", cwd=fork.folder)
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)


def test_a_fork_that_was_merged_into_upstreams_branch_counts(fork):
    fork.commit({"mine.txt": ""})
    fork.upstream_gets({"news.txt": ""})
    ours = fork.git("rev-parse", "HEAD")
    fork.git("reset", "--hard", "upstream/main")
    fork.git("merge", "--no-edit", ours)
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)


def test_a_pull_request_that_is_merged_as_it_is_does_not_count(fork):
    merge_a_pull_request(fork, {"feature.txt": ""})
    fork.git("commit", "--message=Merge")
    fork.upstream_edits("lib/red.py", "(x", "(y")
    fork.rebase()
    assert fork.subjects() == [SUBJECT, "Feature"]


def test_a_pull_request_counts_if_its_merge_holds_changes(fork):
    merge_a_pull_request(fork, {"feature.txt": ""})
    fork.commit({"mine.txt": "written in the merge"}, "--message=Merge")
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)


def test_a_merge_of_another_history_counts(fork, tmp_path):
    commit_all(write(tmp_path / "other", {"other.txt": ""}))
    fork.git("pull", "--no-rebase", "--no-edit", "--allow-unrelated-histories", tmp_path / "other")
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)


def test_onto_is_refused(fork):
    begin_to_merge(fork)
    assert "--onto would rewrite its history" in fork.is_refused("--onto=upstream/main^")


def test_a_pull_request_from_last_weeks_tip_adds_nothing_to_later_weeks(fork):
    begin_to_merge(fork)
    fork.git("switch", "--create", "feature")
    fork.commit({"lib/feature.py": "F = 1\n"})
    fork.git("switch", "main")
    for week in range(3):
        fork.upstream_edits("lib/red.py", "reduce(x", "reduce(x.data")
        a_week(fork)
        if week == 0:
            fork.git("merge", "--no-edit", "feature")


# ---- What a person has decided ----


def test_a_file_that_upstream_has_deleted_and_the_fork_has_kept(fork):
    fork.rebase()
    kept = fork.read("lib/red.py")
    (fork.upstream / "lib/red.py").unlink()
    fork.upstream_gets({})
    fork.git("merge", "upstream/main", expect=1)
    fork.commit({"lib/red.py": kept})
    fork.upstream_gets({"news.txt": ""})
    a_week(fork)
    assert fork.read("lib/red.py") == kept


def test_a_line_beside_a_fix_that_the_fork_has_rejected(fork):
    fork.starts_from({"lib/red.py": LONG})
    fork.rebase()
    kept = fork.read("lib/red.py")
    fork.upstream_edits("lib/red.py", "    dist.barrier", "    x /= 2\n    dist.barrier")
    fork.git("merge", "upstream/main", expect=1)
    fork.commit({"lib/red.py": kept})
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    a_week(fork)
    assert fork.read("lib/red.py") == kept.replace("END = 1", "END = 2")


EDITS = {
    "on the fix": ("avg(x)", "avg(x, x.group)"),
    "beside the fix": ("    dist.barrier()", "    x /= 2\n    dist.barrier()"),
    "a comment on its import": ("import all_reduce_avg", "import all_reduce_avg  # mine"),
    "a comment on another spelling": ("._avgfix import all_reduce_avg", "lib._avgfix import all_reduce_avg  # mine"),
    "another name for the helper": ("import all_reduce_avg", "import all_reduce_avg, all_reduce_avg as mean_of"),
    "its import has moved": (
        "\nfrom ._avgfix import all_reduce_avg\n",
        "\nA = 1\nfrom ._avgfix import all_reduce_avg\n",
    ),
    "a helper of its own": ("from ._avgfix", "from lib.ours"),
    "a blank line": ("dist\n\nfrom", "dist\n\n\nfrom"),
}


@pytest.mark.parametrize(("old", "new"), EDITS.values(), ids=EDITS)
def test_what_the_fork_has_written_on_a_fix_stays(old, new, fork):
    fork.starts_from({"lib/red.py": LONG, "lib/other.py": SITE})
    begin_to_merge(fork)
    fork.edit("lib/red.py", old, new)
    expected = fork.read("lib/red.py").replace("END = 1", "END = 2")
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    fork.upstream_edits("lib/other.py", "(x", "(y")
    a_week(fork)
    assert fork.read("lib/red.py") == expected and "all_reduce_avg(y)" in fork.read("lib/other.py")


@pytest.mark.parametrize("edit", ["on the fix", "a comment on its import"])
def test_the_other_fixes_of_such_a_file_still_come_out(edit, fork):
    fork.starts_from({"lib/red.py": SITE + "\n\ndef other(t):\n    dist.all_reduce(t, op=dist.ReduceOp.AVG)\n"})
    begin_to_merge(fork)
    fork.edit("lib/red.py", *EDITS[edit])
    expected = fork.read("lib/red.py").replace("avg(t)", "avg(t.data)")
    fork.upstream_edits("lib/red.py", "(t,", "(t.data,")
    a_week(fork)
    assert fork.read("lib/red.py") == expected


def test_a_conflict_with_the_forks_own_edit_of_a_fix_is_left_to_a_person(fork):
    begin_to_merge(fork)
    fork.edit("lib/red.py", *EDITS["on the fix"])
    fork.upstream_edits("lib/red.py", "(x", "(y")
    assert "resolve the conflict in lib/red.py," in fork.is_refused()


@pytest.mark.parametrize("flags", [["--exclude=red.py"], ["--select=FSDP,FIX"]])
def test_a_fix_that_apply_would_not_put_back_stays(flags, fork):
    fork.starts_from({"lib/red.py": LONG})
    begin_to_merge(fork)
    expected = fork.read("lib/red.py").replace("END = 1", "END = 2")
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    a_week(fork, *flags)
    assert fork.read("lib/red.py") == expected


@pytest.mark.parametrize("spelling", ["._avgfix", "lib._avgfix"])
def test_a_fix_stays_if_the_fork_has_removed_the_import_that_its_site_needs(spelling, fork):
    fork.starts_from({"lib/red.py": TWO_SITES})
    begin_to_merge(fork)
    fork.commit({"lib/red.py": fork.read("lib/red.py").replace("._avgfix", spelling), "mine.txt": ""})
    fork.removes_the_import_of_the_second_site()
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    a_week(fork)
    assert "all_reduce_avg(x)" in fork.read("lib/red.py") and "all_reduce_avg(t)" in fork.read("lib/red.py")


def test_a_fix_stays_if_only_a_wrong_guess_at_another_file_would_bring_it_back(fork):
    """Without its import, the bare site of red.py loses AVG, and so every unknown op gets its helper."""
    sink = "import torch.distributed as dist\n\n\ndef combine(x, op):\n    dist.all_reduce(x, op)\n\n\nEND = 1\n"
    source = """
        import torch.distributed as dist
        from torch.distributed import all_reduce
        import os

        from lib.sink import combine


        def mean(x):
            all_reduce(x, op=dist.ReduceOp.AVG)
            x += 1
            x += 2
            combine(x, dist.ReduceOp.AVG), all_reduce(x)


        END = 1
    """
    fork.starts_from({"lib/sink.py": sink, "lib/red.py": source})
    begin_to_merge(fork)
    fork.edit("lib/red.py", "combine(x, dist.ReduceOp.AVG), all_reduce(x)", "dist.barrier()")
    fork.edit("lib/red.py", "from torch.distributed import all_reduce\n", "")
    for name in ("lib/sink.py", "lib/red.py"):
        fork.upstream_edits(name, "END = 1", "END = 2")
    a_week(fork)
    assert "all_reduce_avg(x)" in fork.read("lib/red.py") and "safe_all_reduce(x, op)" in fork.read("lib/sink.py")


def test_no_fix_comes_out_of_a_tree_that_cannot_be_scanned(fork):
    fork.starts_from({"lib/red.py": LONG})
    begin_to_merge(fork)
    fork.edit("lib/red.py", *EDITS["a comment on its import"])
    fork.upstream_gets({"lib/broken.py": SITE + "("})
    fork.merge_upstream()
    fork.upstream_gets({"lib/broken.py": SITE, "lib/red.py": LONG.replace("END = 1", "END = 2")})
    a_week(fork)
    assert "# mine" in fork.read("lib/red.py")


def test_a_generated_commit_may_hold_work_of_the_forks(fork):
    begin_to_merge(fork)
    fork.commit({"mine.txt": "amended"}, "--amend", "--no-edit")
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)
    assert fork.read("mine.txt") == "amended"


# ---- Fixes that must not stand in git's way ----


def test_an_own_site_in_a_file_whose_imports_upstream_changes(fork):
    """The other file would not parse without its import, which must not hold this one back."""
    work = "import torch.distributed as dist\n\nfrom lib.red import mean\n\ndist.barrier()\n"
    fork.starts_from({"lib/work.py": work, "lib/red.py": LONG})
    fork.commit({"lib/work.py": work + OWN_SITE})
    begin_to_merge(fork)
    fork.edit("lib/red.py", "from lib._avgfix", "if dist:\n    from lib._avgfix")
    expected = fork.read("lib/work.py").replace("import mean", "import mean, total")
    fork.upstream_edits("lib/work.py", "import mean", "import mean, total")
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    a_week(fork)
    assert fork.read("lib/work.py") == expected


def test_an_own_site_beside_one_that_upstream_changes(fork):
    fork.starts_from({"lib/red.py": ONLY_USE + "\n\nA = 1\n"})
    fork.commit({"lib/red.py": fork.read("lib/red.py") + OWN_SITE})
    begin_to_merge(fork)
    expected = fork.read("lib/red.py").replace("all_reduce_avg(x)", "all_reduce_avg(x.data)")
    fork.upstream_edits("lib/red.py", "(x,", "(x.data,")
    a_week(fork)
    assert fork.read("lib/red.py") == expected


def test_a_site_that_is_not_fixed_yet(fork):
    fork.starts_from({"lib/red.py": LONG})
    begin_to_merge(fork)
    fork.commit({"lib/red.py": fork.read("lib/red.py") + OWN_SITE})
    fork.upstream_edits("lib/red.py", "(x,", "(x.data,")
    a_week(fork)
    assert "all_reduce_avg(x.data)" in fork.read("lib/red.py") and "def ours" in fork.read("lib/red.py")


def test_a_file_that_the_fork_took_before_upstream_did(fork):
    fork.commit({"lib/feature.py": ONLY_USE})
    begin_to_merge(fork)
    fork.upstream_gets({"lib/feature.py": ONLY_USE})
    a_week(fork)
    assert_that_it_equals_a_patched_upstream(fork)


@pytest.mark.parametrize("who", ["fork", "upstream"])
def test_a_file_that_is_renamed(who, fork):
    fork.starts_from({"lib/red.py": ONLY_USE})
    begin_to_merge(fork)
    git(fork.folder if who == "fork" else fork.upstream, "mv", "lib/red.py", "lib/blue.py")
    fork.commit({"mine.txt": ""})
    fork.upstream_edits("lib/red.py" if who == "fork" else "lib/blue.py", "mean(x)", "mean(x, y)")
    a_week(fork)
    assert (
        "mean(x, y):\n    all_reduce_avg(x)" in fork.read("lib/blue.py") and not (fork.folder / "lib/red.py").exists()
    )


def test_a_file_that_upstream_deletes_goes(fork):
    begin_to_merge(fork)
    (fork.upstream / "lib/red.py").unlink()
    fork.upstream_gets({})
    a_week(fork)
    assert not (fork.folder / "lib/red.py").exists()


def test_the_import_is_spelled_in_another_way_by_now(fork):
    fork.starts_from({"lib/red.py": ONLY_USE})
    begin_to_merge(fork)
    assert "from ._avgfix" in fork.read("lib/red.py")
    fork.upstream_gets({"lib/main.py": "import lib.red\n"})
    a_week(fork)
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)
    assert "from lib._avgfix" in fork.read("lib/red.py")
    assert_that_it_equals_a_patched_upstream(fork)


def test_upstream_takes_the_fixes_in(fork):
    begin_to_merge(fork)
    avgfix("apply", fork.upstream)
    fork.upstream_gets({})
    a_week(fork)
    fork.upstream_edits("lib/red.py", "import all_reduce_avg", "import all_reduce_avg  # upstream's")
    a_week(fork)
    assert_that_it_equals_a_patched_upstream(fork)


def test_two_merge_bases(fork):
    fork.starts_from({"lib/other.py": SITE.replace("mean", "other")})
    git(fork.upstream, "switch", "--create", "side")
    fork.upstream_edits("lib/other.py", "(x", "(y")
    git(fork.upstream, "switch", "main")
    fork.upstream_edits("lib/red.py", "(x", "(y")
    fork.git("merge", "--no-ff", "--no-edit", "upstream/side")
    begin_to_merge(fork)
    git(fork.upstream, "merge", "--no-edit", "side")
    for name in ("lib/red.py", "lib/other.py"):
        fork.upstream_edits(name, "(y", "(z")
    assert len(fork.git("merge-base", "--all", "HEAD", "upstream/main").split()) == 2
    a_week(fork)
    assert_that_it_equals_a_patched_upstream(fork)


def test_files_that_git_checks_out_with_crlf(fork):
    fork.starts_from({".gitattributes": "*.py text eol=crlf\n"})
    begin_to_merge(fork)
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)
    assert b"all_reduce_avg(y)\r\n" in (fork.folder / "lib/red.py").read_bytes()


def test_nothing_is_written_through_a_link(fork, tmp_path):
    begin_to_merge(fork)
    outside = write(tmp_path / "elsewhere", {"red.py": fork.read("lib/red.py")}) / "red.py"
    (fork.folder / "lib/linked.py").symlink_to(outside)
    commit_all(fork.folder)
    before = outside.stat().st_mtime_ns
    fork.upstream_gets({"lib/linked.py": SITE})
    assert "resolve the conflict in lib/linked.py" in fork.is_refused() and outside.stat().st_mtime_ns == before


def test_a_tree_that_cannot_be_scanned_is_an_error_only_if_it_is_the_result(fork):
    fork.starts_from({"lib/red.py": LONG})
    begin_to_merge(fork)
    fork.upstream_gets({"lib/broken.py": SITE + "("})
    assert "lib/broken.py:7" in fork.is_refused()
    fork.merge_upstream()
    fork.upstream_gets({"lib/broken.py": SITE, "lib/red.py": LONG.replace("END = 1", "END = 2")})
    a_week(fork)
    assert_that_it_equals_a_patched_upstream(fork)


@pytest.mark.parametrize("release", ["e1a21c5", "6232917"])
def test_a_history_that_an_earlier_release_made(release, fork):
    fork.rebase_with(release)
    fork.write_in_a_merge()
    for week in range(2):
        fork.upstream_gets({"week.txt": f"{week}\n", f"lib/week{week}.py": SITE})
        fork.rebase_with(release)
    assert any(subject.startswith("Revert") for subject in fork.subjects()) == (release == "6232917")
    for name in ("lib/red.py", "lib/week1.py"):
        fork.upstream_edits(name, "(x", "(y")
        a_week(fork)
        assert "all_reduce_avg(y)" in fork.read(name)


# ---- Results that are refused ----


@pytest.mark.parametrize("helper", ["lib.coll", "avgfix.plugin"])
@pytest.mark.parametrize("site_is", ["upstream's", "its own"])
def test_a_forgotten_helper(helper, site_is, fork):
    if site_is == "its own":
        fork.starts_from({"lib/red.py": ""})
        fork.commit({"lib/ours.py": SITE})
    fork.commit({"lib/coll.py": HELPER})
    begin_to_merge(fork, f"--helper={helper}")
    fork.upstream_gets({"lib/new.py": SITE})
    assert f"give `--helper {helper}`" in fork.is_refused()
    a_week(fork, f"--helper={helper}")
    assert f"from {helper} import" in fork.read("lib/new.py")


def test_an_import_of_the_forks_own_is_no_forgotten_helper(fork):
    fork.commit({"lib/coll.py": HELPER, "lib/ours.py": "from lib.coll import all_reduce_avg\n"})
    begin_to_merge(fork)
    fork.upstream_edits("lib/red.py", "(x", "(y")
    a_week(fork)


def test_upstream_uses_an_import_that_a_fix_has_dropped(fork):
    fork.starts_from({"lib/red.py": ONLY_USE + "\n\ndef sync():\n    dist.barrier()\n\n\nA = 1\n"})
    fork.edit("lib/red.py", "dist.barrier()", "pass")
    begin_to_merge(fork)
    fork.upstream_edits("lib/red.py", "A = 1", "A = dist.get_rank()")
    statement, name = re.search(r"add `(.*)` to (\S*), commit it", fork.is_refused()).groups()
    assert (statement, name) == ("import torch.distributed as dist", "lib/red.py")
    fork.commit({name: f"{statement}\n{fork.read(name)}"})
    a_week(fork)
    assert statement in fork.read(name) and "dist.get_rank()" in fork.read(name)


def test_a_name_that_upstream_itself_leaves_unbound_is_not_refused(fork):
    begin_to_merge(fork)
    fork.upstream_gets({"lib/red.py": f"{SITE}\n\ndef f():\n    import torch\n\n\ndef g():\n    return torch\n"})
    a_week(fork)


def test_a_helper_that_upstream_imports_is_not_a_forgotten_one(fork):
    fork.starts_from({"lib/coll.py": HELPER, "lib/work.py": "from lib.coll import all_reduce_avg\n"})
    fork.commit({"lib/work.py": fork.read("lib/work.py") + "A = 1\n"})
    begin_to_merge(fork)
    assert found(fork.folder) == []
