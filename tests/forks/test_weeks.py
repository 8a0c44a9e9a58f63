"""Drawn weeks in the life of a fork. Set WEEKS_SEEDS to draw more of them."""

import itertools
import os
import random

import pytest

from avgfix.forks.git import Git
from tests.support.packages import OLD_RELEASES
from tests.support.trees import SITE, found, write

WEEKS = 6
SUBJECT = "Avoid ReduceOp.AVG on backends that lack it"


class Life:
    """Each event is a method. It notes what the fork has written, and whether a person will be needed."""

    def __init__(self, fork, chance):
        self.fork, self.chance = fork, chance
        self.numbers = itertools.count()
        self.written = {}  # each line of the fork's, with its file
        self.uncommitted = {}
        self.has_a_conflict = self.is_amended = False
        self.for_a_person = []

    def line_for(self, name):
        line = f"OURS_{next(self.numbers)} = 1\n"
        self.written[line] = name
        path = self.fork.folder / name
        return {name: (path.read_text() if path.exists() else "") + line}

    def a_site(self):
        return self.chance.choice(sorted(self.fork.upstream.glob("lib/red*.py")))

    def upstream_adds_a_site(self):
        number = next(self.numbers)
        self.fork.upstream_gets({f"lib/red{number}.py": SITE.replace("mean", f"mean{number}")})

    def upstream_moves_a_site(self):
        path = self.a_site()
        path.rename(path.with_name(f"red{next(self.numbers)}.py"))
        self.fork.upstream_gets({})

    def upstream_edits_a_site(self):
        path = self.a_site()
        self.fork.upstream_gets({f"lib/{path.name}": path.read_text().replace("all_reduce(x", "all_reduce(x.data")})

    def upstream_adds_a_site_for_a_person(self):
        self.for_a_person.append(f"lib/hard{next(self.numbers)}.py")
        self.fork.upstream_gets({self.for_a_person[-1]: SITE.replace("dist.all_reduce", "x.allreduce")})

    def the_fork_commits(self):
        self.fork.commit(self.line_for("lib/ours.py"), f"--message=Ours\n\n{SUBJECT}")

    def the_fork_amends(self):
        self.is_amended |= self.fork.git("log", "-1", "--format=%s") == SUBJECT
        if self.fork.subjects():
            self.fork.commit(self.line_for(f"lib/amended{next(self.numbers)}.py"), "--amend", "--no-edit")

    def the_fork_merges(self):
        self.fork.git("switch", "--force-create", "side")
        self.fork.commit(self.line_for("lib/side.py"))
        self.fork.git("switch", "main")
        self.fork.git("merge", "--no-ff", "--no-commit", "side")
        self.fork.commit(self.line_for("lib/merged.py"), "--message=Merge")

    def the_fork_merges_cleanly(self):
        self.fork.git("switch", "--force-create", "side")
        self.fork.commit(self.line_for("lib/side.py"))
        self.fork.git("switch", "main")
        self.fork.git("merge", "--no-ff", "--message=Merge", "side")

    def both_change_one_line(self):
        self.has_a_conflict = True
        name = f"both{next(self.numbers)}.txt"
        self.fork.commit(self.line_for(name))
        self.fork.upstream_gets({name: "theirs\n"})

    def the_work_tree_is_dirty(self):
        self.uncommitted = {"shared.txt": f"{next(self.numbers)}\n", "untracked.txt": "mine\n"}
        write(self.fork.folder, self.uncommitted)

    def one_week(self):
        upstream = [self.upstream_adds_a_site, self.upstream_moves_a_site, self.upstream_edits_a_site] * 3
        ordinary = [self.the_fork_commits, self.the_fork_commits, self.the_fork_merges_cleanly] * 2
        rare = [self.the_fork_amends, self.the_fork_merges, self.both_change_one_line]
        self.chance.choice([*ordinary, *rare, self.the_fork_amends])()
        for event in self.chance.sample([*upstream, self.upstream_adds_a_site_for_a_person], 2):
            event()
        if self.chance.random() < 0.3:
            self.the_work_tree_is_dirty()

    def run(self, interrupted_at=None):
        """Run the script, and hold it to its promises. Return its exit code."""
        before = self.fork.state()
        calls, original = itertools.count(), Git.output

        def output(*arguments, **options):
            if next(calls) == interrupted_at:
                raise KeyboardInterrupt
            return original(*arguments, **options)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Git, "output", output)
            code = self.fork.rebase(expect=None).exit_code
        for name in set(self.written.values()):
            text = self.fork.git("show", f"main:{name}") + "\n"
            assert all(line in text for line, file in self.written.items() if file == name)
        assert all((self.fork.folder / name).read_text() == text for name, text in self.uncommitted.items())
        if self.fork.state() != before or code < 2:
            assert code != 2 and self.fork.is_rebased()
            assert [path for path, *_ in found(self.fork.folder)] == sorted(self.for_a_person)
        return code

    def a_person_helps(self):
        """Move the amendment to a commit of its own, as the message says; or merge upstream by hand."""
        if self.is_amended:
            files = self.fork.git("diff", "--name-only", "HEAD~", "HEAD", "--", "lib/amended*").split()
            self.fork.git("rm", "--cached", *files)
            self.fork.git("commit", "--amend", "--no-edit")
            self.fork.git("add", *files)
            self.fork.git("commit", "--message=Moved out")
        if self.has_a_conflict:
            self.fork.git("merge", "--no-commit", "--strategy-option=ours", "upstream/main")
            self.fork.git("checkout", "upstream/main", "--", "lib/red*.py")
            self.fork.git("commit", "--message=Merge upstream by hand")
        self.has_a_conflict = self.is_amended = False


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("WEEKS_SEEDS", "6"))))
def test_a_fork_loses_nothing(seed, fork):
    chance = random.Random(seed)
    life = Life(fork, chance)
    fork.fix_with(chance.choice(list(OLD_RELEASES)))  # so the first week is an upgrade of avgfix
    for _ in range(WEEKS):
        life.one_week()
        if chance.random() < 0.4:
            life.run(interrupted_at=chance.randrange(40))
        if life.has_a_conflict or life.is_amended:
            assert life.run() == 2
            life.a_person_helps()
        assert life.run() == int(bool(life.for_a_person))
