"""Drawn weeks in the life of a fork. Set WEEKS_SEEDS to draw more of them.

A twin does all that the fork does, and never has a generated commit. Plain git on the twin gives what is expected.
"""

import copy
import itertools
import os
import random
import re
import signal
from collections import Counter

import pytest

from avgfix.forks.git import Git
from tests.forks.fork import SUBJECT
from tests.support.packages import OLD_RELEASES
from tests.support.processes import git
from tests.support.trees import SITE, avgfix, sources, write

WEEKS = 6
STEPS = 14
UNCOMMITTED = {"shared.txt": "edited\n", "staged.txt": "staged\n", "untracked.txt": "new\n"}


def module(number):
    """No two of them share a line below the site, so that git is sure of each rename."""
    steps = "".join(f"    step({step}, 'of module number {number}')\n" for step in range(STEPS))
    return SITE.replace("mean", f"mean{number}").replace("dist\n", "dist\n\nfrom lib import A\n", 1) + steps


def before_step(text, step, line):
    return text.replace(f"    step({step},", f"{line}    step({step},")


def succeeds(clone, *arguments):
    return not git(clone.folder, *arguments, expect=None).returncode


def merge_by_hand(clone):
    """Take upstream's side wherever there is a conflict. Return whether there was one."""
    if succeeds(clone, "merge", "--no-edit", "upstream/main"):
        return False
    clone.git("merge", "--abort")
    if not succeeds(clone, "merge", "--no-edit", "--strategy-option=theirs", "upstream/main"):
        for name in clone.git("diff", "--name-only", "--diff-filter=U").split():
            if not succeeds(clone, "checkout", "upstream/main", "--", name):
                clone.git("rm", "--force", name)
        clone.git("commit", "--no-edit")
    return True


class Life:
    """Each event is a method."""

    def __init__(self, fork, chance):
        self.fork, self.chance = fork, chance
        self.numbers = itertools.count()
        self.backports = []  # their lines
        self.has_written_in_a_merge = False
        self.amendment = None
        self.counts = Counter()
        (fork.upstream / "lib/red.py").unlink()
        fork.upstream_gets({f"lib/red{number}.py": module(number) for number in itertools.islice(self.numbers, 3)})
        fork.git("merge", "upstream/main")
        self.twin = copy.copy(fork)
        self.twin.folder = fork.folder.with_name("twin")
        git(fork.folder.parent, "clone", "--origin=upstream", "upstream", "twin")
        self.both = (fork, self.twin)

    def a_module(self, folder):
        return str(self.chance.choice(sorted(folder.glob("lib/red*.py"))).relative_to(folder))

    # ---- Upstream ----

    def upstream_gets(self, files):
        self.fork.upstream_gets(files or {"news.txt": f"{next(self.numbers)}\n"})
        self.twin.git("fetch", "upstream")

    def upstream_edits(self, edit, name=None):
        name = name or self.a_module(self.fork.upstream)
        text = (self.fork.upstream / name).read_text()
        self.upstream_gets({name: edit(text)} if edit(text) != text else {})

    def upstream_adds_a_site(self):
        number = next(self.numbers)
        self.upstream_gets({f"lib/red{number}.py": module(number)})

    def upstream_adds_a_site_for_a_person(self):
        self.upstream_gets({f"lib/hard{next(self.numbers)}.py": SITE.replace("dist.all_reduce", "x.allreduce")})

    def upstream_renames(self):
        git(self.fork.upstream, "mv", self.a_module(self.fork.upstream), f"lib/red{next(self.numbers)}.py")
        self.upstream_gets({})

    def upstream_edits_a_site(self):
        self.upstream_edits(lambda text: text.replace("all_reduce(x", "all_reduce(x.data"))

    def upstream_edits_an_import(self):
        self.upstream_edits(lambda text: text.replace("import A", "import A, A"))

    def upstream_drops_an_avg(self):
        self.upstream_edits(lambda text: text.replace("AVG", "SUM"))

    def upstream_moves_edits_or_reverts_a_backport(self):
        line = self.backports.pop() if self.backports else "nothing"
        for path in sorted(self.fork.upstream.glob("lib/red*.py")):
            if line in (text := path.read_text()):
                reverted = text.replace(line, "")
                changes = [before_step(reverted, 9, line), text.replace(line, line.replace("/", "*")), reverted]
                self.upstream_gets({f"lib/{path.name}": self.chance.choice(changes)})
                self.counts["changed backports"] += 1

    # ---- The fork, and its twin ----

    def both_edit(self, name, edit, *flags):
        for clone in self.both:
            path = clone.folder / name
            clone.commit({name: edit(path.read_text() if path.exists() else "")}, *flags)

    def the_fork_commits(self):
        number = next(self.numbers)
        self.both_edit("lib/ours.py", lambda text: f"{text}OURS_{number} = 1\n", f"--message=Ours\n\n{SUBJECT}")

    def the_fork_adds_a_site(self):
        number = next(self.numbers)
        self.both_edit(f"lib/ours{number}.py", lambda text: module(number))

    def the_fork_calls_a_helper(self):
        call = f"\n\ndef ours{next(self.numbers)}(x):\n    all_reduce_avg(x)\n"
        self.both_edit(self.a_module(self.twin.folder), lambda text: text + call)

    def the_fork_renames(self):
        names = (self.a_module(self.twin.folder), f"lib/red{next(self.numbers)}.py")
        for clone in self.both:
            clone.git("mv", *names)
            clone.git("commit", "--message=Rename")

    def the_fork_deletes(self):
        name = self.a_module(self.twin.folder)
        for clone in self.both if len(list(self.twin.folder.glob("lib/red*.py"))) > 2 else ():
            clone.git("rm", name)
            clone.git("commit", "--message=Delete")

    def the_fork_backports(self):
        """Before step 1 the line has a fix among its context, so that it has another patch id in the fork."""
        line = f"    x /= {next(self.numbers)}\n"
        step = self.chance.choice([1, 1, 5])
        self.upstream_edits(lambda text: before_step(text, step, line))
        # Without -x, the twin's commit could be upstream's own, hash and all.
        if succeeds(self.twin, "cherry-pick", "-x", "upstream/main"):
            self.fork.git("cherry-pick", "-x", "upstream/main")
            self.backports.append(line)
        else:
            self.twin.git("cherry-pick", "--abort")
        if self.chance.random() < 0.8:
            self.upstream_moves_edits_or_reverts_a_backport()

    def the_fork_amends(self):
        if self.fork.git("log", "-1", "--format=%s") == SUBJECT:
            self.amendment = {f"amended{next(self.numbers)}.yaml": "rate: 3\n"}
            self.fork.commit(self.amendment, "--amend", "--no-edit")

    def the_fork_merges_a_branch(self):
        number = next(self.numbers)
        writes_in_it = self.chance.random() < 0.3
        for clone in self.both:
            clone.git("switch", "--force-create", "side")
            clone.commit({f"side{number}.txt": ""})
            clone.git("switch", "main")
            clone.git("merge", "--no-ff", "--no-commit", "side")
            clone.commit({f"{'merged' if writes_in_it else 'side'}{number}.txt": ""}, "--message=Merge")
        self.has_written_in_a_merge |= writes_in_it

    def the_fork_merges_upstream(self):
        for clone in self.both:
            self.has_written_in_a_merge |= merge_by_hand(clone)

    def both_change_one_line(self):
        name = f"both{next(self.numbers)}.txt"
        self.both_edit(name, lambda text: "ours\n")
        self.upstream_gets({name: "theirs\n"})

    # ---- A week ----

    def draw_a_week(self, merges_weekly):
        theirs = [self.upstream_adds_a_site, self.upstream_renames, self.upstream_edits_an_import] * 2
        theirs += [self.upstream_edits_a_site] * 3 + [self.upstream_drops_an_avg] * 2
        theirs += [self.upstream_moves_edits_or_reverts_a_backport, self.upstream_adds_a_site_for_a_person]
        ours = [self.the_fork_commits, self.the_fork_calls_a_helper] * 2 + [self.the_fork_backports] * 5
        ours += [self.the_fork_adds_a_site, self.the_fork_renames, self.the_fork_merges_a_branch]
        ours += [self.the_fork_deletes, self.both_change_one_line]
        if self.chance.random() < 0.1:
            self.the_fork_amends()
        events = [] if self.amendment else self.chance.sample(ours, 2)
        events += self.chance.sample(theirs, 2)
        if not self.amendment and self.chance.random() < (0.8 if merges_weekly else 0.05):
            events.insert(self.chance.randint(3, 4), self.the_fork_merges_upstream)
        for event in events:
            event()

    def a_person_moves_the_amendment_out(self):
        self.fork.git("rm", *self.amendment)
        self.fork.git("commit", "--amend", "--no-edit")
        for clone in self.both:
            clone.commit(self.amendment)
        self.amendment = None

    def a_person_resolves(self):
        if self.has_written_in_a_merge:
            self.the_fork_merges_upstream()
            return
        is_done = succeeds(self.twin, "rebase", "--strategy-option=theirs", "upstream/main")
        while not is_done:
            is_done = succeeds(self.twin, "rebase", "--skip")
        self.fork.git("fetch", self.twin.folder, "main")
        self.fork.git("reset", "--hard", "FETCH_HEAD")

    def plain_git(self):
        """Move the twin, and return the files in which git has a conflict."""
        command = ["merge", "--no-edit"] if self.has_written_in_a_merge else ["rebase"]
        if succeeds(self.twin, *command, "upstream/main"):
            return []
        conflicts = self.twin.git("diff", "--name-only", "--diff-filter=U").split()
        self.twin.git(command[0], "--abort")
        assert conflicts
        return conflicts

    def run(self):
        """Return the exit code and the errors."""
        if self.chance.random() < 0.25:
            result = self.fork.run_as_an_alias(expect=None)
            return result.returncode, result.stderr
        calls, original = itertools.count(), Git.output
        interrupted_at = self.chance.randrange(80) if self.chance.random() < 0.3 else None

        def output(*arguments, **options):
            if next(calls) == interrupted_at:
                signal.raise_signal(signal.SIGINT)
            return original(*arguments, **options)

        before = self.fork.state()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Git, "output", output)
            result = self.fork.rebase(expect=None)
        if result.exit_code == 130:
            assert self.fork.state() == before
            result = self.fork.rebase(expect=None)
        return result.exit_code, result.stderr

    def compare(self):
        """Run avgfix on the fork, and hold it to git and `apply` on the twin. Return whether git has a conflict."""
        fork, twin = self.both
        old_tips = [clone.git("rev-parse", "HEAD") for clone in self.both]
        conflicts = self.plain_git()
        expected_code = 2 if conflicts else avgfix("apply", ".", expect=None, cwd=twin.folder).exit_code
        twin.git("add", "--all")
        expected_tree = twin.git("write-tree")
        if self.chance.random() < 0.4:
            for clone in self.both:
                write(clone.folder, UNCOMMITTED)
                clone.git("add", "staged.txt")
        before = fork.state()
        code, errors = self.run()
        assert code == expected_code, errors
        if conflicts:
            assert re.search("resolve the conflict in (.*), and run", errors)[1].split(", ") == conflicts
            assert fork.state() == before
        else:
            assert fork.git("rev-parse", "HEAD^{tree}") == expected_tree and fork.is_rebased()
            assert fork.git("ls-files", "--stage") == twin.git("ls-files", "--stage")
            assert sources(fork.folder) == sources(twin.folder)
        if fork.git("rev-parse", "HEAD") == old_tips[0]:  # git would flatten a branch that is up to date
            twin.git("reset", "--hard", old_tips[1])
        for clone in self.both:
            clone.git("reset", "--hard")
            clone.git("clean", "--force", "-dx")
        return bool(conflicts)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("WEEKS_SEEDS", "6"))))
def test_a_fork_gets_what_git_gives(seed, fork, record_property):
    chance = random.Random(seed)
    life = Life(fork, chance)
    fork.fix_with(chance.choice(list(OLD_RELEASES)))  # so the first week is an upgrade of avgfix
    if seed % 3 == 1:
        fork.become_a_linked_work_tree()
    elif seed % 3 == 2:
        fork.become_a_submodule()
    for _ in range(WEEKS):
        life.draw_a_week(merges_weekly=seed % 4 == 3)
        if life.amendment:
            assert "move your own changes" in fork.is_refused()
            life.a_person_moves_the_amendment_out()
            life.counts["amendments"] += 1
        life.counts["weeks that merge" if life.has_written_in_a_merge else "weeks that rebase"] += 1
        if life.compare():
            life.a_person_resolves()
            life.counts["conflicts"] += 1
            assert not life.compare()
    for name, count in life.counts.items():
        record_property(name, count)
