"""Drawn weeks in the life of a fork. Set WEEKS_SEEDS to draw more of them.

Plain git on the branch as it is, and then `apply`, give what is expected. Where that git has a conflict, or applies a
backport again, they give it on a twin that has no fixes. At a conflict, the twin's person takes upstream's file.
"""

import itertools
import os
import random
import re
import signal

import pytest

from avgfix.forks.git import Git
from tests.forks.fork import commands_in
from tests.forks.life import Life
from tests.support.packages import OLD_RELEASES
from tests.support.trees import SITE, avgfix, sources, write

WEEKS = 6
UNTRACKED = {"lib/trial.py": SITE}


def run(life, *words):
    """Return the exit code and the errors. Some runs are an alias, and some get Ctrl-C on the way."""
    fork, chance = life.fork, life.chance
    if chance.random() < 0.15:
        result = fork.shell(f"git -c alias.weekly='!avgfix rebase' weekly {' '.join(words)}", expect=None)
        return result.returncode, result.stderr
    calls, original = itertools.count(), Git.output
    interrupted_at = chance.randrange(80) if chance.random() < 0.3 else None

    def output(*arguments, **options):
        if next(calls) == interrupted_at:
            signal.raise_signal(signal.SIGINT)
        return original(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Git, "output", output)
        result = avgfix("rebase", *words, expect=None, cwd=fork.folder)
    if result.exit_code != 130:
        return result.exit_code, result.stderr
    life.counts["interrupted runs"] += 1
    return run(life, *(["--continue"] if "--continue" in result.stderr else words))


def resolve_as_in_the_twin(life):
    """In a rebase, that is the twin's commit of the same subject. If it has none, upstream's side stays."""
    fork, twin = life.both
    fork.git("fetch", twin.folder, "main")
    source = "FETCH_HEAD"
    if not fork.succeeds("rev-parse", "--verify", "MERGE_HEAD"):
        rows = fork.git("log", "--format=%H %s", "upstream/main..FETCH_HEAD").splitlines()
        twins_commits = {row.partition(" ")[2].strip(): row.split()[0] for row in rows}
        source = twins_commits.get(fork.git("log", "-1", "--format=%s", "REBASE_HEAD"), "HEAD")
    fork.take_from(source, fork.conflicts())


def go_through(life):
    """Follow each stop's advice. Return the exit code, the files that needed a person, and the backports that did."""
    fork = life.fork
    conflicts, backports, undropped = set(), 0, []
    code, errors = run(life, "upstream/main")
    for _ in range(50):
        if "applied it again" in errors or "git rebase --skip" in errors:
            backports += 1
            commands = [command for command in commands_in(errors) if command.startswith("git rebase --")]
            fork.shell(commands[0], expect=None)
            undropped = commands[1:] if code == 1 else undropped
        elif code == 2:
            assert "resolve the conflict in" in errors, errors
            conflicts.update(fork.conflicts())
            resolve_as_in_the_twin(life)
        elif undropped:
            fork.shell(undropped.pop(0), expect=None)
        else:
            return code, conflicts, backports
        code, errors = run(life, "--continue")
    raise AssertionError(errors)


def with_its_calls_fixed(text):
    calls = re.sub(r"dist\.all_reduce(\(.*), op=dist\.ReduceOp\.AVG", r"all_reduce_avg\1", text)
    return calls.replace("from lib._avgfix import all_reduce_avg\n", "")


def assert_the_same_files(life, expected, code):
    assert avgfix("apply", ".", expect=None, cwd=expected.folder).exit_code == code
    ours, theirs = sources(life.fork.folder), sources(expected.folder)
    if expected is life.twin and life.excluded in ours:  # it keeps the fixes that it has
        texts = [with_its_calls_fixed(files.pop(life.excluded).decode()) for files in (ours, theirs)]
        assert texts[0] == texts[1]
    assert ours == theirs
    expected.git("reset", "--hard")
    expected.git("clean", "--force", "-dx")


def a_week(life):
    fork, twin = life.both
    tip, merges, plain = fork.git("rev-parse", "HEAD"), fork.merges(), life.floor
    plain.git("fetch", "upstream")
    plain.git("fetch", fork.folder, "main")
    plain.git("reset", "--hard", tip)
    plain_conflicts, twins_conflicts = plain.follow_with_plain_git(), twin.follow_with_plain_git()
    write(fork.folder, UNTRACKED)
    code, conflicts, backports = go_through(life)
    assert fork.git("status", "--short") == "?? lib/trial.py" and fork.read("lib/trial.py") == SITE
    fork.git("clean", "--force")
    assert fork.is_rebased() and (fork.has(tip) or not merges)
    if not (plain_conflicts or backports):
        assert not conflicts
        assert_the_same_files(life, plain, code)
    assert_the_same_files(life, twin, code)
    assert all(map(life.is_pinned, conflicts - twins_conflicts)), conflicts
    kind = "merging" if merges else "rebasing"
    life.counts[f"{kind} weeks"] += 1
    life.counts[f"{kind} weeks with a conflict for plain git"] += bool(plain_conflicts)
    life.counts[f"{kind} weeks in which the twin needed a person"] += bool(twins_conflicts)
    life.counts[f"{kind} weeks in which only the fork did"] += bool((conflicts or backports) and not twins_conflicts)
    life.counts[f"{kind} weeks in which only the fork did, for backports alone"] += bool(
        backports and not (conflicts or twins_conflicts)
    )


@pytest.mark.slow
@pytest.mark.settles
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
        life.draw_a_week(merges_early=seed % 2 == 1)
        a_week(life)
    for name, count in life.counts.items():
        record_property(name, count)
