"""The user's checkout: where `rebase` may run, what it refuses to start with, and the user's settings and hooks."""

import pytest

from tests.forks.fork import SUBJECT, commands_in
from tests.support.processes import git
from tests.support.trees import SITE, avgfix, write


def leave_a_file_untracked(fork):
    write(fork.folder, {"untracked.py": SITE})


def assert_an_ordinary_result(fork):
    assert fork.git("status", "--short") == "?? untracked.py" and fork.read("untracked.py") == SITE
    assert fork.subjects() == [SUBJECT, "Our work", SUBJECT]
    fork.assert_that_head_is_clean()


# ---- Where it runs ----


@pytest.mark.parametrize("become", ["become_a_submodule", "become_a_linked_work_tree"])
def test_as_an_alias(become, week):
    getattr(week, become)()
    leave_a_file_untracked(week)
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
    leave_a_file_untracked(week)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(name, str(week.folder / path) if is_absolute else path)
        week.rebase()
    assert_an_ordinary_result(week)


def test_what_dash_c_passes_on_still_counts(week, monkeypatch):
    monkeypatch.delenv("GIT_COMMITTER_NAME")
    week.shell("git -c user.name=bot -c alias.weekly='!avgfix rebase upstream/main' weekly")
    assert week.git("log", "--format=%cn", "upstream/main..").split() == ["bot"] * 3


@pytest.mark.parametrize("condition", ["onbranch:main", "gitdir:{folder}/.git"])
def test_an_identity_and_signing_that_are_set_for_this_branch_or_folder_alone(
    condition, merges, week, tmp_path, monkeypatch
):
    signer = "#!/bin/sh\ncat > /dev/null; printf '\\n[GNUPG:] SIG_CREATED \\n' >&2; echo sealed\n"
    settings = f"[user]\nemail = work@example.invalid\n[commit]\ngpgSign\n[gpg]\nprogram = {tmp_path}/sign\n"
    (write(tmp_path, {"sign": signer, "work.inc": settings}) / "sign").chmod(0o755)
    if merges:
        week.merge_upstream()
        week.upstream_gets({"news.txt": ""})
    monkeypatch.delenv("GIT_COMMITTER_EMAIL")
    week.git("config", "user.email", "home@example.invalid")
    week.git("config", f"includeIf.{condition.format(folder=week.folder)}.path", tmp_path / "work.inc")
    week.rebase()
    made = week.git("rev-list", "HEAD", "^ORIG_HEAD", "^upstream/main").split()
    commits = [week.git("cat-file", "commit", name) for name in made]
    assert commits and all("committer test <work@" in commit and "gpgsig sealed" in commit for commit in commits)


def test_a_setting_that_names_the_work_tree_of_them_all(week):
    week.git("config", "extensions.worktreeConfig", "true")
    week.git("config", "core.worktree", week.folder)
    leave_a_file_untracked(week)
    week.rebase()
    assert_an_ordinary_result(week)


@pytest.mark.parametrize("folder_is", ["the fork's alone", "removed by upstream"])
def test_in_a_subfolder(folder_is, fork):
    if folder_is == "the fork's alone":
        fork.commit({"docs/a.txt": ""})
    else:
        fork.starts_from({"docs/a.txt": ""})
        (fork.upstream / "docs/a.txt").unlink()
    fork.upstream_gets({"news.txt": ""})
    avgfix("rebase", "upstream/main", cwd=fork.folder / "docs")
    fork.assert_that_head_is_clean()


@pytest.mark.settles
def test_the_shell_keeps_its_folder(fork):
    fork.commit({"ours/a.txt": "mine"})
    fork.upstream_gets({"news.txt": ""})
    assert fork.shell("cd ours && avgfix rebase upstream/main >&2 && cat a.txt").stdout == "mine"


@pytest.mark.slow
def test_a_second_run_waits_for_the_first(week, tmp_path):
    week.hook("pre-commit", f"timeout 3 avgfix rebase --continue; echo $? > {tmp_path}/status")
    week.run_the_guide()
    assert (tmp_path / "status").read_text() == "124\n" and week.subjects() == [SUBJECT, "Our work", SUBJECT]


# ---- The user's settings and hooks ----


def test_the_hooks_run_as_under_git_and_are_heard(merges, week, tmp_path):
    if merges:
        week.merge_upstream()
        week.upstream_gets({"news.txt": ""})
    for name in (
        "pre-commit",
        "commit-msg",
        "post-commit",
        "pre-rebase",
        "post-rewrite",
        "pre-merge-commit",
        "post-merge",
    ):
        week.hook(name, f"echo {name} | tee -a $PWD.ran")
    plain = week.copy()
    plain.follow_with_plain_git()
    plain.git("commit", "--allow-empty", "--message=Fixes")
    said = week.rebase().stderr.split()
    assert said == week.read("../fork.ran").split() == plain.read(f"{plain.folder}.ran").split()


def test_a_hook_sees_a_pattern_as_it_does_under_git(week, tmp_path):
    week.hook("pre-commit", f'git diff --cached --name-only -- "*.py" > {tmp_path}/seen')
    week.rebase()
    assert (tmp_path / "seen").read_text() == "lib/new.py\n"


@pytest.mark.new_git
def test_a_hook_in_the_configuration(week):
    week.git("config", "hook.ours.event", "pre-commit")
    week.git("config", "hook.ours.command", "echo heard; true")
    assert "heard" in week.rebase().stderr


def test_a_hook_that_takes_a_fix_out_gets_no_clean_verdict(week):
    week.hook("pre-commit", "git checkout HEAD -- lib/new.py; echo 1 > other.txt; git add other.txt")
    assert "lib/new.py:5:5" in week.rebase(expect=1).stdout


def test_a_hook_that_undoes_the_commit_gets_no_clean_verdict(week):
    week.hook("post-commit", "git log -1 --format=%an | grep -q avgfix && git reset -q HEAD^; true")
    week.git("-c", "core.hooksPath=none", "rebase", "upstream/main")
    assert "commit or stash your changes to lib/new.py" in week.rebase(expect=2).stderr


def test_a_hook_that_undoes_the_merge(week):
    week.hook("post-merge", "git reset -q --hard HEAD^")
    assert "HEAD is not main with upstream/main" in week.rebase("--merge", expect=2).stderr


@pytest.mark.parametrize("option", ["--no-commit", "--squash"])
def test_merge_options_that_would_make_no_merge(option, week):
    week.git("config", "branch.main.mergeOptions", option)
    parents = week.git("rev-parse", "HEAD", "upstream/main")
    week.rebase("--merge")
    assert week.git("rev-parse", "HEAD^^@") == parents
    week.assert_that_head_is_clean()


def test_a_fixup_is_not_squashed(week):
    week.commit({"mine.txt": "better"}, "--fixup=HEAD^")
    week.git("config", "rebase.autoSquash", "true")
    week.a_week()
    assert week.subjects()[1] == f"fixup! {SUBJECT}"


# ---- What it does not start with ----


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
    before = fork.state()
    assert "in progress" in fork.is_refused()
    if command not in ("merge", "rebase"):
        assert "in progress" in fork.go_on(expect=2).stderr and fork.state() == before
    fork.git(command, "--abort")


@pytest.mark.parametrize("change", ["echo 1 > shared.txt", "echo 1 > new.txt; git add new.txt", "rm lib/red.py"])
def test_an_uncommitted_change(change, merges, week):
    week.git("config", "rebase.autoStash", "true")
    week.shell(change)
    assert "commit or stash your changes to" in week.is_refused(*["--merge"] * merges)
    week.git("stash")
    week.rebase(*["--merge"] * merges)
    week.assert_that_head_is_clean()


def test_staged_work_in_a_folder_that_upstream_replaces_with_a_link(fork):
    fork.starts_from({"scripts/run.sh": ""})
    fork.begin_to_merge()
    git(fork.upstream, "mv", "scripts", "tools")
    (fork.upstream / "scripts").symlink_to("tools")
    fork.upstream_gets({})
    write(fork.folder, {"scripts/mine.sh": "precious"})
    fork.git("add", "scripts")
    assert "scripts/mine.sh" in fork.is_refused()


def test_a_submodules_pointer_counts_only_if_it_is_staged(week):
    submodule = week.add_a_submodule("data", {"a.txt": ""})
    week.git("config", "submodule.data.ignore", "all")
    git(submodule, "commit", "--allow-empty", "--message=More")
    week.rebase()
    week.git("update-index", "data")
    assert "your changes to data" in week.is_refused()


@pytest.mark.parametrize(
    ("hiding", "command"),
    [
        ("sparse-checkout init --cone", "git sparse-checkout disable"),
        ("update-index --skip-worktree lib/red.py", "git update-index --no-skip-worktree"),
        ("update-index --assume-unchanged lib/red.py", "git update-index --no-assume-unchanged"),
        ("config core.ignoreStat true", "git config core.ignoreStat false"),
    ],
)
def test_a_python_file_that_git_overlooks(hiding, command, week):
    week.git(*hiding.split())
    assert command in commands_in(week.is_refused())
    week.shell(command + " lib/red.py" * ("update-index" in command))
    week.rebase()
    week.assert_that_head_is_clean()


@pytest.mark.parametrize("name", ["train", "train.ipynb", "pyproject.toml"])
def test_other_files_that_a_scan_reads_count_too(name, fork):
    (write(fork.folder, {name: ""}) / name).chmod(0o755)
    fork.commit({name: "", "run.sh": ""})
    fork.git("update-index", "--assume-unchanged", name, "run.sh")
    assert f"on {name}, which" in fork.is_refused()


def test_a_python_file_that_upstream_adds_outside_a_sparse_checkout(fork):
    fork.starts_from({"docs/a.txt": ""})
    fork.git("sparse-checkout", "init", "--cone")
    fork.git("sparse-checkout", "set", "lib")
    fork.rebase()
    fork.upstream_gets({"other/red.py": SITE})
    disable, _, go_on = commands_in(fork.rebase(expect=2).stderr)
    fork.shell(f"{disable} && {go_on}")
    fork.assert_that_head_is_clean()


@pytest.mark.parametrize("is_ignored", [False, True])
def test_an_untracked_copy_of_the_plugin(is_ignored, fork):
    write(fork.folder, {".git/info/exclude": "_avg*\n" * is_ignored})
    avgfix("apply", fork.folder)
    fork.git("stash")
    assert "commit or delete lib/_avgfix.py," in fork.is_refused()
    (fork.folder / "lib/_avgfix.py").unlink()
    fork.rebase()
    fork.assert_that_head_is_clean()


@pytest.mark.parametrize(
    ("name", "text"),
    [("pyproject.toml", '[tool.avgfix]\nexclude = ["lib"]\n'), ("lib/coll.py", "all_reduce_avg = 1\n")],
)
def test_untracked_settings_or_helpers(name, text, fork):
    write(fork.folder, {name: text, "lib/pyproject.toml": "[tool.other]\n"})
    assert f"commit or delete {name}," in fork.is_refused("--helper=lib.coll")


@pytest.mark.parametrize("flag", ["--select=NONE", "--helper=a/b"])
def test_a_wrong_flag(flag, week):
    week.is_refused(flag)


# ---- Files that git converts ----


def test_a_file_that_upstream_has_committed_with_the_wrong_line_ends(week):
    week.upstream_gets({"run.sh": b"echo hi\r\n"})
    write(week.upstream, {".gitattributes": "* text=auto\n*.sh text eol=lf\n"})
    git(week.upstream, "add", ".gitattributes")
    git(week.upstream, "commit", "--message=Upload")
    week.git("fetch", "upstream")
    week.hook("post-merge", "touch -d @1 run.sh")  # so that git compares its contents
    week.rebase("--merge")
    assert week.git("status", "--short") == "M run.sh"
    week.assert_that_head_is_clean()


# ---- Undoing a run ----


@pytest.mark.parametrize("command", ["upstream/main", "--merge upstream/main", "HEAD", "--continue"])
def test_orig_head_undoes_it_even_if_git_had_nothing_to_do(command, week):
    week.git("reset", "--hard", "HEAD^")  # any earlier reset leaves an ORIG_HEAD
    week.commit({"later.txt": ""})
    before = week.state()
    avgfix("rebase", *command.split(), cwd=week.folder)
    week.git("reset", "--keep", "ORIG_HEAD")
    assert week.state() == before
