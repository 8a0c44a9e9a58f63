"""Which conflicts `rebase` settles by itself, and which it must leave to a person."""

import pytest

from tests.forks.fork import LONG, ONLY_USE, SUBJECT
from tests.support.processes import commit_all, git
from tests.support.trees import SITE, avgfix, sources, write

pytestmark = pytest.mark.settles

RED = "lib/red.py"
PADDING = "".join(f"\n\ndef pad{number}():\n    return {number}\n" for number in range(6))
HELPER = "def all_reduce_avg(tensor, group=None, async_op=False): ...\n"


def upstream_changes_the_site(fork, name=RED):
    fork.upstream_edits(name, "reduce(x", "reduce(x.data")


def assert_that_it_equals_a_patched_upstream(fork):
    avgfix("apply", fork.upstream)
    assert sources(fork.folder) == sources(fork.upstream)


# ---- Settled ----


@pytest.mark.parametrize("text", [SITE, ONLY_USE], ids=["import stays", "import is dropped"])
def test_upstream_changes_a_site(text, merges, fork):
    fork.starts_from({RED: text, "first.txt": ""})
    fork.has_its_fixes(merges)
    for _ in range(2):
        upstream_changes_the_site(fork)
        assert "fixed 0 sites" in fork.a_week(settles=[RED]).stdout
    assert_that_it_equals_a_patched_upstream(fork)


@pytest.mark.parametrize("change", ["deletes the file", "drops the AVG"])
def test_the_fix_goes_with_its_site(change, merges, fork):
    fork.starts_from({"lib/other.py": SITE.replace("mean", "other")})
    fork.has_its_fixes(merges)
    (fork.upstream / RED).unlink()
    fork.upstream_gets({RED: SITE.replace("AVG", "SUM")} if change == "drops the AVG" else {})
    fork.a_week(settles=[RED])
    assert_that_it_equals_a_patched_upstream(fork)


def test_a_commit_that_is_left_empty_goes(fork):
    fork.rebase()
    fork.upstream_gets({"lib/new.py": SITE.replace("mean", "new")})
    fork.rebase()
    fork.upstream_edits("lib/new.py", "AVG", "SUM")
    assert "Left out 1 commit" in fork.a_week(settles=["lib/new.py"]).stdout and fork.subjects() == [SUBJECT]


@pytest.mark.parametrize("who", ["fork", "upstream"])
def test_a_file_that_is_renamed(who, fork):
    fork.starts_from({RED: SITE + PADDING})
    fork.begin_to_merge()
    git(fork.folder if who == "fork" else fork.upstream, "mv", RED, "lib/blue.py")
    fork.commit({"mine.txt": ""})
    upstream_changes_the_site(fork, RED if who == "fork" else "lib/blue.py")
    fork.rebase()
    assert "all_reduce_avg(x.data)" in fork.read("lib/blue.py") and not (fork.folder / RED).exists()


def test_two_merge_bases(fork):
    fork.starts_from({"lib/other.py": SITE.replace("mean", "other")})
    git(fork.upstream, "switch", "--create", "side")
    fork.upstream_edits("lib/other.py", "(x", "(y")
    git(fork.upstream, "switch", "main")
    fork.upstream_edits(RED, "(x", "(y")
    fork.git("merge", "--no-ff", "--no-edit", "upstream/side")
    fork.begin_to_merge()
    git(fork.upstream, "merge", "--no-edit", "side")
    for name in (RED, "lib/other.py"):
        fork.upstream_edits(name, "(y", "(z")
    assert len(fork.git("merge-base", "--all", "HEAD", "upstream/main").split()) == 2
    fork.a_week(settles=[RED, "lib/other.py"])


def test_files_that_git_checks_out_with_crlf(merges, fork):
    fork.upstream_gets({".gitattributes": "*.py text eol=crlf\n"})
    fork.shell("git merge upstream/main && rm -r lib && git checkout lib")
    fork.has_its_fixes(merges)
    upstream_changes_the_site(fork)
    fork.a_week(settles=[RED])
    assert b"all_reduce_avg(x.data)\r\n" in (fork.folder / RED).read_bytes()


@pytest.mark.parametrize("name", ["lib/a b*.py", "lib/:é\n.py"])
def test_a_name_that_is_no_plain_word(name, fork):
    fork.starts_from({name: SITE.replace("mean", "other")})
    fork.rebase()
    upstream_changes_the_site(fork, name)
    fork.rebase()
    assert_that_it_equals_a_patched_upstream(fork)


def test_a_script_that_is_python_only_since_it_parses(fork):
    (write(fork.upstream, {"train": f"#!/usr/bin/env -S uv run\nimport lib\n{SITE}"}) / "train").chmod(0o755)
    fork.starts_from({})
    fork.rebase()
    upstream_changes_the_site(fork, "train")
    fork.a_week(settles=["train"])


@pytest.mark.parametrize("heeds_modes", ["true", "false"])
@pytest.mark.parametrize(("old", "new"), [(0o644, 0o755), (0o755, 0o644)], ids=oct)
def test_upstreams_mode_arrives(old, new, heeds_modes, merges, fork):
    (fork.upstream / RED).chmod(old)
    fork.starts_from({"first.txt": ""})
    fork.git("config", "core.fileMode", heeds_modes)
    fork.has_its_fixes(merges)
    (fork.upstream / RED).chmod(new)
    upstream_changes_the_site(fork)
    fork.rebase()
    assert fork.git("ls-tree", "HEAD", RED).startswith(f"100{new:o}") and fork.is_clean()


@pytest.mark.parametrize("cleanup", ["default", "strip"])
def test_a_settled_commit_keeps_its_message_and_its_author(cleanup, fork, monkeypatch):
    avgfix("apply", fork.folder)
    write(fork.folder, {"mine.txt": ""})
    fork.git("add", "--all")
    fork.git("commit", "--cleanup=verbatim", "--message=Run on XPU\n\n\n#1234 explains why.  \n")
    written = fork.git("log", "-1", "--format=%an %at %B.")
    fork.git("config", "commit.cleanup", cleanup)
    fork.hook("pre-commit", "exit 1")  # which git does not run for a commit that it replays
    monkeypatch.setenv("GIT_AUTHOR_NAME", "bot")
    upstream_changes_the_site(fork)
    fork.rebase()
    assert fork.git("log", "--format=%an %at %B.", "upstream/main..") == written


@pytest.mark.parametrize("cleanup", ["default", "scissors"])
def test_a_settled_merge_keeps_its_message(cleanup, fork):
    fork.rebase()
    upstream_changes_the_site(fork)
    fork.git("config", "commit.cleanup", cleanup)
    fork.git("merge", "--message=Sync\n\n#1234 explains why.", "upstream/main", expect=1)
    fork.go_on()
    assert fork.git("log", "-1", "--format=%B") == "Sync\n\n#1234 explains why."


def test_only_the_real_conflict_is_left(merges, fork):
    fork.starts_from({"lib/conf.py": f"{SITE}X = 0\n"})
    fork.has_its_fixes(merges)
    fork.commit({"lib/conf.py": fork.read("lib/conf.py") + "Y = 1\n"}, "--amend", "--no-edit")
    fork.upstream_edits("lib/conf.py", "X = 0", "X = 2")
    upstream_changes_the_site(fork)
    fork.stops_at("lib/conf.py")
    assert "all_reduce_avg(x.data)" in fork.git("show", f":{RED}")


def test_a_file_that_both_have_added_is_no_obstacle(fork):
    fork.begin_to_merge()
    fork.commit({"lib/both.py": f"{SITE}A = 1\n"})
    fork.upstream_gets({"lib/both.py": f"{SITE}A = 2\n"})
    upstream_changes_the_site(fork)
    fork.stops_at("lib/both.py")


def test_a_conflict_in_the_settings_is_no_obstacle(fork):
    """With a guess at the line length, this call would not be joined as it was."""
    settings = "[tool.avgfix]\n[tool.ruff]\nline-length = 30\n# {}\n"
    call = SITE.replace("(x, op=dist.ReduceOp.AVG)", "(\n        x, op=dist.ReduceOp.AVG, group=x.the_group\n    )")
    fork.starts_from({"pyproject.toml": settings.format("base"), RED: call})
    fork.begin_to_merge()
    fork.commit({"pyproject.toml": settings.format("ours")})
    fork.upstream_gets({"pyproject.toml": settings.format("theirs"), RED: call.replace("the_group", "other_group")})
    fork.stops_at("pyproject.toml")


def test_the_settings_are_those_that_the_branch_had(fork):
    """A later commit turns a rule off, so to settle the generated commit below it must not use that rule."""
    fork.starts_from({RED: SITE + PADDING})
    fork.rebase()
    fork.commit({"pyproject.toml": '[tool.avgfix]\nignore = ["FSDP"]\n'})
    sharding = "\n\ndef shard(m):\n    from torch.distributed.fsdp import fully_shard\n\n    fully_shard(m)\n"
    fork.upstream_gets({RED: SITE.replace("(x", "(y") + PADDING + sharding})
    fork.a_week(settles=[RED])
    assert "force_sum" not in fork.read(RED)


def test_settings_that_are_a_link(fork):
    (write(fork.folder, {"ours.toml": '[tool.avgfix]\nhelper = "acme"\n'}) / "pyproject.toml").symlink_to("ours.toml")
    commit_all(fork.folder)
    fork.begin_to_merge()
    upstream_changes_the_site(fork)
    fork.a_week(settles=[RED])


def test_upstream_adopts_avgfix_with_a_helper_of_its_own(merges, fork):
    fork.has_its_fixes(merges)
    write(fork.upstream, {"lib/coll.py": HELPER, "pyproject.toml": '[tool.avgfix]\nhelper = "lib.coll"\n'})
    avgfix("apply", fork.upstream)
    fork.upstream_gets({})
    fork.a_week(settles=[RED])
    assert fork.read(RED) == (fork.upstream / RED).read_text()


def test_the_runs_flags_count(merges, fork):
    fork.rebase("--helper=vendor.coll")
    upstream_changes_the_site(fork)
    fork.rebase("--helper=vendor.coll", *["--merge"] * merges)
    assert "from vendor.coll import" in fork.read(RED)


def test_code_that_is_not_scanned_is_no_obstacle(fork):
    fork.rebase()
    fork.upstream_gets({"train.ipynb": SITE, RED: SITE.replace("(x", "(y")})
    result = fork.rebase(expect=2)
    assert "settled" in result.stdout and "train.ipynb: this may hold a site" in result.stderr


def test_the_forks_next_commit_needs_an_import_that_the_new_fix_drops(fork):
    fork.starts_from({RED: ONLY_USE + PADDING + "\n\ndef sync():\n    dist.barrier()\n" + PADDING})
    fork.rebase()
    fork.commit({RED: fork.read(RED) + "\n\ndef rank():\n    return dist.get_rank()\n"})
    fork.upstream_edits(RED, "dist.barrier()", "pass")
    upstream_changes_the_site(fork)
    assert "FIX001 nothing imports `dist`" in fork.rebase(expect=1).stdout


# ---- Left to a person ----


def test_a_side_that_holds_a_line_of_a_persons(merges, fork):
    fork.starts_from({RED: LONG})
    fork.has_its_fixes(merges)
    fork.commit({RED: fork.read(RED) + "MINE = 1\n"}, "--amend", "--no-edit")
    upstream_changes_the_site(fork)
    fork.stops_at(RED)


def test_a_side_whose_mode_a_person_has_changed(fork):
    fork.begin_to_merge()
    (fork.folder / RED).chmod(0o755)
    commit_all(fork.folder)
    upstream_changes_the_site(fork)
    fork.stops_at(RED)


def test_a_side_that_has_only_some_of_the_fixes(fork):
    """`apply` makes the same of it as of the base. But a person may have left that site as it is on purpose."""
    fork.starts_from({RED: LONG + "\n\ndef other(t):\n    dist.all_reduce(t, op=dist.ReduceOp.AVG)\n"})
    fork.begin_to_merge()
    fork.edit(RED, "all_reduce_avg(t)", "dist.all_reduce(t, op=dist.ReduceOp.AVG)")
    upstream_changes_the_site(fork)
    fork.stops_at(RED)


def test_a_file_that_the_fork_has_moved_and_upstream_has_deleted(merges, fork):
    fork.starts_from({RED: SITE + PADDING})
    if merges:
        fork.begin_to_merge()
    else:
        avgfix("apply", fork.folder)
    fork.git("mv", RED, "lib/xpu_red.py")
    commit_all(fork.folder)
    (fork.upstream / RED).unlink()
    fork.upstream_gets({})
    fork.stops_at("lib/xpu_red.py")
    assert "all_reduce_avg" in fork.read("lib/xpu_red.py")


def test_what_rerere_has_replayed(fork):
    fork.git("config", "rerere.enabled", "true")
    fork.begin_to_merge()
    upstream_changes_the_site(fork)
    fork.git("merge", "upstream/main", expect=1)
    resolved = fork.git("show", f"HEAD:{RED}").replace("avg(x)", "avg(x.xpu())") + "\n"
    fork.commit({RED: resolved})
    fork.git("reset", "--hard", "HEAD^")
    fork.stops_at(RED)
    assert fork.read(RED) == resolved


def test_rerere_may_replay_what_avgfix_has_settled(fork):
    fork.git("config", "rerere.enabled", "true")
    fork.begin_to_merge()
    upstream_changes_the_site(fork)
    fork.rebase()
    fork.git("reset", "--keep", "ORIG_HEAD")
    fork.rebase()
    assert_that_it_equals_a_patched_upstream(fork)


@pytest.mark.parametrize("deed", ["echo '# my note' >>", "rm"])
def test_a_file_that_the_user_has_started_on(deed, fork):
    fork.starts_from({"lib/other.py": SITE.replace("mean", "other")})
    fork.begin_to_merge()
    for name in (RED, "lib/other.py"):
        upstream_changes_the_site(fork, name)
    fork.git("merge", "upstream/main", expect=1)
    fork.shell(f"{deed} lib/other.py")
    started = sources(fork.folder).get("lib/other.py")
    fork.go_on(expect=2)
    assert fork.conflicts() == ["lib/other.py"] and sources(fork.folder).get("lib/other.py") == started
    fork.take_from("MERGE_HEAD", ["lib/other.py"])
    fork.go_on()
    assert_that_it_equals_a_patched_upstream(fork)


def test_nothing_is_written_through_a_link(fork, tmp_path):
    fork.begin_to_merge()
    outside = write(tmp_path / "elsewhere", {"red.py": SITE}) / "red.py"
    (fork.upstream / RED).unlink()
    (fork.upstream / RED).symlink_to(outside)
    fork.upstream_gets({})
    assert "settled" not in fork.rebase(expect=2).stdout and outside.read_text() == SITE


def test_a_tree_that_cannot_be_scanned_is_named(fork):
    fork.rebase()
    fork.upstream_gets({"lib/broken.py": SITE + "(", RED: SITE.replace("(x", "(y")})
    assert "lib/broken.py:7: cannot parse" in fork.stops_at(RED)
    fork.go_on("--exclude=broken.py")
    assert "all_reduce_avg(y)" in fork.read(RED)


def test_a_conflict_between_links_is_no_obstacle(fork):
    def link(folder, name):
        (folder / "lib/linked.py").unlink(missing_ok=True)
        (folder / "lib/linked.py").symlink_to(write(fork.upstream.parent / "AVG", {name: ""}) / name)

    link(fork.upstream, "base.py")
    fork.begin_to_merge()
    link(fork.folder, "ours.py")
    commit_all(fork.folder)
    link(fork.upstream, "theirs.py")
    upstream_changes_the_site(fork)
    fork.stops_at("lib/linked.py")


def test_a_moved_file_whose_new_path_only_one_of_two_merge_bases_has(fork):
    fork.starts_from({RED: SITE + PADDING, "lib/old.py": "A = 1\n"})
    git(fork.upstream, "switch", "--create", "side")
    (fork.upstream / "lib/old.py").unlink()
    fork.upstream_gets({})
    git(fork.upstream, "switch", "main")
    fork.git("merge", "--no-ff", "--no-edit", "upstream/side")
    fork.begin_to_merge()
    fork.git("mv", RED, "lib/old.py")
    commit_all(fork.folder)
    git(fork.upstream, "merge", "--no-edit", "side")
    (fork.upstream / RED).unlink()
    fork.upstream_gets({})
    fork.stops_at("lib/old.py")
