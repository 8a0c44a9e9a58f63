"""A fork that merges keeps its history, and what a person has decided in it."""

import pytest

from tests.forks.fork import LONG, ONLY_USE, SUBJECT, TWO_SITES
from tests.support.processes import commit_all, git
from tests.support.trees import SITE, avgfix, write

OWN_SITE = "\n\ndef ours(x):\n    dist.reduce_scatter(x, x.parts, op=dist.ReduceOp.AVG)\n"
HELPER = "def all_reduce_avg(tensor, group=None, async_op=False): ...\n"


# ---- Which forks merge ----


@pytest.mark.settles
@pytest.mark.parametrize("text", [SITE, ONLY_USE], ids=["import stays", "import is dropped"])
def test_with_merge_each_week_can_be_pushed_without_force(text, fork, tmp_path):
    fork.starts_from({"lib/red.py": text, "first.txt": ""})
    fork.rebase("--merge")
    git(tmp_path, "clone", "--bare", fork.folder, "published")
    for name, flags in (("y", ["--merge"]), ("z", [])):
        fork.upstream_gets({"lib/red.py": text.replace("(x", f"({name}")})
        parents = fork.git("rev-parse", "HEAD", "upstream/main")
        fork.rebase(*flags)
        assert fork.git("rev-parse", "HEAD^@") == parents
        fork.git("push", tmp_path / "published", "main")
        fork.assert_that_head_is_clean()


@pytest.mark.settles
def test_what_it_says(fork):
    fork.write_in_a_merge()
    tip = fork.git("rev-parse", "--short=12", "HEAD")
    assert fork.rebase().output == f"Fixed 1 site of main, which was at {tip}.\n"
    assert fork.subjects() == [SUBJECT, "Merge"] and fork.rebase().output == "main is up to date.\n"
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y"), "lib/third.py": SITE})
    tip = fork.git("rev-parse", "--short=12", "HEAD")
    assert fork.rebase().output.splitlines() == [
        "settled lib/red.py",
        f"Merged upstream/main into main, which was at {tip}, and fixed 1 site.",
    ]
    assert fork.git("log", "-1", "--format=%B", "HEAD^") == "Merge remote-tracking branch 'upstream/main'"


def merges_a_release(fork):
    fork.commit({"mine.txt": ""})
    fork.release("1.1", "version")
    fork.git("merge", "--no-edit", "v1.1")


def is_merged_into_upstreams_branch(fork):
    fork.commit({"mine.txt": ""})
    fork.upstream_gets({"news.txt": ""})
    ours = fork.git("rev-parse", "HEAD")
    fork.git("reset", "--hard", "upstream/main")
    fork.git("merge", "--no-edit", ours)


def merges_a_pull_request(fork):
    fork.git("switch", "--create", "feature")
    fork.commit({"feature.txt": ""})
    fork.git("switch", "main")
    fork.git("merge", "--no-ff", "--no-edit", "feature")


def merges_another_history(fork):
    other = write(fork.upstream.with_name("other"), {"other.txt": ""})
    commit_all(other)
    fork.git("pull", "--no-rebase", "--no-edit", "--allow-unrelated-histories", other)


@pytest.mark.parametrize(
    "deed", [merges_a_release, is_merged_into_upstreams_branch, merges_a_pull_request, merges_another_history]
)
def test_any_merge_of_the_forks_own_counts(deed, fork):
    deed(fork)
    tip = fork.git("rev-parse", "HEAD")
    fork.upstream_edits("lib/red.py", "(x", "(y")
    fork.a_week()
    assert fork.git("rev-parse", "HEAD^^") == tip


def test_onto_a_release_that_the_fork_has_merged_has_nothing_left_to_do(fork):
    for version in "12":
        fork.release(version, f"version{version}")
        fork.git("merge", "--no-edit", f"v{version}")
    tip = fork.git("rev-parse", "HEAD")
    avgfix("rebase", "--onto", "v2", "v1", cwd=fork.folder)
    assert fork.git("rev-parse", "HEAD^") == tip


def test_a_release_branch_that_was_cut_before_the_forks_merges(fork):
    git(fork.upstream, "branch", "release")
    fork.begin_to_merge()
    git(fork.upstream, "switch", "release")
    fork.upstream_gets({"version": "1\n"})
    parents = fork.git("rev-parse", "HEAD", "upstream/release")
    avgfix("rebase", "upstream/release", cwd=fork.folder)
    assert fork.git("rev-parse", "HEAD^@") == parents


@pytest.mark.settles
def test_a_pull_request_from_last_weeks_tip(fork):
    fork.begin_to_merge()
    fork.git("switch", "--create", "feature")
    fork.commit({"lib/feature.py": "F = 1\n"})
    fork.git("switch", "main")
    for week in range(3):
        fork.upstream_edits("lib/red.py", "reduce(x", "reduce(x.data")
        fork.a_week(settles=["lib/red.py"])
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
    fork.a_week()
    assert fork.read("lib/red.py") == kept


def test_a_line_beside_a_fix_that_the_fork_has_rejected(fork):
    fork.starts_from({"lib/red.py": LONG})
    fork.rebase()
    kept = fork.read("lib/red.py")
    fork.upstream_edits("lib/red.py", "    dist.barrier", "    x /= 2\n    dist.barrier")
    fork.git("merge", "upstream/main", expect=1)
    fork.commit({"lib/red.py": kept})
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    fork.a_week()
    assert fork.read("lib/red.py") == kept.replace("END = 1", "END = 2")


EDITS = {
    "on the fix": ("avg(x)", "avg(x, x.group)"),
    "beside the fix": ("    dist.barrier()", "    x /= 2\n    dist.barrier()"),
    "a comment on its import": ("import all_reduce_avg", "import all_reduce_avg  # mine"),
    "another name for the helper": ("import all_reduce_avg", "import all_reduce_avg, all_reduce_avg as mean_of"),
    "an import by hand": ("barrier()", "barrier()\n    from avgfix.plugin import all_reduce_avg as average"),
    "a helper of its own": ("from ._avgfix", "from lib.ours"),
    "a blank line": ("dist\n\nfrom", "dist\n\n\nfrom"),
}


@pytest.mark.parametrize(("old", "new"), EDITS.values(), ids=EDITS)
def test_what_the_fork_has_written_in_a_fixed_file_stays(old, new, fork):
    fork.starts_from({"lib/red.py": LONG})
    fork.begin_to_merge()
    fork.edit("lib/red.py", old, new)
    expected = fork.read("lib/red.py").replace("END = 1", "END = 2")
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    fork.a_week()
    assert fork.read("lib/red.py") == expected
    fork.upstream_edits("lib/red.py", "(x", "(y")
    fork.stops_at("lib/red.py")


@pytest.mark.parametrize("flags", [["--exclude=red.py"], ["--select=FSDP,FIX"]])
def test_a_fix_that_apply_would_not_make_now_stays(flags, fork):
    fork.starts_from({"lib/red.py": LONG})
    fork.begin_to_merge()
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    fork.a_week(*flags)
    assert "all_reduce_avg(x)" in fork.read("lib/red.py")


def test_a_fix_stays_if_the_fork_has_removed_the_import_that_its_site_had(merges, fork):
    fork.starts_from({"lib/red.py": TWO_SITES})
    fork.has_its_fixes(merges)
    fork.removes_the_import_of_the_second_site()
    fork.upstream_edits("lib/red.py", "END = 1", "END = 2")
    fork.a_week()
    assert "all_reduce_avg(t)" in fork.read("lib/red.py")


def test_an_own_site_that_is_not_fixed_yet(fork):
    fork.starts_from({"lib/red.py": LONG})
    fork.begin_to_merge()
    fork.commit({"lib/red.py": fork.read("lib/red.py") + OWN_SITE})
    fork.upstream_gets({"lib/new.py": SITE})
    fork.a_week()
    assert "safe_reduce_scatter" in fork.read("lib/red.py")


def test_upstream_takes_the_fixes_in(fork):
    fork.begin_to_merge()
    avgfix("apply", fork.upstream)
    fork.upstream_gets({})
    fork.a_week()
    fork.upstream_edits("lib/red.py", "import all_reduce_avg", "import all_reduce_avg  # upstream's")
    fork.a_week()


def test_a_tree_that_cannot_be_scanned_is_an_error_only_if_it_is_the_result(fork):
    fork.begin_to_merge()
    fork.upstream_gets({"lib/broken.py": SITE + "("})
    fork.merge_upstream()
    fork.upstream_gets({"lib/broken.py": SITE})
    fork.a_week()


def test_a_helper_that_upstream_imports(fork):
    fork.starts_from({"lib/coll.py": HELPER, "lib/work.py": "from lib.coll import all_reduce_avg\n"})
    fork.begin_to_merge()
    fork.assert_that_head_is_clean()


# ---- What a clean merge breaks ----


def test_upstream_uses_an_import_that_a_fix_has_dropped(merges, fork):
    fork.starts_from({"lib/red.py": ONLY_USE + "\n\n\nA = 1\n"})
    fork.has_its_fixes(merges)
    fork.upstream_edits("lib/red.py", "A = 1", "A = dist.get_rank()")
    assert "FIX001 nothing imports `dist`" in fork.a_week(expect=1).stdout
    fork.commit({"lib/red.py": "import torch.distributed as dist\n" + fork.read("lib/red.py")})
    fork.rebase()
    fork.assert_that_head_is_clean()


def test_upstreams_namesake_takes_no_call_of_the_forks_in_silence(fork):
    """Upstream cures its site with a function of its own, which returns a new tensor."""
    fork.starts_from({"lib/red.py": LONG})
    fork.commit({"lib/red.py": f"{LONG}\n\ndef own(x):\n    dist.all_reduce(x, op=dist.ReduceOp.AVG)\n"})
    fork.begin_to_merge()
    cured = LONG.replace("dist\n", "dist\n\nfrom lib.utils import all_reduce_avg\n", 1)
    cured = cured.replace("dist.all_reduce(x, op=dist.ReduceOp.AVG)", "x = all_reduce_avg(x)")
    fork.upstream_gets({"lib/red.py": cured, "lib/utils.py": "def all_reduce_avg(t):\n    return t.clone()\n"})
    fork.stops_at("lib/red.py")
    fork.shell("sed -i '/^[<=>]\\{7\\}/d' lib/red.py; git add lib/red.py")  # the person keeps both sides
    assert "names avgfix's helper, and also something else" in fork.go_on(expect=1).stdout
