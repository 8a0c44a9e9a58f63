"""Which commits `rebase` takes for generated ones, and so drops."""

import re
import shutil

import pytest

from avgfix.forks.proof import RELEASED_PROSE
from avgfix.tree.stamp import plugin_source, prose_digest
from tests.forks.fork import SUBJECT
from tests.support import ROOT
from tests.support.packages import OLD_RELEASES
from tests.support.processes import commit_all, git
from tests.support.trees import SITE, avgfix, found, write
from tests.support.wheels import unpack

AMENDMENTS = {
    "a new file": ("lib/mine.py", lambda text: "RATE = 3\n"),
    "a file that is not Python": ("config.yaml", lambda text: "rate: 3\n"),
    "a line in a patched file": ("lib/red.py", lambda text: text + "RATE = 3\n"),
    "a comment on the fix": ("lib/red.py", lambda text: text.replace("avg(x)", "avg(x)  # mine")),
    "a comment on its import": ("lib/red.py", lambda text: text.replace("_avg\n", "_avg  # mine\n")),
    "a statement behind its import": ("lib/red.py", lambda text: text.replace("_avg\n", "_avg; RATE = 3\n")),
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


@pytest.mark.parametrize(("name", "edit"), AMENDMENTS.values(), ids=AMENDMENTS)
def test_an_amended_commit_is_never_dropped(name, edit, fork):
    fork.rebase()
    path = fork.folder / name
    fork.commit({name: edit(path.read_text() if path.exists() else "").encode()}, "--amend", "--no-edit")
    fork.upstream_gets({"lib/new.py": "A = 1\n"})
    assert f"move your own changes to {name} out of commit" in fork.is_refused()


@pytest.mark.parametrize("change", ["update-index --chmod=+x", "rm --cached"])
def test_an_amended_mode_or_removal_is_never_dropped(change, fork):
    fork.rebase()
    fork.git(*change.split(), "lib/red.py")
    fork.git("commit", "--amend", "--no-edit")
    assert "move your own changes to lib/red.py" in fork.is_refused()


def test_an_amended_pointer_of_an_ignored_submodule_is_never_dropped(fork):
    submodule = fork.add_a_submodule("data", {"a.txt": ""})
    fork.git("config", "--file=.gitmodules", "submodule.data.ignore", "all")
    fork.git("commit", "--all", "--message=Ignore it")
    fork.rebase()
    commit_all(write(submodule, {"b.txt": ""}))
    fork.git("update-index", "--cacheinfo", f"160000,{git(submodule, 'rev-parse', 'HEAD').stdout.strip()},data")
    fork.git("commit", "--amend", "--no-edit")
    assert "move your own changes to data out of commit" in fork.is_refused()


def test_an_amended_import_is_never_dropped(fork):
    fork.rebase()
    fork.commit({"lib/red.py": re.sub(r"\S*_avgfix", "lib.ours", fork.read("lib/red.py"))}, "--amend", "--no-edit")
    assert "makes lib/red.py import the helpers from there" in fork.is_refused()


@pytest.mark.parametrize("helper", ["vendor.collectives", "avgfix.plugin"])
@pytest.mark.parametrize("now", [[], ["--helper=other.collectives"]])
def test_a_week_without_the_helper_of_the_week_before(helper, now, fork):
    fork.rebase(f"--helper={helper}")
    fork.upstream_gets({"lib/new.py": SITE})
    assert f"give `--helper {helper}`" in fork.is_refused(*now)
    fork.rebase(f"--helper={helper}")
    assert f"from {helper} import" in fork.read("lib/new.py") and fork.subjects() == [SUBJECT]


@pytest.mark.parametrize("subject", [f"{SUBJECT} (#12)", f"[misc] fix: {SUBJECT}"])
def test_a_subject_that_a_forge_has_added_to(subject, fork):
    fork.rebase()
    fork.git("commit", "--amend", f"--message={subject}")
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y")})
    fork.rebase()
    assert fork.subjects() == [subject] and "all_reduce_avg(y)" in fork.read("lib/red.py")


def test_work_of_ones_own_under_such_a_subject_is_an_ordinary_commit(fork):
    fork.commit({"mine.txt": "kept"}, f"--message={SUBJECT}, in our notes")
    fork.rebase()
    assert fork.read("mine.txt") == "kept" and fork.subjects() == [SUBJECT, f"{SUBJECT}, in our notes"]


def test_a_commit_of_ones_own_that_only_has_the_fixes_is_kept(fork):
    avgfix("apply", fork.folder)
    commit_all(fork.folder)
    fork.upstream_gets({"other.txt": ""})
    fork.rebase()
    assert fork.subjects() == ["state"]


@pytest.mark.parametrize("release", OLD_RELEASES)
def test_an_earlier_releases_commit_is_dropped_and_its_header_is_kept(release, fork):
    fork.upstream_gets({"scripts/train.py": SITE, "lib/main.py": "import lib.red\n"})
    fork.git("merge", "upstream/main")
    fork.fix_with(release, "--header=Copyright Example")
    fork.upstream_gets({"lib/red.py": SITE.replace("(x", "(y")})
    fork.rebase()
    assert fork.subjects() == [SUBJECT]
    assert (fork.folder / "lib/_avgfix.py").read_bytes() == b"# Copyright Example\n" + plugin_source()


def test_the_first_release_gave_more_scripts_the_installed_plugin(fork):
    fork.upstream_gets({"train.py": f"import lib.red\n{SITE}mean(1)\n"})
    fork.git("merge", "upstream/main")
    fork.fix_with("73fb191")
    assert "from avgfix.plugin import" in fork.read("train.py")
    fork.rebase()
    assert "from lib._avgfix import" in fork.read("train.py") and fork.subjects() == [SUBJECT]


@pytest.mark.slow
@pytest.mark.parametrize("release", ["73fb191", "e1a21c5"])
def test_an_earlier_releases_commit_to_real_verl(release, fork):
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
