"""Versions, and the way from each earlier release to this one, with real git, pip and uv."""

import re
import shutil
import sys

import pytest
from packaging.version import Version

from tests.support import ROOT
from tests.support.packages import FAULTY_RELEASES, OLD_RELEASES, Venv, commit_working_tree, make_wheel, old_release
from tests.support.processes import commit_all, environment, git, run
from tests.support.trees import SITE, avgfix, report, snapshot, sources, write
from tests.support.wheels import unpack

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("releases")]

AWAY = {**environment(), "PYTHONPATH": ""}  # from the checkout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = commit_working_tree(tmp_path_factory.mktemp("repository"))
    commit_all(write(folder, {"second.txt": ""}))  # so that a shallow clone lacks a commit
    return folder


def version_in(venv):
    said = run([venv.python.with_name("avgfix"), "--version"], env=AWAY).stdout
    return Version(said.split()[1])


def uv(venv, *arguments):
    run([sys.executable, "-m", "uv", "pip", "install", "--cache-dir=uv", "--python", venv.python, *arguments], env=AWAY)
    return version_in(venv)


def test_the_readmes_command_upgrades_the_last_release(repository, tmp_path):
    venv = Venv(tmp_path / "env")
    pip = [sys.executable, "-m", "pip", "--python", venv.python]
    run([*pip, "install", "--no-compile", f"git+file://{ROOT}@5953511"], env=AWAY)
    assert version_in(venv) == Version("0.1.0")
    [command] = re.findall(r"(?m)^pip (install [^#]*AVGFIX_URL\S*)", (ROOT / "README.md").read_text())
    run([*pip, *command.replace("AVGFIX_URL", f"file://{repository}").split()], env=AWAY)
    version = version_in(venv)
    assert version > Version("0.1.0") and git(repository, "rev-parse", "HEAD").stdout.startswith(version.local[1:])


def test_each_commit_has_a_higher_version_whatever_the_tags(repository, tmp_path):
    venv, clone = Venv(tmp_path / "env"), shutil.copytree(repository, tmp_path / "clone")
    first = uv(venv, clone)
    git(clone, "tag", "--annotate", "--message=lower", "v0.0.1")
    commit_all(write(clone, {"avgfix/new.py": ""}))
    second = uv(venv, clone)
    assert Version(first.public) < Version(second.public) and second == uv(venv, "--upgrade", f"git+file://{clone}")
    run([sys.executable, "-m", "uv", "build", "--sdist", "--cache-dir=uv", "--out-dir=dist", clone], env=AWAY)
    assert uv(venv, next(tmp_path.glob("dist/*.tar.gz"))) == second


def test_a_shallow_clone_and_a_source_archive_install(repository, tmp_path):
    venv = Venv(tmp_path / "env")
    git(tmp_path, "clone", "--depth=1", f"file://{repository}", "shallow")
    git(repository, "archive", "--prefix=avgfix/", f"--output={tmp_path}/archive.zip", "HEAD")
    assert uv(venv, "./shallow") > uv(venv, "./archive.zip") > Version("0.1.0")


def test_a_build_tool_that_would_lower_the_version_is_refused(repository, tmp_path):
    write(tmp_path, {"old.txt": "setuptools-scm==8.3.1"})
    build = [sys.executable, "-m", "uv", "build", "--wheel", "--cache-dir=uv", "--build-constraints=old.txt"]
    assert "setuptools-scm>=9.2.2" in run([*build, "--out-dir=dist", repository], expect=None, env=AWAY).stderr


@pytest.mark.parametrize(("commit", "revision"), OLD_RELEASES.items())
def test_a_tree_that_an_earlier_release_patched_upgrades_and_reverts(commit, revision, tmp_path):
    tree, fresh = (unpack("verl==0.9.1", tmp_path / name) / "verl" for name in ("tree", "fresh"))
    stock = snapshot(tree)
    run([sys.executable, "-m", "avgfix", "apply", tree], cwd=old_release(commit, tmp_path / "old"))
    [finding] = report(tree)["findings"]
    level, words = ("error", "which can give wrong numbers") if commit in FAULTY_RELEASES else ("warning", "and the")
    assert (finding["code"], finding["level"]) == ("FIX001", level)
    assert f"is revision {revision}, {words}" in finding["message"]
    as_it_was_left = shutil.copytree(tree, tmp_path / "left/verl")
    for target in (tree, fresh):
        avgfix("apply", target, "--strict")
    assert sources(tree) == sources(fresh)
    for target in (tree, as_it_was_left):
        avgfix("revert", target)
        assert snapshot(target) == stock


@pytest.mark.parametrize("commit", ["7e7b63d", "5953511", "146918b"])
def test_a_copy_that_an_earlier_release_made_fails_until_it_is_made_again(commit, verl, tmp_path):
    old = old_release(commit, tmp_path / "old")
    run([sys.executable, "-m", "avgfix", "apply", verl, "--to", tmp_path / "out"], cwd=old)
    assert "does not say what it was made from" in avgfix("check", "out", expect=1).stdout
    avgfix("apply", verl, "--to=out")
    avgfix("check", "out", "--strict")


@pytest.fixture
def revision_5(tmp_path):
    folder = old_release("e1a21c5", tmp_path / "old")
    return lambda *arguments: run([sys.executable, "-m", "avgfix", *arguments], env=environment(paths=[folder]))


def test_a_copy_and_a_wheel_of_revision_5_warn_until_they_are_made_again(revision_5, verl, tmp_path):
    wheel = make_wheel("verl-1.0-py3-none-any.whl", {"verl/__init__.py": SITE})
    revision_5("apply", verl, wheel, "--to=out")
    old_wheel = "out/verl-1.0+avgfix.5-py3-none-any.whl"
    for target in ("out/verl", old_wheel):
        assert [item["level"] for item in report(".", target)["findings"]] == ["warning"]
    avgfix("apply", verl, old_wheel, "--to=out")
    avgfix("apply", verl, wheel, "--to=fresh")
    (tmp_path / old_wheel).unlink()
    assert snapshot("out") == snapshot("fresh")
    avgfix("check", "out/verl", *tmp_path.glob("out/*.whl"), "--strict")


def test_a_vendored_guard_of_revision_5_is_refreshed(revision_5, tmp_path):
    for name in ("acme", "fresh"):
        write(tmp_path / name, {"__init__.py": "from .avgfix import guard\n"})
    revision_5("vendor", "acme", "--header=Copyright Acme")
    [finding] = report(".", "acme")["findings"]
    assert finding["message"] == "this copy of the guard is revision 5, and the current one is 6"
    avgfix("vendor", "acme")
    avgfix("vendor", "fresh", "--header=Copyright Acme")
    assert snapshot("acme") == snapshot("fresh") and not report(".", "acme")["findings"]
