"""Drawn weeks in the life of a fork. Set WEEKS_SEEDS to draw more of them.

Plain git on the twin gives what is expected. Where a fix has to stay, plain git on the branch as it is gives the floor.
"""

import itertools
import os
import random
import re
import signal

import pytest

from avgfix.forks.git import Git
from tests.forks.life import Life, conflicts_of, succeeds
from tests.support.packages import OLD_RELEASES
from tests.support.trees import avgfix, sources, write

WEEKS = 6
UNCOMMITTED = {"shared.txt": "edited\n", "staged.txt": "staged\n", "untracked.txt": "new\n"}


def plain_git(life, clone):
    """Move a clone, and return the files in which git has a conflict."""
    command = ["merge", "--no-edit"] if life.merges else ["rebase"]
    if succeeds(clone, *command, "upstream/main"):
        return []
    conflicts = conflicts_of(clone)
    clone.git(command[0], "--abort")
    assert conflicts
    return conflicts


def at_the_floor(life, floor, tip):
    """Let plain git move a copy of the branch as it was, and return its conflicts."""
    floor.git("fetch", "upstream")
    floor.git("fetch", life.fork.folder, "before")
    floor.git("reset", "--hard", tip)
    return plain_git(life, floor)


def run(life):
    """Return the exit code and the errors."""
    fork, chance = life.fork, life.chance
    if chance.random() < 0.25:
        result = fork.run_as_an_alias(expect=None)
        return result.returncode, result.stderr
    calls, original = itertools.count(), Git.output
    interrupted_at = chance.randrange(100) if chance.random() < 0.3 else None

    def output(*arguments, **options):
        if next(calls) == interrupted_at:
            signal.raise_signal(signal.SIGINT)
        return original(*arguments, **options)

    before = fork.state()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Git, "output", output)
        result = fork.rebase(expect=None)
    if result.exit_code == 130:
        assert fork.state() == before
        result = fork.rebase(expect=None)
    return result.exit_code, result.stderr


def with_its_calls_fixed(text):
    calls = re.sub(r"dist\.all_reduce(\(.*), op=dist\.ReduceOp\.AVG", r"all_reduce_avg\1", text)
    return calls.replace("from lib._avgfix import all_reduce_avg\n", "")


def assert_that_a_person_is_needed(life, floor, tip, errors, twins_conflicts):
    """Beyond the twin's conflicts, that is only so where a fix has to stay, and where plain git does no better."""
    if named := re.search("resolve the conflict in (.*?), (?:commit, )?and run", errors):
        conflicts = named[1].split(", ")
        if conflicts != twins_conflicts:
            assert all(map(life.is_pinned, set(conflicts) - set(twins_conflicts))), errors
            assert any(map(life.is_pinned, conflicts + twins_conflicts)), errors
            assert at_the_floor(life, floor, tip), errors
    else:
        assert "hides a backport" in errors and life.pinned and not life.merges, errors
        if not (twins_conflicts or at_the_floor(life, floor, tip)):
            [line, *_] = re.findall(r'"\s*(x /= \d+)"', errors)
            assert line in floor.git("log", "--format=%s", "upstream/main..")


def assert_the_twins_files(life, floor, tip):
    fork, twin = life.both
    if life.excluded and (fork.folder / life.excluded).exists():  # it keeps the fixes that it has
        text = fork.read(life.excluded)
        assert with_its_calls_fixed(text) == with_its_calls_fixed(twin.read(life.excluded))
        was_excluded_there = succeeds(fork, "cat-file", "-e", f"{tip}:{life.excluded}")
        if was_excluded_there and not at_the_floor(life, floor, tip):
            assert text == floor.read(life.excluded)
        write(twin.folder, {life.excluded: text})
        twin.git("add", life.excluded)
    assert sources(fork.folder) == sources(twin.folder)
    assert fork.git("ls-files", "--stage") == twin.git("ls-files", "--stage")
    assert set(fork.git("diff", "--cached", "--name-only").split()) <= {"staged.txt"}


def goes_through(life, floor):
    """Run avgfix on the fork, and hold it to git and `apply` on the twin. Return False if it needs a person."""
    fork, twin = life.both
    tip, twins_tip = (clone.git("rev-parse", "HEAD") for clone in life.both)
    fork.git("branch", "--force", "before")
    conflicts = plain_git(life, twin)
    expected_code = 2 if conflicts else avgfix("apply", ".", expect=None, cwd=twin.folder).exit_code
    twin.git("add", "--all")
    if life.chance.random() < 0.4:
        for clone in life.both:
            write(clone.folder, UNCOMMITTED)
            clone.git("add", "staged.txt")
    before = fork.state()
    code, errors = run(life)
    if code == 2:
        assert fork.state() == before
        assert_that_a_person_is_needed(life, floor, tip, errors, conflicts)
        life.counts["the twin needed a person too" if conflicts else "only the fork needed a person"] += 1
    else:
        assert code == expected_code and fork.is_rebased(), errors
        assert fork.has(tip) or not life.merges
        assert_the_twins_files(life, floor, tip)
    if fork.git("rev-parse", "HEAD") == tip:  # git would flatten a branch that is up to date
        twin.git("reset", "--hard", twins_tip)
    for clone in life.both:
        clone.git("reset", "--hard")
        clone.git("clean", "--force", "-dx")
    return code != 2


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("WEEKS_SEEDS", "6"))))
def test_a_fork_gets_what_git_gives(seed, fork, record_property):
    chance = random.Random(seed)
    life = Life(fork, chance)
    floor = life.another_clone("floor")
    fork.fix_with(chance.choice(list(OLD_RELEASES)))  # so the first week is an upgrade of avgfix
    if seed % 3 == 1:
        fork.become_a_linked_work_tree()
    elif seed % 3 == 2:
        fork.become_a_submodule()
    for _ in range(WEEKS):
        life.draw_a_week(merges_early=seed % 2 == 1)
        if life.amendment:
            assert "move your own changes" in fork.is_refused()
            life.a_person_moves_the_amendment_out()
            life.counts["amendments"] += 1
        life.counts["weeks that merge" if life.merges else "weeks that rebase"] += 1
        if not goes_through(life, floor):
            life.a_person_resolves()
            assert goes_through(life, floor)
    for name, count in life.counts.items():
        record_property(name, count)
