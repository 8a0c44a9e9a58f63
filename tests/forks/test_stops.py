"""Each stop prints the way on, and that is followed to the letter: every command is taken from the text."""

import json
import re

import pytest

from tests.forks.fork import STEPS, SUBJECT, commands_in, with_a_division_before
from tests.support.processes import commit_all
from tests.support.trees import SITE, avgfix, write

FLAGS = ("--header", "Copyright 2026 Acme's", "--exclude", "./third party")
JOURNAL = ".git/avgfix-rebase.json"


@pytest.fixture
def conflicting(fork):
    """A fork with a vendored site, and a change that conflicts with upstream's."""
    fork.git("tag", "v1")
    fork.commit({"third party/red.py": SITE}, "--message=Vendor")
    fork.commit({"shared.txt": "ours\n"}, "--message=Ours\n\n#12 asked for it")
    fork.upstream_gets({"shared.txt": "theirs\n", "lib/new.py": SITE})
    return fork


def resolve(fork):
    fork.shell("echo both > shared.txt; git add shared.txt")


def assert_that_the_flags_have_counted(fork):
    assert fork.read("third party/red.py") == SITE and fork.is_clean()
    assert fork.read("lib/_avgfix.py").startswith("# Copyright 2026 Acme's\n")
    fork.assert_that_head_is_clean(*FLAGS[2:])


# ---- A conflict ----


@pytest.mark.parametrize("words", ["upstream/main", "--merge upstream/main", "--onto upstream/main...upstream/main v1"])
def test_resolve_add_and_continue(words, conflicting):
    fork = conflicting
    error = avgfix("rebase", *words.split(), *FLAGS, expect=2, cwd=fork.folder).stderr
    add, go_on, _ = commands_in(error)
    assert "resolve the conflict in shared.txt," in error
    assert fork.shell(go_on, expect=2).stderr == error
    fork.shell(f"echo both > shared.txt && {add} shared.txt && cd lib && {go_on}")
    assert_that_the_flags_have_counted(fork)
    assert fork.read("shared.txt") == "both\n" and "#12 asked for it" in fork.git("log", "--format=%B")
    assert fork.merges() == ("--merge" in words) and not (fork.folder / JOURNAL).exists()


def test_abort(merges, conflicting):
    fork = conflicting
    before = fork.state()
    *_, abort = commands_in(fork.stops_at("shared.txt", flags=[*FLAGS, *["--merge"] * merges]))
    assert "in progress" in fork.rebase(expect=2).stderr
    fork.shell(abort)
    assert fork.state() == before
    [again] = commands_in(fork.go_on(expect=2).stderr)
    assert fork.state() == before
    fork.shell(again, expect=2)
    resolve(fork)
    fork.go_on()
    assert_that_the_flags_have_counted(fork)
    assert fork.merges() == merges


def test_a_run_that_git_refused_is_not_started_again_on_another_commit(week):
    """A name such as HEAD~2 would mean something else by then."""
    hook = week.hook("pre-rebase", "exit 1")
    week.rebase(expect=2)
    hook.unlink()
    week.commit({"later.txt": ""})
    [again] = commands_in(week.go_on(expect=2).stderr)
    week.shell(again)
    week.assert_that_head_is_clean()


def test_the_user_lets_git_finish(merges, conflicting):
    conflicting.stops_at("shared.txt", flags=[*FLAGS, *["--merge"] * merges])
    resolve(conflicting)
    assert conflicting.succeeds("merge" if merges else "rebase", "--continue")
    assert "upstream/main" in conflicting.go_on().stdout
    assert_that_the_flags_have_counted(conflicting)


def test_flags_add_to_those_of_the_run(conflicting):
    conflicting.commit({"lib/npu.py": SITE, "lib/noted.py": "A = 1  # avgfix: ignore[AVG001]\n"})
    conflicting.stops_at("shared.txt", flags=[*FLAGS, "--strict"])
    conflicting.go_on("--exclude=npu.py", expect=2)
    resolve(conflicting)
    assert "FIX002" in conflicting.go_on(expect=1).stdout
    assert conflicting.read("lib/npu.py") == conflicting.read("third party/red.py") == SITE


@pytest.mark.parametrize("other", ["main", "release"], ids=["a later commit", "another branch"])
@pytest.mark.parametrize("has_finished", [False, True])
def test_the_flags_of_a_run_that_was_given_up_do_not_count_for_another_merge(has_finished, other, conflicting):
    fork = conflicting
    fork.stops_at("shared.txt", flags=[*FLAGS, "--merge"])
    fork.git("merge", "--abort")
    if other == "release":
        fork.git("-C", fork.upstream, "switch", "--create", "release", "HEAD^")
    fork.upstream_gets({"shared.txt": "later\n"})
    fork.git("merge", f"upstream/{other}", expect=1)
    resolve(fork)
    if has_finished:
        fork.git("commit", "--no-edit")
    fork.go_on()
    assert "all_reduce_avg" in fork.read("third party/red.py")


def test_nor_on_another_branch(conflicting):
    conflicting.stops_at("shared.txt", flags=FLAGS)
    conflicting.git("rebase", "--abort")
    conflicting.git("switch", "--create", "other")
    conflicting.go_on()
    assert "all_reduce_avg" in conflicting.read("third party/red.py")


def test_a_fix_that_is_not_staged_is_not_heads(conflicting):
    fork = conflicting
    fork.stops_at("shared.txt", flags=["--merge"])
    resolve(fork)
    avgfix("apply", fork.folder)
    error = fork.go_on(expect=2).stderr
    assert "commit or stash your changes to lib/new.py, lib/red.py, third party/red.py" in error
    commit_all(fork.folder)
    fork.shell(commands_in(error)[0])
    fork.assert_that_head_is_clean()


def test_staged_work_stays_out_of_the_commit_of_the_fixes(fork):
    write(fork.folder, {"staged.txt": "staged", "shared.txt": "edited"})
    fork.git("add", "staged.txt")
    assert "your changes to staged.txt." in fork.go_on(expect=2).stderr
    fork.git("commit", "--message=Mine")
    fork.go_on()
    assert fork.git("status", "--short") == "M shared.txt" and fork.subjects() == [SUBJECT, "Mine"]


def test_a_conflict_that_rerere_has_staged(conflicting):
    fork = conflicting
    fork.git("config", "rerere.enabled", "true")
    fork.git("config", "rerere.autoupdate", "true")
    fork.git("merge", "upstream/main", expect=1)
    fork.commit({"shared.txt": "both\n"})
    fork.git("reset", "--hard", "HEAD^")
    error = fork.rebase(expect=2).stderr
    assert "using previous resolution" in error
    fork.shell(commands_in(error.splitlines()[-1])[-2])
    assert fork.read("shared.txt") == "both\n"
    fork.assert_that_head_is_clean()


@pytest.mark.old_git
def test_an_old_git_gets_nothing_settled(merges, fork):
    fork.has_its_fixes(merges)
    fork.upstream_edits("lib/red.py", "(x", "(y")
    fork.stops_at("lib/red.py")
    fork.take_from("upstream/main", ["lib/red.py"])
    fork.go_on()
    fork.assert_that_head_is_clean()


def test_upstreams_lines_are_enough_where_a_fix_is_in_the_way(merges, fork):
    fork.starts_from({"lib/red.py": STEPS})
    fork.has_its_fixes(merges)
    fork.commit({"lib/red.py": fork.read("lib/red.py") + "MINE = 1\n"}, "--amend", "--no-edit")
    fork.upstream_edits("lib/red.py", "(x,", "(x.data,")
    assert "keep upstream's lines" in fork.stops_at("lib/red.py")
    sides = r"(?s)<<<<<<<.*?\n(.*?)=======\n(.*?)>>>>>>>.*?\n"
    write(fork.folder, {"lib/red.py": re.sub(sides, r"\2" if merges else r"\1", fork.read("lib/red.py"))})
    fork.git("add", "lib/red.py")
    fork.go_on()
    assert "all_reduce_avg(x.data)" in fork.read("lib/red.py") and "MINE" in fork.read("lib/red.py")
    fork.assert_that_head_is_clean()


# ---- After the user's own git ----


@pytest.mark.settles
@pytest.mark.parametrize("command", ["merge", "rebase", "pull --no-rebase", "pull --rebase"])
@pytest.mark.parametrize("stops", [False, True])
def test_after_the_users_own_git(command, stops, fork):
    fork.rebase()
    fork.upstream_gets({"lib/new.py": SITE, "lib/red.py": SITE.replace("(x", "(y" if stops else "(x")})
    names = ["upstream", "main"] if "pull" in command else ["upstream/main"]
    assert fork.succeeds(*command.split(), *names) != stops
    fork.go_on()
    fork.assert_that_head_is_clean()


def test_after_a_rebase_with_gits_older_backend(conflicting):
    conflicting.git("rebase", "--apply", "upstream/main", expect=1)
    conflicting.go_on(expect=2)
    resolve(conflicting)
    conflicting.go_on()
    assert conflicting.subjects() == [SUBJECT, "Ours", "Vendor"]


def test_an_interactive_rebase_keeps_to_its_list(fork):
    fork.commit({"mine.txt": ""}, "--message=First")
    fork.commit({"shared.txt": "ours\n"}, "--fixup=HEAD")
    fork.commit({"last.txt": ""}, "--message=Last")
    fork.upstream_gets({"shared.txt": "theirs\n"})
    fork.shell("git rebase -i --autosquash upstream/main", expect=1, GIT_SEQUENCE_EDITOR="sed -i '/Last/s/pick/edit/'")
    resolve(fork)
    assert "git has stopped again" in fork.go_on(expect=2).stderr
    fork.shell("echo edited > last.txt; git add last.txt")
    fork.go_on()
    assert fork.subjects() == [SUBJECT, "Last", "First"] and fork.read("last.txt") == "edited\n"


def test_a_merge_of_the_users_own_that_was_given_up(conflicting):
    conflicting.git("merge", "upstream/main", expect=1)
    conflicting.go_on(expect=2)
    conflicting.git("merge", "--abort")
    assert "start git again" in conflicting.go_on(expect=2).stderr
    conflicting.go_on()


def test_not_on_a_detached_head(conflicting):
    conflicting.git("switch", "--detach")
    conflicting.git("rebase", "upstream/main", expect=1)
    assert "HEAD is on no branch" in conflicting.go_on(expect=2).stderr


# ---- Other stops ----


@pytest.mark.parametrize("way", ["mend", "exclude"])
def test_a_file_that_cannot_be_scanned(way, fork):
    fork.upstream_gets({"lib/b.py": SITE + "("})
    error = fork.rebase("--header=Ours", expect=2).stderr
    assert "lib/b.py:7" in error and "add --exclude PATH" in error
    flags = ["--exclude=lib/b.py"] * (way == "exclude")
    if way == "mend":
        fork.commit({"lib/b.py": SITE})
    fork.shell(" ".join([commands_in(error)[0], *flags]))
    assert fork.read("lib/_avgfix.py").startswith("# Ours\n")
    fork.assert_that_head_is_clean(*flags)


def test_instead_of_onto_in_a_fork_that_merges(fork):
    fork.git("tag", "v1")
    fork.write_in_a_merge()
    fork.commit({"third party/red.py": SITE})
    fork.release("2", "version")
    before = fork.state()
    error = avgfix("rebase", "--onto", "v2", "v1", *FLAGS, expect=2, cwd=fork.folder).stderr
    assert "--onto would rewrite its history" in error and fork.state() == before
    assert "Merged v2 into main" in fork.shell(commands_in(error)[0]).stdout
    assert_that_the_flags_have_counted(fork)


@pytest.mark.parametrize(("text", "cause"), [("{", "damaged"), (json.dumps({"version": 2}), "a newer avgfix")])
def test_a_journal_that_cannot_be_read(text, cause, fork):
    write(fork.folder, {JOURNAL: text})
    error = fork.go_on(expect=2).stderr
    assert JOURNAL in error and cause in error
    fork.rebase()


def test_a_journal_of_version_1_opens(conflicting):
    """This text is frozen: it stands for a run that an earlier release has left stopped."""
    fork = conflicting
    tip, base = fork.git("rev-parse", "HEAD", "upstream/main").split()
    options = {"select": None, "ignore": None, "exclude": ["third party"], "helper": None, "header": FLAGS[1]}
    request = {"options": options, "strict": False, "upstream": "upstream/main", "onto": None, "merge": True}
    names = {"branch": "main", "tip": tip, "upstream": base, "base": base, "base_name": "upstream/main"}
    stored = {"version": 1, "request": request, **names, "merges": True, "is_under_way": True, "fixes": {}}
    write(fork.folder, {JOURNAL: json.dumps(stored)})
    fork.git("merge", "upstream/main", expect=1)
    resolve(fork)
    fork.go_on()
    assert_that_the_flags_have_counted(fork)


# ---- A backport that a fix hides from git ----


@pytest.fixture(params=["generated", "built on", "committed by hand"])
def backported(request, fork):
    """It has two backports. The one that is far from the fix, git knows by itself."""
    fork.starts_from({"lib/red.py": STEPS})
    if request.param == "committed by hand":
        avgfix("apply", fork.folder, *FLAGS[:2])
        commit_all(fork.folder)
    else:
        fork.rebase(*FLAGS[:2])
    if request.param == "built on":
        fork.edit("lib/red.py", "avg(x)", "avg(x, x.group)")
    fork.commit({"third party/red.py": SITE})
    fork.backports({"lib/red.py": STEPS + "    x /= 3\n"})
    fork.backports({"lib/red.py": with_a_division_before(1) + "    x /= 3\n"})
    return fork


def assert_upstreams_steps(fork):
    ours, theirs = ((folder / "lib/red.py").read_text() for folder in (fork.folder, fork.upstream))
    assert ours.partition("step(0)")[2] == theirs.partition("step(0)")[2]
    assert_that_the_flags_have_counted(fork)


@pytest.mark.parametrize("step", [7, None], ids=["moved", "reverted"])
def test_one_that_git_has_applied_again(step, backported):
    fork = backported
    fork.upstream_gets({"lib/red.py": with_a_division_before(step) + "    x /= 3\n", "lib/new.py": SITE})
    drop, go_on = commands_in(fork.rebase(*FLAGS, expect=1).stderr.splitlines()[-1])
    fork.shell(f"{drop} && {go_on}")
    assert_upstreams_steps(fork)


def test_one_that_git_stops_at(backported):
    fork = backported
    name = fork.git("rev-parse", "--short=12", "HEAD")
    fork.upstream_edits("lib/red.py", "x /= 2", "x /= 4")
    error = fork.rebase(*FLAGS, expect=2).stderr
    skip, go_on, _ = commands_in(error)
    assert name in error
    fork.shell(f"{skip} && {go_on}")
    assert_upstreams_steps(fork)


def test_one_that_a_persons_line_hides_in_a_fixed_file(fork):
    """git would apply it again with no fixes too, so the error does not blame them."""
    fork.starts_from({"lib/red.py": STEPS})
    fork.rebase()
    fork.edit("lib/red.py", "step(4)", "step(4, 'ours')")
    fork.backports({"lib/red.py": with_a_division_before(7)})
    fork.upstream_gets({"lib/red.py": STEPS})
    error = fork.rebase(expect=1).stderr.splitlines()[-1]
    assert "x /= 2" in fork.read("lib/red.py") and not re.search(r"\bfix\b", error)
    fork.shell(" && ".join(commands_in(error)))
    assert "x /= 2" not in fork.read("lib/red.py") and "'ours'" in fork.read("lib/red.py")
    fork.assert_that_head_is_clean()


def test_two_that_git_has_applied_again(fork):
    fork.starts_from({"lib/red.py": STEPS, "lib/other.py": STEPS.replace("mean", "other")})
    fork.rebase()
    for name in ("lib/red.py", "lib/other.py"):
        text = (fork.upstream / name).read_text()
        fork.backports({name: text.replace("    step(1)", "    x /= 2\n    step(1)")})
        fork.upstream_gets({name: text})
    commands = commands_in(fork.rebase(expect=1).stderr)
    assert len(commands) == 4
    fork.shell(" && ".join(commands))
    assert fork.subjects() == [SUBJECT]
