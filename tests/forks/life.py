"""What happens to a fork and its upstream between two runs. A twin does all that the fork does, and has no fixes."""

import copy
import itertools
import re
from collections import Counter

from tests.forks.fork import SUBJECT
from tests.support.processes import git
from tests.support.trees import SITE, avgfix

STEPS = 14


def module(number):
    """No two of them share a line below the site, so that git is sure of each rename."""
    steps = "".join(f"    step({step}, 'of module number {number}')\n" for step in range(STEPS))
    return SITE.replace("mean", f"mean{number}").replace("dist\n", "dist\n\nfrom lib import A\n", 1) + steps


def before_step(text, step, line):
    return text.replace(f"    step({step},", f"{line}    step({step},")


def below_the_site(text, line):
    return re.sub(r"(?m)^ +\S*all_reduce.*\n", lambda site: site[0] + line, text, count=1)


class Life:
    """Each event is a method."""

    def __init__(self, fork, chance):
        self.fork, self.chance = fork, chance
        self.numbers = itertools.count()
        self.backports = []  # their lines
        self.excluded = None
        self.pinned = set()  # all the names of the modules that a person has touched in the fork
        self.renames = []
        self.counts = Counter()
        (fork.upstream / "lib/red.py").unlink()
        files = {f"lib/red{number}.py": module(number) for number in itertools.islice(self.numbers, 3)}
        # With these two there is always a site, and always one spelling of the plugin's import.
        fork.starts_from({**files, "lib/always.py": module("_that_stays"), "lib/__init__.py": "A = 1\n"})
        self.twin = self.another_clone("twin")
        self.floor = self.another_clone("floor")  # for plain git, on the branch as it is
        self.both = (fork, self.twin)

    def another_clone(self, name):
        clone = copy.copy(self.fork)
        clone.folder = self.fork.upstream.with_name(name)
        git(clone.folder.parent, "clone", "--origin=upstream", "upstream", name)
        return clone

    def a_module(self, *folders):
        """Draw one that they all have. There may be none."""
        names = set.intersection(*({f"lib/{path.name}" for path in one.glob("lib/red*.py")} for one in folders))
        return self.chance.choice(sorted(names)) if names else "lib/none.py"

    def is_pinned(self, name):
        for _ in self.renames:
            self.pinned.update(*(names for names in self.renames if self.pinned.intersection(names)))
        return name in self.pinned

    def draw_a_week(self, merges_early):
        theirs = [self.upstream_adds_a_site, self.upstream_renames, self.upstream_edits_an_import] * 2
        theirs += [self.upstream_edits_a_site] * 3 + [self.upstream_drops_an_avg] * 2
        theirs += [self.upstream_moves_edits_or_reverts_a_backport, self.upstream_adds_a_site_for_a_person]
        ours = [self.the_fork_commits, self.the_fork_calls_a_helper] * 2 + [self.the_fork_backports] * 5
        ours += [self.the_fork_adds_a_site, self.the_fork_renames, self.the_fork_amends, self.both_change_one_step]
        ours += [self.the_fork_deletes, self.both_change_one_line, self.the_fork_changes_exclude]
        ours += [self.the_fork_adds_a_site_to_a_file_of_upstreams, self.the_fork_commits_apply] * 2
        ours += [self.the_fork_edits_a_fix, self.the_fork_writes_beside_a_fix]
        merges = [self.the_fork_merges_upstream, self.the_fork_merges_a_release, self.the_fork_merges_a_pull_request]
        merges += [self.a_person_keeps_a_deleted_file, self.a_person_rejects_a_line_beside_a_fix]
        events = self.chance.sample(ours, 2)
        if self.chance.random() < (0.6 if merges_early else 0.03):
            events.append(self.chance.choice(merges))
        for event in events + self.chance.sample(theirs, 2):
            self.counts[event.__name__] += 1
            event()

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
        self.renames.append((self.a_module(self.fork.upstream), f"lib/red{next(self.numbers)}.py"))
        git(self.fork.upstream, "mv", *self.renames[-1])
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

    def both_edit(self, name, edit):
        number = next(self.numbers)
        self.pinned.add(name)
        for clone in self.both:
            path = clone.folder / name
            text = edit(path.read_text() if path.exists() else "")
            clone.commit({name: text}, "--allow-empty", f"--message=Ours {number}\n\n{SUBJECT}")

    def the_fork_commits(self):
        number = next(self.numbers)
        self.both_edit("lib/ours.py", lambda text: f"{text}OURS_{number} = 1\n")

    def the_fork_adds_a_site(self):
        number = next(self.numbers)
        self.both_edit(f"lib/ours{number}.py", lambda text: module(number))

    def the_fork_adds_a_site_to_a_file_of_upstreams(self):
        body = "    dist.all_reduce(t, op=dist.ReduceOp.AVG)\n    t += 1\n    return t\n"
        site = f"\n\ndef ours{next(self.numbers)}(t):\n{body}"
        self.both_edit(self.a_module(self.twin.folder), lambda text: text + site)

    def the_fork_calls_a_helper(self):
        call = f"\n\ndef ours{next(self.numbers)}(y):\n    all_reduce_avg(y)\n"
        self.both_edit(self.a_module(self.twin.folder), lambda text: text + call)

    def the_fork_edits_a_fix(self):
        name = self.a_module(self.twin.folder)
        self.both_edit(name, lambda text: re.sub(r"(all_reduce\w*\(x[.\w]*)", r"\1.grad", text))

    def the_fork_writes_beside_a_fix(self):
        name = self.a_module(self.twin.folder)
        line = f"    x += {next(self.numbers)}\n"
        self.both_edit(name, lambda text: below_the_site(text, line))

    def the_fork_commits_apply(self):
        """In a linear fork this is a commit like any other."""
        avgfix("apply", ".", expect=None, cwd=self.fork.folder)
        self.fork.git("add", "--all")
        self.fork.git("commit", "--allow-empty", "--message=Run apply")

    def the_fork_changes_exclude(self):
        self.excluded = self.a_module(self.twin.folder)
        self.pinned.add(self.excluded)
        self.both_edit("pyproject.toml", lambda text: f'[tool.avgfix]\nexclude = ["{self.excluded}"]\n')

    def the_fork_renames(self):
        self.renames.append((self.a_module(self.twin.folder), f"lib/red{next(self.numbers)}.py"))
        self.pinned.update(self.renames[-1])
        for clone in self.both:
            clone.git("mv", *self.renames[-1])
            clone.git("commit", f"--message=Rename to {self.renames[-1][1]}")

    def the_fork_deletes(self):
        self.pinned.add(name := self.a_module(self.twin.folder))
        for clone in self.both if len(list(self.twin.folder.glob("lib/red*.py"))) > 2 else ():
            clone.git("rm", name)
            clone.git("commit", f"--message=Delete {name}")

    def the_fork_backports(self):
        """Before step 1 the line has a fix among its context, so that it has another patch id in the fork."""
        line = f"    x /= {next(self.numbers)}\n"
        step = self.chance.choice([1, 1, 5])
        self.upstream_edits(lambda text: before_step(text, step, line))
        git(self.fork.upstream, "commit", "--amend", f"--message={line}")
        for clone in self.both:
            clone.git("fetch", "upstream")
        tip = self.twin.git("rev-parse", "HEAD")
        # Without -x, the twin's commit could be upstream's own, hash and all.
        is_picked = self.twin.succeeds("cherry-pick", "-x", "upstream/main")
        # If a person's line hides it from git, the twin gets it twice, and is no oracle.
        if is_picked and self.twin.git("cherry", "upstream/main", "HEAD", tip).startswith("-"):
            self.fork.git("cherry-pick", "-x", "upstream/main")
            self.pinned.update(self.twin.git("show", "--format=", "--name-only").split())
            self.backports.append(line)
        else:
            self.twin.git("reset", "--hard", tip)
        if self.chance.random() < 0.8:
            self.upstream_moves_edits_or_reverts_a_backport()

    def the_fork_amends(self):
        files = {f"amended{next(self.numbers)}.yaml": "rate: 3\n"}
        if self.fork.git("log", "-1", "--format=%s") == SUBJECT:
            self.fork.commit(files, "--amend", "--no-edit")
            self.twin.commit(files)

    def both_change_one_step(self):
        name, number = self.a_module(self.twin.folder, self.fork.upstream), next(self.numbers)
        if name != "lib/none.py":
            self.both_edit(name, lambda text: text.replace("step(11,", f"step(11, 'ours {number}',"))
            self.upstream_edits(lambda text: text.replace("step(11,", f"step(11, 'theirs {number}',"), name)

    def both_change_one_line(self):
        name = f"both{next(self.numbers)}.txt"
        self.both_edit(name, lambda text: "ours\n")
        self.upstream_gets({name: "theirs\n"})

    # ---- Merges ----

    def merge_by_hand(self, commit="upstream/main", keeping=()):
        """In the twin, upstream wins each conflict. The fork resolves its own conflicts as the twin has."""
        fork, twin = self.both
        start = ("merge", "--no-ff", "--no-commit")
        twin.succeeds(*start, "--strategy-option=theirs", commit)
        twin.take_from(commit, twin.conflicts())
        twin.take_from("HEAD", keeping)
        twin.git("commit", "--allow-empty", "--message=Merge")
        fork.git("fetch", twin.folder, "main")
        fork.succeeds(*start, commit)
        fork.take_from("FETCH_HEAD", fork.conflicts())
        fork.take_from("HEAD", keeping)
        fork.git("commit", "--allow-empty", "--message=Merge")

    def the_fork_merges_upstream(self):
        self.upstream_gets({})
        self.merge_by_hand()

    def the_fork_merges_a_release(self):
        number = next(self.numbers)
        self.fork.release(number, f"version{number}")
        self.twin.git("fetch", "--tags", "upstream")
        self.merge_by_hand(f"v{number}")

    def a_person_keeps_a_deleted_file(self):
        self.upstream_adds_a_site()  # so that upstream never runs out of them
        self.the_fork_merges_upstream()
        name = self.a_module(self.twin.folder, self.fork.upstream)
        (self.fork.upstream / name).unlink()
        self.upstream_gets({})
        self.merge_by_hand(keeping=[name])

    def a_person_rejects_a_line_beside_a_fix(self):
        self.upstream_adds_a_site()
        self.the_fork_merges_upstream()
        self.pinned.add(name := self.a_module(self.twin.folder, self.fork.upstream))
        self.upstream_edits(lambda text: below_the_site(text, "    x *= 0\n"), name)
        self.merge_by_hand(keeping=[name])

    def the_fork_merges_a_pull_request(self):
        number = next(self.numbers)
        writes_in_it = self.chance.random() < 0.3
        for clone in self.both:
            clone.git("switch", "--force-create", "side")
            clone.commit({f"side{number}.txt": ""})
            clone.git("switch", "main")
            clone.git("merge", "--no-ff", "--no-commit", "side")
            clone.commit({f"{'merged' if writes_in_it else 'side'}{number}.txt": ""}, "--message=Merge")
