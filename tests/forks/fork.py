"""A fork and its upstream, as real repositories."""

import copy
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from tests.support.guides import FORK_GUIDE, blocks
from tests.support.processes import commit_all, environment, git, run
from tests.support.trees import SITE, avgfix, snapshot, sources, write

SUBJECT = "Avoid ReduceOp.AVG on backends that lack it"
LOCAL_SUBMODULES = ("-c", "protocol.file.allow=always")
STEPS = SITE + "".join(f"    step({number})\n" for number in range(9))
LONG = SITE + "\n" * 9 + "END = 1\n"
ONLY_USE = SITE.replace("    dist.barrier()\n", "")  # so its fix drops the import of `dist`
# The second site has an import of its own, away from the fix.
TWO_SITES = f"""{SITE}

def other(t):
    import torch.distributed as own

    t += 1
    t += 2
    own.all_reduce(t, op=own.ReduceOp.AVG)
    t += 3
    t += 4
    own.barrier()


END = 1
"""


def with_a_division_before(step):
    return STEPS.replace(f"    step({step})", f"    x /= 2\n    step({step})")


def commands_in(text):
    return re.findall("`((?:git|avgfix) .*?)`", text)


class Fork:
    """A clone on the branch main, and its upstream, whose package `lib` has one site."""

    def __init__(self, folder, folder_of_release):
        self.folder_of_release = folder_of_release
        self.upstream = write(folder / "upstream", {"lib/__init__.py": "", "lib/red.py": SITE, "shared.txt": b"\n"})
        self.folder = folder / "fork"
        git(self.upstream, "init", "--quiet", "--initial-branch=main")
        commit_all(self.upstream)
        git(folder, "clone", "--quiet", "--origin=upstream", "upstream", "fork")
        self.git("config", "maintenance.auto", "false")  # a recent git would go on writing while a test makes a copy

    def become_a_linked_work_tree(self):
        linked = self.folder.with_name("linked")
        self.git("switch", "--quiet", "--detach")
        self.git("worktree", "add", "--quiet", linked, "main")
        self.folder = linked

    def become_a_submodule(self):
        outer = self.folder.with_name("outer")
        git(self.folder.parent, "init", "--quiet", outer)
        git(outer, *LOCAL_SUBMODULES, "submodule", "add", "--quiet", self.folder, "sub")
        self.folder = outer / "sub"
        self.git("remote", "add", "--fetch", "upstream", self.upstream)

    def add_a_submodule(self, name, files):
        source = write(self.upstream.with_name(f"source-of-{name}"), files)
        commit_all(source)
        self.git(*LOCAL_SUBMODULES, "submodule", "add", "--quiet", source, name)
        self.git("commit", f"--message=Add {name}")
        return self.folder / name

    def git(self, *arguments, **options):
        return git(self.folder, *arguments, **options).stdout.strip()

    def read(self, name):
        return (self.folder / name).read_text()

    def commit(self, files, *flags):
        write(self.folder, files)
        self.git("add", "--", *files)
        self.git("commit", "--quiet", *(flags or ["--message=Our work"]))

    def upstream_gets(self, files):
        commit_all(write(self.upstream, files))
        self.git("fetch", "--quiet", "upstream")

    def edit(self, name, old, new):
        assert old in self.read(name)
        self.commit({name: self.read(name).replace(old, new).encode()})

    def upstream_edits(self, name, old, new):
        text = (self.upstream / name).read_text()
        assert old in text
        self.upstream_gets({name: text.replace(old, new).encode()})

    def release(self, version, file="lib/version"):
        """As verl does it: the bump is on a side branch, which main never gets."""
        git(self.upstream, "switch", "--detach")
        commit_all(write(self.upstream, {file: f"{version}\n"}))
        git(self.upstream, "commit", "--amend", f"--message=Bump to {version}")
        git(self.upstream, "tag", f"v{version}")
        git(self.upstream, "switch", "main")
        self.git("fetch", "--tags", "upstream")

    def backports(self, files):
        """Without -x, the commit could be upstream's own, hash and all."""
        self.upstream_gets(files)
        self.git("cherry-pick", "-x", "upstream/main")
        return self.git("rev-parse", "HEAD")

    def starts_from(self, files):
        self.upstream_gets(files)
        self.git("merge", "--ff-only", "upstream/main")

    def removes_the_import_of_the_second_site(self):
        self.edit("lib/red.py", "own.barrier()", "pass")
        self.edit("lib/red.py", "    import torch.distributed as own\n", "    pass\n")

    def write_in_a_merge(self):
        self.upstream_gets({"lib/new.py": "A = 1\n"})
        self.git("merge", "--no-commit", "--no-ff", "upstream/main")
        self.commit({"mine.txt": "written in the merge"}, "--message=Merge")

    def merge_upstream(self):
        self.git("merge", "--no-ff", "--message=Merge", "upstream/main")

    def rebase(self, *flags, expect=0):
        return avgfix("rebase", "upstream/main", *flags, expect=expect, cwd=self.folder)

    def go_on(self, *flags, expect=0):
        return avgfix("rebase", "--continue", *flags, expect=expect, cwd=self.folder)

    def begin_to_merge(self, *flags):
        """Merge upstream with no conflict, and make the fixes."""
        self.upstream_gets({"news.txt": ""})
        self.merge_upstream()
        self.rebase(*flags)

    def has_its_fixes(self, merges):
        self.begin_to_merge() if merges else self.rebase()

    def copy(self):
        other = copy.copy(self)
        other.folder = Path(tempfile.mkdtemp(dir=self.upstream.parent))
        shutil.copytree(self.folder, other.folder, symlinks=True, dirs_exist_ok=True)
        other.git("status")  # so that git sees that nothing has changed
        return other

    def succeeds(self, *arguments):
        return not git(self.folder, *arguments, expect=None, env=environment(GIT_EDITOR="true")).returncode

    def conflicts(self):
        return self.git("diff", "--name-only", "--diff-filter=U").splitlines()

    def take_from(self, commit, names):
        for name in names:
            if not self.succeeds("checkout", commit, "--", name):
                self.git("rm", "--force", "--ignore-unmatch", name)

    def merges(self):
        return bool(self.git("rev-list", "--merges", "upstream/main.."))

    def follow_with_plain_git(self):
        """At each conflict, take upstream's file. Return the files that had one."""
        command, upstreams = ("merge", "MERGE_HEAD") if self.merges() else ("rebase", "HEAD")
        conflicts = set()
        is_done = self.succeeds(command, "upstream/main")
        while not is_done:
            names = self.conflicts()
            assert names
            conflicts.update(names)
            self.take_from(upstreams, names)
            is_done = self.succeeds(command, "--continue")
        return conflicts

    def a_week(self, *flags, settles=(), expect=0):
        """Hold a run to plain git on a copy of the branch, and then `apply`.

        That git must conflict in just the files of `settles`. A fork with no fixes would get upstream's side of those.
        """
        plain, tip, merges = self.copy(), self.git("rev-parse", "HEAD"), self.merges()
        assert plain.follow_with_plain_git() == set(settles)
        avgfix("apply", ".", *flags, expect=expect, cwd=plain.folder)
        result = self.rebase(*flags, expect=expect)
        assert sources(self.folder) == sources(plain.folder) and self.is_clean() and self.is_rebased()
        assert set(re.findall("(?m)^settled (.*)", result.stdout)) == set(settles)
        assert self.has(tip) or not merges
        return result

    def stops_at(self, *names, flags=()):
        """See that a person must resolve just these files, and return the error."""
        error = self.rebase(*flags, expect=2).stderr
        assert self.conflicts() == list(names) and f"resolve the conflict in {', '.join(names)}," in error
        return error

    def assert_that_head_is_clean(self, *flags):
        """Check what a push would deliver."""
        clone = tempfile.mkdtemp(dir=self.upstream.parent)
        self.git("clone", "--quiet", ".", clone)
        avgfix("check", ".", "--strict", *flags, cwd=clone)
        assert self.is_rebased() and self.git("branch", "--show-current") == "main"

    def is_refused(self, *flags):
        """See that nothing changes, and return the error."""
        before = self.state()
        error = self.rebase(*flags, expect=2).stderr
        assert self.state() == before
        return error

    def shell(self, script, expect=0, first=(), before=(), **variables):
        """Run a script that can call avgfix. `first` are folders for PATH, and `before` is a command to run it with."""
        path = os.pathsep.join([*map(str, first), os.path.dirname(sys.executable), os.environ["PATH"]])
        variables = environment(PATH=path, **variables)
        return run([*before, "sh", "-c", script], expect=expect, cwd=self.folder, env=variables)

    def run_the_guide(self, expect=0, **options):
        return self.shell(blocks(FORK_GUIDE, "sh")[0], expect, **options)

    def run_as_an_alias(self, expect=0):
        return self.shell("git -c alias.weekly='!avgfix rebase upstream/main' weekly", expect)

    def run_with_a_hand_on_git(self, command, action, expect=0, **options):
        """Run a line of shell just before each git command of one kind. It may call `$GIT`, the real one."""
        script = f"""
            #!/bin/sh
            GIT={shutil.which("git")}
            case " $* " in *"{command} "*) {action};; esac
            exec $GIT "$@"
        """
        shim = write(self.upstream.with_name("bin"), {"git": script})
        (shim / "git").chmod(0o755)
        return self.shell("exec avgfix rebase upstream/main", expect, first=[shim], **options)

    def hook(self, name, script):
        path = write(self.folder / ".git/hooks", {name: f"#!/bin/sh\n{script}\n"}) / name
        path.chmod(0o755)
        return path

    def rebase_with(self, release):
        self.shell("python -m avgfix rebase upstream/main", paths=[self.folder_of_release(release)])

    def fix_with(self, release, *flags):
        """Make the generated commit as the guide of an earlier release did."""
        mail = self.upstream.with_name("fixes.mbox")
        command = [sys.executable, "-m", "avgfix", "patch", ".", "--mbox", "-o", mail, *flags]
        run(command, cwd=self.folder, env=environment(paths=[self.folder_of_release(release)]))
        self.git("am", mail)

    def state(self):
        """Return all that a failure must leave as it was."""
        questions = ("show-ref --head", "branch", "ls-files --stage")
        return [snapshot(self.folder), *(self.git(*question.split()) for question in questions)]

    def subjects(self):
        return self.git("log", "--format=%s", "upstream/main..").splitlines()

    def is_rebased(self):
        return self.has("upstream/main")

    def has(self, commit):
        return not self.git("rev-list", f"..{commit}")

    def is_clean(self):
        return not self.git("status", "--short")
