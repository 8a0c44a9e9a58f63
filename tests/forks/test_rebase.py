"""`avgfix rebase`, on real repositories."""

import shutil

import pytest

from avgfix.forks.proof import RELEASED_PROSE
from avgfix.tree.stamp import plugin_source, prose_digest
from tests.support import ROOT
from tests.support.packages import OLD_RELEASES
from tests.support.processes import commit_all, git
from tests.support.trees import SITE, avgfix, found, write
from tests.support.wheels import unpack

SUBJECT = "Avoid ReduceOp.AVG on backends that lack it"
FOR_A_PERSON = SITE.replace("dist.all_reduce", "x.allreduce")
AMENDMENTS = {
    "a new file": ("lib/mine.py", lambda text: "RATE = 3\n"),
    "a line in a patched file": ("lib/red.py", lambda text: text + "RATE = 3\n"),
    "a comment on the fix": ("lib/red.py", lambda text: text.replace("avg(x)", "avg(x)  # mine")),
    "a comment on its import": ("lib/red.py", lambda text: text.replace("_avg\n", "_avg  # mine\n")),
    "an argument of the fix": ("lib/red.py", lambda text: text.replace("avg(x)", "avg(x, x.group)")),
    "a helper called by hand": ("lib/red.py", lambda text: text + "    all_reduce_avg(x.other)\n"),
    "a deleted line": ("lib/red.py", lambda text: text.replace("    dist.barrier()\n", "")),
    "code in the plugin": ("lib/_avgfix.py", lambda text: text + "RATE = 3\n"),
    "a comment in the plugin": ("lib/_avgfix.py", lambda text: text + "# mine\n"),
    "code above the plugin": ("lib/_avgfix.py", lambda text: "RATE = 3\n" + text),
}


def test_every_released_plugin_is_known():
    commits = git(ROOT, "log", "--format=%H", "--", "avgfix/plugin.py").stdout.split()
    released = [git(ROOT, "show", f"{commit}:avgfix/plugin.py", text=False).stdout for commit in commits]
    assert set(map(prose_digest, [*released, plugin_source()])) <= RELEASED_PROSE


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


@pytest.mark.parametrize(("name", "edit"), AMENDMENTS.values(), ids=AMENDMENTS)
def test_an_amended_commit_is_never_dropped(name, edit, fork):
    fork.rebase()
    path = fork.folder / name
    fork.commit({name: edit(path.read_text() if path.exists() else "").encode()}, "--amend", "--no-edit")
    fork.upstream_gets({"lib/new.py": "A = 1\n"})
    before = fork.state()
    assert f"move your own changes to {name} out of commit" in fork.rebase(expect=2).stderr
    assert fork.state() == before


def test_a_new_site_for_a_person_does_not_cost_the_other_fixes(fork):
    fork.rebase()
    fork.upstream_gets({"lib/new.py": FOR_A_PERSON})
    assert "lib/new.py:5:5" in fork.run_the_guide(expect=1).stdout
    assert fork.is_rebased() and found(fork.folder) == [("lib/new.py", 5, "AVG004")]


@pytest.mark.parametrize(
    ("theirs", "said"),
    [({"shared.txt": "theirs\n"}, "resolve the conflict in shared.txt"), ({"lib/b.py": SITE + "("}, "lib/b.py:7")],
)
def test_a_failure_leaves_the_branch_as_it_was(theirs, said, fork):
    fork.rebase()
    fork.commit({"shared.txt": "ours\n"})
    fork.upstream_gets(theirs)
    before = fork.state()
    assert said in fork.rebase(expect=2).stderr and fork.state() == before


@pytest.mark.parametrize("name", ["lib/red.py", "lib/new.py", "ignored.txt"])
def test_an_uncommitted_change_is_never_overwritten(name, fork):
    fork.rebase()
    fork.upstream_gets({"lib/red.py": SITE + "A = 1\n", "lib/new.py": "A = 1\n", "ignored.txt": "theirs"})
    write(fork.folder, {name: "mine", ".git/info/exclude": "ignored.txt"})
    before = fork.state()
    assert "commit or stash" in fork.rebase(expect=2).stderr
    assert fork.state() == before and (fork.folder / name).read_text() == "mine"


def test_a_commit_that_builds_on_the_fixes(fork):
    fork.rebase()
    fork.commit({"lib/red.py": (fork.folder / "lib/red.py").read_text().replace("avg(x)", "avg(x, x.group)")})
    fork.upstream_gets({"lib/new.py": SITE})
    fork.rebase()
    assert "avg(x, x.group)" in fork.git("show", "main:lib/red.py") and fork.is_rebased() and found(fork.folder) == []


def test_a_commit_that_calls_a_helper_keeps_its_import(fork):
    fork.upstream_gets({"lib/red.py": SITE + "\n" * 9 + "END = 1\n"})
    fork.rebase()
    fork.commit({"lib/red.py": (fork.folder / "lib/red.py").read_text() + "all_reduce_avg(END)\n"})
    fork.upstream_gets({"lib/new.py": SITE})
    fork.rebase()
    assert "import all_reduce_avg\n" in fork.git("show", "main:lib/red.py") and fork.is_rebased()


@pytest.mark.parametrize(("then", "expected"), [("\n", "ours"), ("improved\n", "improved"), (None, "ours")])
def test_a_commit_that_upstream_has_taken_in_and_then_reverted_or_changed(then, expected, fork):
    fork.commit({"shared.txt": "ours\n"})
    fork.upstream_gets({"shared.txt": "ours\n"})
    fork.upstream_gets({"shared.txt": then.encode()} if then else {"other.txt": ""})
    fork.rebase()
    assert fork.git("show", "main:shared.txt") == expected


def test_what_was_written_in_a_merge_is_kept(fork):
    fork.rebase()
    fork.upstream_gets({"lib/new.py": "A = 1\n"})
    fork.git("merge", "--no-commit", "upstream/main")
    fork.commit({"mine.txt": "written in the merge"})
    for name in "yz":
        fork.upstream_gets({"lib/red.py": SITE.replace("(x", f"({name}")})
        fork.rebase()
        assert fork.git("show", "main:mine.txt") == "written in the merge" and found(fork.folder) == []
        assert f"all_reduce_avg({name})" in fork.git("show", "main:lib/red.py")


@pytest.mark.parametrize("release", OLD_RELEASES)
def test_an_earlier_releases_commit_is_dropped_and_its_header_is_kept(release, fork):
    fork.upstream_gets({"scripts/train.py": SITE, "lib/main.py": "import lib.red\n"})
    fork.git("merge", "upstream/main")
    fork.fix_with(release, "--header=Copyright Example")
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y")})
    fork.rebase()
    assert fork.subjects() == [SUBJECT]
    assert (fork.folder / "lib/_avgfix.py").read_bytes() == b"# Copyright Example\n" + plugin_source()


@pytest.mark.slow
@pytest.mark.parametrize("release", ["73fb191", "146918b"])
def test_real_verl_from_one_release_to_the_next(release, fork):
    def upstream_becomes(version):
        shutil.rmtree(fork.upstream / "verl", ignore_errors=True)
        unpack(f"verl=={version}", fork.upstream)
        fork.upstream_gets({})

    upstream_becomes("0.8.0")
    fork.git("merge", "upstream/main")
    fork.fix_with(release)
    upstream_becomes("0.9.1")
    fork.rebase()
    assert fork.subjects() == [SUBJECT] and found(fork.folder) == []


@pytest.mark.slow
def test_more_files_than_one_command_line_takes(fork):
    fork.upstream_gets({f"lib/{'long_name_' * 6}{index}.py": "" for index in range(2400)} | {"lib/z.py": SITE})
    fork.run_the_guide()
    assert fork.subjects() == [SUBJECT] and found(fork.folder) == []


def test_a_submodule_is_left_to_its_own_repository(fork, tmp_path):
    commit_all(write(tmp_path / "recipe", {"dapo/train.py": SITE}))
    fork.git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "recipe")
    fork.git("commit", "--message=Add the recipes")
    assert "several git repositories" in avgfix("patch", ".", "--mbox", expect=2, cwd=fork.folder).stderr
    fork.rebase()
    assert found(fork.folder) == [("recipe/dapo/train.py", 5, "AVG001")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "command"), [("INT", "rebase"), ("TERM", "commit"), ("KILL", "commit"), ("INT", "checkout")]
)
def test_a_real_signal(name, command, fork, tmp_path):
    fork.rebase()
    fork.commit({"mine.txt": "kept"})
    fork.upstream_gets({"lib/new.py": SITE})
    before = fork.state()
    kills = f'case " $* " in *" {command} --"*) kill -{name} $PPID;; esac'
    shim = write(tmp_path / "bin", {"git": f'#!/bin/sh\n{kills}\nexec {shutil.which("git")} "$@"\n'})
    (shim / "git").chmod(0o755)
    assert "Traceback" not in fork.run_the_guide(expect=None, first=[shim]).stderr
    assert fork.is_rebased() if command == "checkout" else fork.state() == before
    assert not fork.git("status", "--short") and found(fork.folder) == []
    fork.rebase()
    assert fork.is_rebased() and len(fork.git("worktree", "list").splitlines()) == 1


def test_where_it_cannot_start(fork):
    assert "git knows no such commit" in avgfix("rebase", "nowhere", expect=2, cwd=fork.folder).stderr
    fork.git("switch", "--detach")
    assert "HEAD is on no branch" in fork.rebase(expect=2).stderr
