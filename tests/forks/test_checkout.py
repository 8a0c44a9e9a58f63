"""What `rebase` does to the user's branch, index, files and work trees, wherever it runs and whatever fails."""

import os
import signal

import pytest

from tests.forks.fork import SUBJECT
from tests.support.processes import AS_A_USER, git
from tests.support.trees import SITE, found, write


@pytest.fixture
def week(fork):
    """A fork that has its fixes and a commit, and an upstream that has gone on."""
    fork.rebase()
    fork.commit({"mine.txt": "kept"})
    fork.upstream_gets({"lib/new.py": SITE, "lib/red.py": SITE + "A = 1\n"})
    return fork


def leave_work_uncommitted(fork):
    write(fork.folder, {"staged.txt": "staged", "shared.txt": "edited", "untracked.txt": "new"})
    fork.git("add", "staged.txt")


def assert_an_ordinary_result(fork):
    assert fork.git("status", "--short").splitlines() == ["M shared.txt", "A  staged.txt", "?? untracked.txt"]
    assert fork.subjects() == [SUBJECT, "Our work"] and fork.is_rebased() and fork.read("shared.txt") == "edited"
    assert "all_reduce_avg" in fork.read("lib/new.py") and fork.git("branch", "--show-current") == "main"


# ---- Where it runs ----


@pytest.mark.parametrize("become", ["become_a_submodule", "become_a_linked_work_tree"])
def test_as_an_alias(become, week):
    getattr(week, become)()
    leave_work_uncommitted(week)
    week.run_as_an_alias()
    assert_an_ordinary_result(week)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("GIT_DIR", ".git"),
        ("GIT_WORK_TREE", "."),
        ("GIT_INDEX_FILE", ".git/index"),
        ("GIT_COMMON_DIR", ".git"),
        ("GIT_OBJECT_DIRECTORY", ".git/objects"),
    ],
)
@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_variable_that_says_where_the_repository_is(name, path, is_absolute, week):
    leave_work_uncommitted(week)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(name, str(week.folder / path) if is_absolute else path)
        week.rebase()
    assert_an_ordinary_result(week)


def test_what_dash_c_passes_on_still_counts(week, monkeypatch):
    monkeypatch.delenv("GIT_COMMITTER_NAME")
    week.shell("git -c user.name=bot -c alias.weekly='!avgfix rebase upstream/main' weekly")
    assert week.git("log", "--format=%cn", "upstream/main..").split() == ["bot", "bot"]


@pytest.mark.parametrize("condition", ["onbranch:main", "gitdir:{folder}/.git"])
@pytest.mark.parametrize("merges", [False, True])
def test_an_identity_and_signing_that_are_set_for_this_branch_or_folder_alone(
    condition, merges, week, tmp_path, monkeypatch
):
    signer = "#!/bin/sh\ncat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo sealed\n"
    settings = f"[user]\nemail = work@example.invalid\n[commit]\ngpgSign\n[gpg]\nprogram = {tmp_path}/sign\n"
    (write(tmp_path, {"sign": signer, "work.inc": settings}) / "sign").chmod(0o755)
    if merges:
        week.merge_upstream()
        week.upstream_gets({"lib/red.py": SITE.replace("(x", "(y")})
    monkeypatch.delenv("GIT_COMMITTER_EMAIL")
    week.git("config", "user.email", "home@example.invalid")
    week.git("config", f"includeIf.{condition.format(folder=week.folder)}.path", tmp_path / "work.inc")
    week.rebase()
    made = week.git("rev-list", "HEAD", "^ORIG_HEAD", "^upstream/main").split()
    commits = [week.git("cat-file", "commit", name) for name in made]
    assert commits and all("committer test <work@" in commit and "gpgsig sealed" in commit for commit in commits)


@pytest.mark.new_git
def test_relative_paths_of_work_trees_add_no_extension_to_the_repository(week):
    week.git("config", "worktree.useRelativePaths", "true")
    before = week.read(".git/config")
    week.rebase()
    assert week.read(".git/config") == before


def test_a_setting_that_names_the_work_tree_of_them_all(week):
    week.git("config", "extensions.worktreeConfig", "true")
    week.git("config", "core.worktree", week.folder)
    leave_work_uncommitted(week)
    week.rebase()
    assert_an_ordinary_result(week)


def test_a_git_that_leads_back_to_the_users_repository(week):
    leave_work_uncommitted(week)
    before = week.state()
    error = week.run_with_a_hand_on_git("", f"export GIT_DIR={week.folder}/.git", expect=2).stderr
    assert "takes the temporary work tree for" in error and week.state() == before


def test_a_sparse_checkout(week):
    week.git("sparse-checkout", "init", "--cone")
    week.rebase()
    assert "all_reduce_avg" in week.git("show", "main:lib/new.py") and not (week.folder / "lib").exists()


def test_other_branches_and_work_trees_stay(week, tmp_path):
    trial = tmp_path / "avgfix-rebase-trial/fork"
    week.git("worktree", "add", "--detach", trial)
    write(trial, {"wip.py": "A = 1\n"})
    week.git("branch", "backup")
    week.git("config", "rebase.updateRefs", "true")
    backup = week.git("rev-parse", "backup")
    week.rebase()
    assert week.git("rev-parse", "backup") == backup and (trial / "wip.py").exists()


@pytest.mark.slow
def test_a_second_run_waits_for_the_first(week, tmp_path):
    second = f"cd {week.folder} && PATH=${{PATH#*:}} timeout 3 avgfix rebase upstream/main; echo $? > {tmp_path}/status"
    week.run_with_a_hand_on_git("add --force", f"({second}) < /dev/null")
    assert (tmp_path / "status").read_text() == "124\n" and week.subjects() == [SUBJECT, "Our work"]


def test_a_fixup_is_not_squashed_into_the_generated_commit(week):
    week.commit({"mine.txt": "better"}, "--fixup=HEAD^")
    week.git("config", "rebase.autoSquash", "true")
    week.rebase()
    assert week.read("mine.txt") == "better" and week.subjects() == [SUBJECT, f"fixup! {SUBJECT}", "Our work"]


def test_hooks_run_only_for_the_move(week, tmp_path):
    for name in ("pre-commit", "post-commit", "pre-rebase", "post-checkout"):
        hook = write(week.folder / ".git/hooks", {name: f"#!/bin/sh\necho {name} >> {tmp_path}/ran\nexit 1\n"}) / name
        hook.chmod(0o755)
    week.rebase()
    assert (tmp_path / "ran").read_text() == "post-checkout\n" and week.is_rebased()


def test_a_hook_sees_a_pattern_as_it_does_under_git(week, tmp_path):
    script = f'#!/bin/sh\ngit diff --name-only "$1" "$2" -- "lib/n*.py" > {tmp_path}/seen\n'
    (write(week.folder / ".git/hooks", {"post-checkout": script}) / "post-checkout").chmod(0o755)
    week.rebase()
    assert (tmp_path / "seen").read_text() == "lib/new.py\n"


@pytest.mark.new_git
def test_hooks_in_the_configuration_run_only_for_the_move(week, tmp_path):
    for name in ("pre-commit", "post-commit", "pre-rebase", "post-checkout"):
        week.git("config", f"hook.Our.{name}.event", name)
        week.git("config", f"hook.Our.{name}.command", f"echo {name} >> {tmp_path}/ran; true")
    week.rebase()
    assert (tmp_path / "ran").read_text() == "post-checkout\n"


@pytest.mark.parametrize("refs", ["files", pytest.param("reftable", marks=pytest.mark.new_git)])
@pytest.mark.parametrize("command", ["cherry-pick", "revert", "merge", "rebase", "am"])
def test_an_unfinished_operation_is_not_cancelled(command, refs, fork, tmp_path):
    if refs == "reftable":
        fork.folder = tmp_path / "reftable"
        git(tmp_path, "clone", "--ref-format=reftable", "--origin=upstream", "upstream", fork.folder)
    fork.commit({"shared.txt": "ours\n"})
    fork.upstream_gets({"shared.txt": "theirs\n"})
    argument = fork.git("format-patch", "-1", "-o", tmp_path, "upstream/main") if command == "am" else "upstream/main"
    assert git(fork.folder, command, argument, expect=None).returncode
    fork.git("checkout", "HEAD", "--", "shared.txt")
    assert "finish or abort the rebase or merge that is in progress" in fork.is_refused()
    fork.git(command, "--abort")


# ---- Files that git converts ----


@pytest.mark.parametrize("merges", [False, True])
@pytest.mark.parametrize("changed", ["new.txt", "tutorial.txt"])
def test_a_clean_filter_that_would_change_a_file_of_upstreams(changed, merges, week):
    week.upstream_gets({"tutorial.txt": "cell\noutput\n"})
    week.merge_upstream() if merges else week.rebase()
    os.utime(week.folder / "tutorial.txt", (0, 1))
    week.git("update-index", "--refresh")
    week.git("config", "filter.strip.clean", "grep -v output")
    write(week.folder, {".git/info/attributes": "tutorial.txt filter=strip\n"})
    week.upstream_gets({changed: "other cell\noutput\n"})
    # Within a second of its index, git compares a file's contents. This makes it do so in the temporary work tree.
    week.run_with_a_hand_on_git("", "[ -d .git ] || touch -c -d @1 tutorial.txt")
    assert week.is_rebased() and week.read(changed) == "other cell\noutput\n" and found(week.folder) == []


def test_a_file_that_upstream_has_committed_with_the_wrong_line_ends(week):
    week.upstream_gets({"run.sh": b"echo hi\r\n"})
    write(week.upstream, {".gitattributes": "* text=auto\n*.sh text eol=lf\n"})
    git(week.upstream, "add", ".gitattributes")
    for name in ("first", "second"):
        git(write(week.upstream, {name: ""}), "add", name)
        git(week.upstream, "commit", "--message=Upload")
        week.git("fetch", "upstream")
        week.rebase()
        assert week.is_rebased() and (week.folder / "run.sh").read_bytes() == b"echo hi\r\n"


def test_the_fixes_are_committed_although_git_is_set_to_overlook_changes(week):
    week.git("config", "core.ignoreStat", "true")
    week.rebase()
    assert found(week.folder) == [] and "all_reduce_avg(x)" in week.git("show", "main:lib/red.py")


# ---- The move ----


def test_orig_head_undoes_it(week):
    week.git("reset", "--hard", "HEAD^")  # any earlier reset leaves an ORIG_HEAD
    week.commit({"later.txt": ""})
    before = week.state()
    week.rebase()
    week.git("reset", "--keep", "ORIG_HEAD")
    assert week.state() == before


@pytest.mark.parametrize("name", ["lib/red.py", "lib/new.py", "ignored.txt"])
def test_an_uncommitted_change_is_never_overwritten(name, week):
    week.upstream_gets({"ignored.txt": "theirs"})
    write(week.folder, {name: "mine", ".git/info/exclude": "ignored.txt"})
    error = week.is_refused()
    assert "commit or stash" in error and error.endswith("The branch is as it was\n")


def test_a_commit_that_is_made_during_the_run_is_kept(week):
    action = f"(cd {week.folder} && $GIT commit --quiet --allow-empty --message=Meanwhile)"
    error = week.run_with_a_hand_on_git("add --force", action, expect=2).stderr
    assert "has changed in the meantime" in error and "as it was" not in error and week.subjects()[0] == "Meanwhile"


def test_a_folder_that_has_become_a_link(week):
    (week.upstream / "docs").mkdir()
    week.upstream_gets({"docs/a.txt": "text"})
    week.rebase()
    (week.upstream / "docs").rename(week.upstream / "manual")
    (week.upstream / "docs").symlink_to("manual")
    week.upstream_gets({})
    week.rebase()
    assert week.read("docs/a.txt") == "text" and week.is_clean()


@pytest.mark.parametrize(("old_name_is", "code"), [("ln", 0), ("cp", 2)])
def test_a_file_that_is_renamed_by_case_alone(old_name_is, code, week):
    """A hard link stands in for a disk that ignores letter case: there the old name still leads to the file."""
    git(week.upstream, "mv", "shared.txt", "Shared.txt")
    week.upstream_gets({})
    script = f"#!/bin/sh\n{old_name_is} Shared.txt shared.txt\n"
    (write(week.folder / ".git/hooks", {"post-checkout": script}) / "post-checkout").chmod(0o755)
    week.rebase(expect=code)
    assert week.is_rebased() == (code == 0)


@pytest.mark.parametrize("change", ["edit", "removal", "addition"])
def test_a_folder_that_cannot_be_written(change, week):
    week.upstream_gets({"locked/a.txt": "old"})
    week.rebase()
    if change == "removal":
        (week.upstream / "locked/a.txt").unlink()
    files = {"edit": {"locked/a.txt": "new"}, "addition": {"locked/b.txt": ""}}.get(change, {})
    week.upstream_gets({**files, "lib/red.py": SITE, "lib/another.py": SITE})
    leave_work_uncommitted(week)
    (week.folder / "locked").chmod(0o555)
    before = week.state()
    error = week.run_the_guide(expect=2, before=AS_A_USER).stderr
    assert "locked/" in error and error.endswith("The branch is as it was\n") and week.state() == before
    (week.folder / "locked").chmod(0o755)
    week.rebase()
    assert_an_ordinary_result(week)


def test_a_disk_that_fills_during_the_move(week, tmp_path):
    week.upstream_gets({"lib/y.txt": "small\n", "lib/z.txt": "small\n"})
    week.rebase()
    week.upstream_gets({"lib/a.txt": "new\n", "lib/y.txt": "large\n" * 400_000, "lib/z.txt": "changed\n"})
    (tmp_path / "small").mkdir()
    script = """
        mount -t tmpfs -o size=2m tmpfs ../small && cp -r . ../small/fork && cd ../small/fork || exit 9
        avgfix rebase upstream/main; echo "exit $?"; git status --short; git rev-parse HEAD
    """
    result = week.shell(script, before=["unshare", "--map-root-user", "--mount"])
    assert result.stdout.splitlines() == ["exit 2", week.git("rev-parse", "HEAD")]
    assert "commit or stash" not in result.stderr and result.stderr.endswith("The branch is as it was\n")


@pytest.mark.parametrize("locked", ["refs/heads/main", "HEAD", "index"])
def test_a_lock_that_a_crashed_git_has_left(locked, week):
    leave_work_uncommitted(week)
    write(week.folder / ".git", {f"{locked}.lock": ""})
    error = week.is_refused()
    assert f"{locked}.lock" in error and error.endswith("The branch is as it was\n")


def test_a_file_that_cannot_be_put_back_is_named(week):
    action = f"echo half > {week.folder}/lib/new.py; chmod 555 {week.folder}/lib; exit 1"
    error = week.run_with_a_hand_on_git("switch", action, expect=2, before=AS_A_USER).stderr
    assert error.endswith("NOT as they were, so see `git status`: lib/new.py\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command"), [("INT", "rebase --merge"), ("TERM", "commit"), ("HUP", "commit"), ("KILL", "commit")]
)
def test_a_signal_before_the_move(name, command, week):
    before = week.state()
    result = week.run_with_a_hand_on_git(command, f"kill -{name} $PPID", -signal.SIGKILL if name == "KILL" else 130)
    assert "Traceback" not in result.stderr and week.state() == before
    assert len(week.git("worktree", "list").splitlines()) == 1 + (name == "KILL")
    week.rebase()
    assert week.is_rebased() and len(week.git("worktree", "list").splitlines()) == 1


@pytest.mark.slow
def test_a_hang_up_does_not_stop_a_run_under_nohup(week):
    week.run_with_a_hand_on_git("commit", "kill -HUP $PPID", before=["nohup"])
    assert week.is_rebased() and week.is_clean()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_during_the_move(name, week):
    """A terminal sends it to avgfix's whole group of processes."""
    result = week.run_with_a_hand_on_git("switch", f"kill -{name} -$PPID; sleep 0.3")
    assert "Moved main from" in result.stdout and week.is_rebased() and week.is_clean()
