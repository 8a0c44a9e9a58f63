"""After a signal, a failing hook or a full disk, the printed way leads to the end, and nothing is lost."""

import signal
import sys

import pytest

from avgfix.errors import AvgfixError
from avgfix.forks import stops
from tests.forks.fork import SUBJECT, commands_in
from tests.support.processes import AS_A_USER
from tests.support.trees import SITE, write


def assert_the_end(fork):
    assert fork.read("mine.txt") == "kept" and "Our work" in fork.subjects() and fork.is_clean()
    assert fork.git("show", "--format=%s", "--name-only").splitlines() == [SUBJECT, "", "lib/new.py"]
    fork.assert_that_head_is_clean()


def follow(fork, error):
    """Run the commands that the last line advises, up to avgfix's own."""
    advice = error.splitlines()[-1].rpartition("See to what it says above")[2].partition("or give up with")[0]
    return fork.shell(" && ".join(commands_in(advice)), expect=None)


# ---- Hooks ----


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("pre-rebase", []),
        ("pre-commit", []),
        ("commit-msg", []),
        ("pre-merge-commit", ["--merge"]),
        ("commit-msg", ["--merge"]),
    ],
)
def test_a_hook_that_fails(name, flags, week):
    hook = week.hook(name, "printf 'no \\033[31mluck\\n'; exit 1")
    for error in (week.rebase(*flags, expect=2).stderr, week.go_on(expect=None if flags else 2).stderr):
        assert "no \\x1b[31mluck\n" in error or (name == "pre-merge-commit" and not error)
    hook.unlink()
    week.go_on()
    assert_the_end(week)


def test_a_new_copy_of_the_plugin_is_no_obstacle_to_the_next_try(fork):
    hook = fork.hook("pre-commit", "exit 1")
    error = fork.rebase(expect=2).stderr
    hook.unlink()
    assert "Fixed 1 site" in follow(fork, error).stdout
    fork.assert_that_head_is_clean()


@pytest.mark.parametrize("edit", ["echo 'MINE = 1' >> lib/new.py; git add lib/new.py", "echo 'MINE = 1' >> lib/new.py"])
def test_an_edit_of_a_fix_that_is_not_committed_yet_is_kept(edit, week):
    hook = week.hook("pre-commit", "exit 1")
    week.rebase(expect=2)
    hook.unlink()
    week.shell(edit)
    assert "commit or stash your changes to lib/new.py" in week.go_on(expect=2).stderr
    week.git("commit", "--all", "--message=Mine")
    week.go_on()
    assert "MINE" in week.read("lib/new.py")
    week.assert_that_head_is_clean()


def test_an_edit_that_only_the_index_has_is_kept(week):
    week.hook("pre-commit", "exit 1")
    week.rebase(expect=2)
    week.shell("cp lib/new.py ..; echo 'MINE = 1' >> lib/new.py; git add lib/new.py; cp ../new.py lib")
    week.go_on(expect=2)
    assert "MINE" in week.git("show", ":lib/new.py")


# ---- What is in git's way ----


@pytest.mark.parametrize("obstacle", ["lib/new.py", ".git/index.lock"])
def test_an_untracked_file_or_a_lock(obstacle, merges, week):
    write(week.folder, {obstacle: "mine"})
    error = week.rebase(*["--merge"] * merges, expect=2).stderr
    assert week.read(obstacle) == "mine" and "mine.txt" in week.git("ls-files")
    (week.folder / obstacle).unlink()
    assert follow(week, error).returncode == 0
    assert_the_end(week)


def test_an_untracked_file_in_the_way_of_a_commit_that_is_replayed(week):
    week.commit({"once.txt": ""}, "--message=Add")
    week.git("rm", "once.txt")
    week.git("commit", "--message=Remove")
    write(week.folder, {"once.txt": "mine"})
    error = week.rebase(expect=2).stderr
    assert "Then run `avgfix rebase --continue`" in error  # to start again would lose the conflicts resolved so far
    (week.folder / "once.txt").unlink()
    assert follow(week, error).returncode == 0
    assert week.subjects() == [SUBJECT, "Remove", "Add", "Our work", SUBJECT]


def test_a_fix_that_cannot_be_written(week):
    week.git("rebase", "upstream/main")
    (week.folder / "lib").chmod(0o555)
    error = week.run_the_guide(expect=2, before=AS_A_USER).stderr
    assert "lib/new.py: cannot write" in error and week.is_clean()
    (week.folder / "lib").chmod(0o755)
    follow(week, error)
    assert_the_end(week)


@pytest.mark.parametrize("large_file_is", ["upstream's", "the fork's"])
def test_a_disk_that_fills(large_file_is, merges, week, tmp_path):
    large = {"lib/a.txt": "new\n", "lib/y.txt": "large\n" * 400_000, "shared.txt": "changed\n"}
    if large_file_is == "upstream's":
        week.upstream_gets(large)
    else:  # a rebase writes it on the way
        week.commit(large, "--message=Large")
        week.commit({"lib/y.txt": "small\n"}, "--message=Small")
    (tmp_path / "small").mkdir()
    script = f"""
        mount -t tmpfs -o size=2m tmpfs ../small && cp -r . ../small/fork && cd ../small/fork || exit 9
        avgfix rebase upstream/main {"--merge" * merges}; code=$?
        cp -r . {tmp_path}/roomy; exit $code
    """
    result = week.shell(script, expect=None, before=["unshare", "--map-root-user", "--mount"])
    week.folder = tmp_path / "roomy"
    assert result.returncode == (0 if merges and large_file_is == "the fork's" else 2)
    if result.returncode:
        result = follow(week, result.stderr)
    assert result.returncode == 0 and week.read("shared.txt") == "changed\n"
    assert_the_end(week)


def test_what_a_person_writes_while_git_runs_is_not_taken_for_half_written(week):
    write(week.folder, {"lib/new.py": ""})
    week.hook("pre-rebase", "echo mine > lib/red.py; exit 1")
    week.rebase(expect=2)
    assert week.read("lib/red.py") == "mine\n" and week.read("lib/new.py") == ""
    error = week.go_on(expect=2).stderr
    week.shell("rm lib/new.py .git/hooks/pre-rebase")
    assert follow(week, error).returncode == 0 and week.git("show", "stash:lib/red.py") == "mine"
    assert_the_end(week)


def test_nor_is_an_untracked_file_in_a_folder_that_upstream_starts_to_track(week):
    week.upstream_gets({"notes/theirs.txt": ""})
    week.commit({"notes/mine.txt": "old"}, "--message=Add")
    week.git("rm", "notes/mine.txt")
    week.git("commit", "--message=Remove")
    write(week.folder, {"notes/mine.txt": "o"})
    week.rebase(expect=2)
    assert week.read("notes/mine.txt") == "o"


def test_nor_is_a_file_that_a_person_has_deleted_at_a_stop(week):
    week.commit({"shared.txt": "ours\n"})
    week.upstream_gets({"shared.txt": "theirs\n"})
    week.stops_at("shared.txt")
    week.shell("echo both > shared.txt; git add shared.txt; rm mine.txt")
    week.go_on(expect=2)
    assert week.git("status", "--short") == "D mine.txt"


def test_staged_work_is_not_taken_for_a_merge_that_was_cut_short(week):
    week.shell("echo mine > new.txt && git add new.txt && git stash")
    write(week.folder, {"lib/new.py": "in the way"})
    week.rebase("--merge", expect=2)
    week.git("stash", "pop")
    assert "git stash" in commands_in(week.go_on(expect=2).stderr) and week.git("show", ":new.txt") == "mine"


def test_a_merge_that_git_has_noted_and_not_made_is_not_committed(week):
    """git 2.39 does that if the index is locked."""
    write(week.folder / ".git", {"MERGE_HEAD": week.git("rev-parse", "upstream/main") + "\n", "MERGE_MSG": "Merge\n"})
    assert "git merge --abort" in commands_in(week.go_on(expect=2).stderr) and not week.is_rebased()


def test_a_merge_in_which_a_person_has_kept_all_of_the_forks(fork):
    fork.commit({"shared.txt": "ours\n"})
    fork.upstream_gets({"shared.txt": "theirs\n"})
    fork.stops_at("shared.txt", flags=["--merge"])
    fork.take_from("HEAD", ["shared.txt"])
    fork.go_on()
    fork.assert_that_head_is_clean()


# ---- Signals ----


@pytest.mark.slow
@pytest.mark.parametrize("name", ["INT", "TERM", "KILL"])
@pytest.mark.parametrize(
    ("hook", "flag"),
    [
        ("pre-rebase", ""),
        ("post-checkout", ""),
        ("prepare-commit-msg", ""),
        ("post-commit", ""),
        ("pre-commit", ""),
        pytest.param("pre-merge-commit", "--merge", marks=pytest.mark.settles),
        ("post-merge", "--merge"),
    ],
)
def test_a_signal_to_avgfix_and_git(hook, flag, name, week):
    """A terminal sends it to the whole group of processes."""
    week.hook(hook, f'rm "$0"; kill -{name} 0')
    result = week.shell(f"exec avgfix rebase upstream/main {flag}", -signal.SIGKILL if name == "KILL" else 130)
    if name == "KILL":
        result = week.shell("avgfix rebase --continue", expect=None)
    for _ in range(2):
        if result.returncode:
            assert "Traceback" not in result.stderr
            result = follow(week, result.stderr)
    assert result.returncode == 0, result.stderr
    assert_the_end(week)
    assert week.subjects().count(SUBJECT) == 2


def test_ctrl_c_while_the_advice_for_a_stop_is_worked_out(week):
    week.commit({"shared.txt": "ours\n"})
    week.upstream_gets({"shared.txt": "theirs\n"})
    stop_in, interruptions = stops.stop_in, [signal.SIGINT]

    def interrupted(git):
        if isinstance(sys.exc_info()[1], AvgfixError) and interruptions:
            signal.raise_signal(interruptions.pop())
        return stop_in(git)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stops, "stop_in", interrupted)
        error = week.rebase(expect=130).stderr
    assert commands_in(error) == ["avgfix rebase --continue", "git rebase --abort"]


@pytest.mark.slow
def test_a_kill_between_two_steps_of_git_loses_no_commit(week):
    """git has struck "Our work" off its list, and has not yet touched a file."""
    week.hook("post-commit", 'rm "$0"; kill -KILL 0')
    week.shell("exec avgfix rebase upstream/main", -signal.SIGKILL)
    week.shell("cd .git/rebase-merge && cat git-rebase-todo >> done && : > git-rebase-todo")
    error = week.go_on(expect=2).stderr
    assert follow(week, error).returncode == 0
    assert_the_end(week)


@pytest.mark.slow
def test_a_kill_before_git_has_gone_to_the_new_base(week):
    week.hook("post-checkout", 'rm "$0"; kill -KILL 0')
    week.shell("exec avgfix rebase upstream/main", -signal.SIGKILL)
    week.git("checkout", "main")
    assert follow(week, week.go_on(expect=2).stderr).returncode == 0
    assert_the_end(week)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_to_avgfix_alone_lets_git_finish(name, week):
    result = week.run_with_a_hand_on_git("--onto", f"sleep 0.3; kill -{name} $PPID; sleep 0.5", expect=130)
    assert week.is_rebased() and follow(week, result.stderr).returncode == 0
    assert_the_end(week)


@pytest.mark.slow
def test_a_hang_up_does_not_stop_a_run_under_nohup(week):
    week.run_with_a_hand_on_git("commit", "kill -HUP $PPID", before=["nohup"])
    assert_the_end(week)


@pytest.mark.slow
@pytest.mark.settles
def test_a_kill_at_each_write_of_avgfixs_own(fork):
    fork.rebase()
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y"), "new/__init__.py": "", "new/red.py": SITE})
    expected = fork.copy()
    expected.rebase()
    for number in range(1, 100, 2):
        trial = fork.copy()
        script = f"exec python -m tests.support.interrupted 9 {number} rebase upstream/main"
        if not trial.shell(script, expect=None).returncode:
            break
        trial.go_on()
        if not trial.is_rebased():  # the kill came before the run had begun
            trial.rebase()
        assert trial.git("rev-parse", "HEAD^{tree}") == expected.git("rev-parse", "HEAD^{tree}")
        assert trial.is_clean()
    assert number > 10
