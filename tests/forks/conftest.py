import functools
import os
import sys

import pytest

from tests.support.guides import FORK_GUIDE, blocks
from tests.support.packages import old_release
from tests.support.processes import commit_all, environment, git, run
from tests.support.trees import SITE, avgfix, write


class Fork:
    """A clone on the branch main, and its upstream, whose package `lib` has one site."""

    def __init__(self, folder, folder_of_release):
        self.folder_of_release = folder_of_release
        self.upstream = write(folder / "upstream", {"lib/__init__.py": "", "lib/red.py": SITE, "shared.txt": b"\n"})
        self.folder = folder / "fork"
        git(self.upstream, "init", "--quiet", "--initial-branch=main")
        commit_all(self.upstream)
        git(folder, "clone", "--quiet", "--origin=upstream", "upstream", "fork")

    def git(self, *arguments, **options):
        return git(self.folder, *arguments, **options).stdout.strip()

    def commit(self, files, *flags):
        write(self.folder, files)
        self.git("add", "--", *files)
        self.git("commit", "--quiet", *(flags or ["--message=Our work"]))

    def upstream_gets(self, files):
        commit_all(write(self.upstream, files))
        self.git("fetch", "--quiet", "upstream")

    def rebase(self, *flags, expect=0):
        return avgfix("rebase", "upstream/main", *flags, expect=expect, cwd=self.folder)

    def run_the_guide(self, expect=0, first=()):
        [script] = blocks(FORK_GUIDE, "sh")
        path = os.pathsep.join([*map(str, first), os.path.dirname(sys.executable), os.environ["PATH"]])
        return run(["sh", "-c", script], expect=expect, cwd=self.folder, env=environment(PATH=path))

    def fix_with(self, release, *flags):
        """Make the generated commit as the guide of an earlier release did."""
        mail = self.folder.parent / "fixes.mbox"
        command = [sys.executable, "-m", "avgfix", "patch", ".", "--mbox", "-o", mail, *flags]
        run(command, cwd=self.folder, env=environment(paths=[self.folder_of_release(release)]))
        self.git("am", mail)

    def state(self):
        """Return all that a failure must leave as it was."""
        return [self.git(*command.split()) for command in ("show-ref --head", "branch", "status --short", "diff HEAD")]

    def subjects(self):
        return self.git("log", "--format=%s", "upstream/main..").splitlines()

    def is_rebased(self):
        return not self.git("rev-list", "..upstream/main")


@pytest.fixture(scope="session")
def folder_of_release(tmp_path_factory):
    """Unpacks each earlier release once, so that Python compiles it once."""
    return functools.cache(lambda commit: old_release(commit, tmp_path_factory.mktemp("release") / commit))


@pytest.fixture
def fork(folder_of_release, tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.invalid")
    return Fork(tmp_path, folder_of_release)
