"""The advice of each error is followed to the letter: every command is taken from its text."""

import re

import pytest

from tests.forks.fork import ONLY_USE, STEPS, SUBJECT, with_a_division_before
from tests.support.processes import commit_all
from tests.support.trees import SITE, avgfix

FLAGS = ("--header", "Copyright 2026 Acme's", "--exclude", "third party")


def commands_in(error):
    return re.findall("`(.*?)`", error)


def conflicts(fork):
    return fork.git("diff", "--name-only", "--diff-filter=U").splitlines()


def rebase_by_hand(fork, error):
    """The person resolves each conflict that the error names with the word "both"."""
    start, *_, take_upstreams, remove = commands_in(error)
    named = re.search("resolve (?:the conflict in (.*)|any conflict), and run", error)[1] or ""
    drops = "".join(f"/^pick {name[:7]}/d;" for name in re.findall(r'(\w{12}) "', error))
    fork.shell(start, expect=None, GIT_SEQUENCE_EDITOR=f"sed -i '{drops}'")
    while conflicts(fork):
        is_generated = fork.git("log", "-1", "--format=%s", "REBASE_HEAD") == SUBJECT
        for name in conflicts(fork):
            if is_generated:
                command = take_upstreams if fork.git("ls-tree", "HEAD", name) else remove
                fork.shell(command.replace("FILE", name))
            else:
                assert name in named.split(", ")
                fork.shell(f"echo both > {name}; git add {name}")
        fork.shell("git rebase --continue", expect=None, GIT_EDITOR="true")


def assert_the_end(fork):
    assert fork.read("shared.txt") == "both\n" and "all_reduce_avg(x.data)" in fork.read("lib/red.py")
    assert fork.read("lib/_avgfix.py").startswith("# Copyright 2026 Acme's\n")
    assert fork.read("third party/red.py") == SITE and not (fork.folder / "lib/gone.py").exists()
    avgfix("check", ".", "--strict", *FLAGS[2:], cwd=fork.folder)
    assert fork.is_clean()


@pytest.fixture(params=[SITE, ONLY_USE], ids=["import stays", "import is dropped"])
def ours(fork, request):
    fork.starts_from({"lib/red.py": request.param, "lib/gone.py": SITE.replace("mean", "gone")})
    fork.git("tag", "v1")
    fork.commit({"third party/red.py": SITE}, "--message=Vendor")
    fork.commit({"shared.txt": "ours\n"})
    return fork


def upstream_conflicts_and_changes_fixed_files(fork):
    (fork.upstream / "lib/gone.py").unlink()
    fork.upstream_gets({"shared.txt": "soon theirs\n"})
    fork.upstream_gets({"shared.txt": "theirs\n"})
    fork.upstream_edits("lib/red.py", "(x,", "(x.data,")


def test_after_a_conflict_in_a_rebase(ours):
    ours.rebase(*FLAGS)
    upstream_conflicts_and_changes_fixed_files(ours)
    error = ours.is_refused(*FLAGS[2:])
    assert "conflict in shared.txt, and run this again" in error and error.endswith("The branch is as it was\n")
    rebase_by_hand(ours, error)
    ours.rebase(*FLAGS[2:])
    assert ours.subjects() == [SUBJECT, "Our work", "Vendor"]
    assert_the_end(ours)


@pytest.mark.parametrize("new_base", ["upstream/main", "upstream/main...upstream/main"])
def test_after_a_conflict_with_onto(new_base, ours):
    avgfix("rebase", "v1", *FLAGS[2:], cwd=ours.folder)
    upstream_conflicts_and_changes_fixed_files(ours)
    error = avgfix("rebase", "--onto", new_base, "v1", *FLAGS, expect=2, cwd=ours.folder).stderr
    rebase_by_hand(ours, error)
    ours.shell(commands_in(error)[1])
    assert ours.subjects() == [SUBJECT, "Our work", "Vendor"]
    assert_the_end(ours)


def test_after_a_conflict_in_a_merge(ours):
    ours.write_in_a_merge()
    ours.rebase(*FLAGS)
    tip = ours.git("rev-parse", "HEAD")
    upstream_conflicts_and_changes_fixed_files(ours)
    error = ours.is_refused(*FLAGS[2:])
    assert "resolve the conflict in shared.txt, commit, and run this again" in error
    [command] = commands_in(error)
    ours.shell(command, expect=1)
    assert "take upstream's side, and put back any import of torch's" in error
    ours.git("rm", "lib/gone.py")
    text = re.sub(r"(?s)<<<<<<<.*?=======\n(.*?)>>>>>>>.*?\n", r"\1", ours.read("lib/red.py"))
    if "import torch" not in text:
        text = f"import torch.distributed as dist\n{text}"
    ours.commit({"shared.txt": "both\n", "lib/red.py": text})
    ours.rebase(*FLAGS[2:])
    assert ours.has(tip) and ours.is_rebased()
    assert_the_end(ours)


def test_an_import_that_a_merge_by_hand_has_not_put_back_is_named(fork):
    fork.starts_from({"lib/red.py": ONLY_USE})
    fork.rebase()
    fork.upstream_edits("lib/red.py", "(x,", "(x.data,")
    fork.git("merge", "--no-edit", "--strategy-option=theirs", "upstream/main")
    assert "add `import torch.distributed as dist` to lib/red.py" in fork.is_refused()


def test_instead_of_onto_in_a_fork_that_merges(fork):
    fork.git("tag", "v1")
    fork.write_in_a_merge()
    fork.release("2", "version")
    error = avgfix("rebase", "--onto", "v2", "v1", expect=2, cwd=fork.folder).stderr
    assert "Merged v2 into main" in fork.shell(commands_in(error)[0]).stdout


@pytest.mark.parametrize("fix_is", ["generated", "built on", "committed by hand"])
def test_a_backport_that_a_fix_hides_from_git(fix_is, fork):
    fork.starts_from({"lib/red.py": STEPS})
    if fix_is == "committed by hand":
        avgfix("apply", fork.folder)
        commit_all(fork.folder)
    else:
        fork.rebase()
    if fix_is == "built on":
        fork.edit("lib/red.py", "avg(x)", "avg(x, x.group)")
    far = fork.backports({"lib/red.py": STEPS + "    x /= 3\n"})
    hidden = fork.backports({"lib/red.py": with_a_division_before(1) + "    x /= 3\n"})
    fork.upstream_gets({"lib/red.py": with_a_division_before(7) + "    x /= 3\n"})
    if fix_is == "generated":  # avgfix itself would leave the backport out, but a conflict hands over to git
        fork.commit({"shared.txt": "ours\n"})
        fork.upstream_gets({"shared.txt": "theirs\n"})
    error = fork.is_refused()
    assert hidden[:12] in error and far[:12] not in error
    rebase_by_hand(fork, error)
    fork.rebase()
    assert (
        fork.read("lib/red.py").partition("step(0)")[2]
        == (fork.upstream / "lib/red.py").read_text().partition("step(0)")[2]
    )
    assert ("x.group" in fork.read("lib/red.py")) == (fix_is == "built on") and fork.is_rebased()
