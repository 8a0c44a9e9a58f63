"""Patches and mails, given to real git and patch."""

import re
import resource
import shlex

import pytest

from tests.support.processes import AVGFIX, commit_all, environment, git, run
from tests.support.trees import SITE, avgfix, found, snapshot, write

PACKAGE = {"verl/__init__.py": "", "verl/a.py": SITE}


def test_a_patch_starts_at_the_git_root_and_is_the_same_from_anywhere(tmp_path):
    repository = write(tmp_path / "r", {"deep/in/verl/__init__.py": "", "deep/in/verl/a.py": SITE})
    commit_all(repository)
    before = snapshot(repository)
    mail = avgfix("patch", "deep/in/verl", "--mbox", cwd=repository).stdout_bytes
    assert mail == avgfix("patch", "a.py", "--mbox", cwd=repository / "deep/in/verl").stdout_bytes
    assert avgfix("apply", repository, "--diff").stdout_bytes in mail and snapshot(repository) == before
    (tmp_path / "mail").write_bytes(mail)
    git(repository, "am", "../mail")
    assert found(repository) == [] and git(repository, "status", "--porcelain").stdout == ""
    assert avgfix("patch", repository, "--mbox").stdout == ""


@pytest.mark.parametrize(("autocrlf", "attributes"), [("true", ""), ("false", "*.py text eol=crlf\n")])
def test_a_mail_applies_to_a_checkout_with_converted_line_ends(autocrlf, attributes, tmp_path):
    repository, setting = write(tmp_path / "r", {**PACKAGE, ".gitattributes": attributes}), f"core.autocrlf={autocrlf}"
    commit_all(repository)
    (repository / "verl/a.py").unlink()
    git(repository, "-c", setting, "checkout", ".")
    assert b"\r\n" in (repository / "verl/a.py").read_bytes()
    avgfix("patch", ".", "--mbox", "-o", "../mail", cwd=repository)
    git(repository, "-c", setting, "am", "../mail")
    assert found(repository) == [] and b"\r" not in git(repository, "show", text=False).stdout


def follow_the_note(result, patch, cwd):
    command = re.search(r"this to `(.*)`", result.stderr)[1]
    identity = environment(GIT_COMMITTER_NAME="test", GIT_COMMITTER_EMAIL="test@example.invalid")
    run(["sh", "-c", f"{command} < {shlex.quote(str(patch))}"], cwd=cwd, env=identity)
    return command


def test_a_submodule(tmp_path):
    commit_all(write(tmp_path / "upstream", PACKAGE))
    commit_all(repository := write(tmp_path / "r", {"train.py": SITE}))
    git(repository, "-c", "protocol.file.allow=always", "submodule", "add", "../upstream", "third_party/verl")
    error = avgfix("patch", ".", "--mbox", expect=2, cwd=repository).stderr
    assert "several git repositories, . and third_party/verl" in error
    for target in ("third_party/verl", "third_party"):
        result = avgfix("patch", target, "--mbox", "-o", "../mail", cwd=repository)
        assert "`git -C third_party/verl am`" in result.stderr
    follow_the_note(result, tmp_path / "mail", repository)
    assert found(repository, "third_party") == []


def test_an_environment_inside_a_repository(tmp_path):
    git(tmp_path, "init")
    write(tmp_path / "my env/site-packages", PACKAGE)
    result = avgfix("patch", "my env/site-packages/verl", "-o", "change.patch")
    assert b"--- a/verl/a.py" in (tmp_path / "change.patch").read_bytes()
    assert follow_the_note(result, tmp_path / "change.patch", tmp_path) == "patch -p1 -d 'my env/site-packages'"
    assert found(tmp_path, "my env") == []


def test_a_patch_that_cannot_be_written(verl):
    assert "nowhere/x: cannot write" in avgfix("patch", verl, "-o", "nowhere/x", expect=2).stderr


def test_a_full_disk_leaves_the_earlier_patch_whole(verl, tmp_path):
    before = snapshot(write(tmp_path, {"change.patch": "earlier"}))
    options = {
        "env": environment(PYTHONDONTWRITEBYTECODE="1"),
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    }
    assert "cannot write" in run([*AVGFIX, "patch", "verl", "-o", "change.patch"], expect=2, **options).stderr
    assert snapshot(tmp_path) == before


def test_a_patch_can_go_to_a_device(verl):
    assert run([*AVGFIX, "patch", "verl", "-o", "/dev/stdout"]).stdout.startswith("diff --git")
