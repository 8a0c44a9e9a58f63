"""The documentation's links lead somewhere, and its examples run."""

import os
import re
import sys

import pytest

from tests.support import ROOT
from tests.support.processes import commit_all, environment, git, run
from tests.support.trees import SITE, avgfix, found, snapshot, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_python_examples(verl, capsys):
    _, helpers, program = blocks("guides.md", "python")
    before = snapshot(verl)
    exec(program, {})
    assert "verl/a.py 5 AVG001" in capsys.readouterr().out and snapshot(verl) == before
    write(verl.parent, {"acme_verl/collectives.py": helpers})
    avgfix("apply", "verl", "--helper=acme_verl.collectives")
    assert found(verl) == []


def test_the_example_settings(verl):
    write(verl.parent, {"pyproject.toml": blocks("commands.md", "toml")[0]})
    assert "+from vendor.collectives import" in avgfix("patch", "verl").stdout


def test_the_weekly_rebase_keeps_a_commit_on_top_of_avgfixs(verl, tmp_path):
    [recipe] = [block for block in blocks("guides.md", "sh") if "git rebase" in block]
    names = {f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")}
    variables = environment(PATH=f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}", **names)
    commit_all(tmp_path)
    git(tmp_path, "branch", "upstream/main")
    run(["sh", "-ec", recipe], env=variables)
    commit_all(write(tmp_path, {"mine.txt": "kept"}))
    git(tmp_path, "switch", "upstream/main")
    commit_all(write(tmp_path, {"verl/a.py": SITE.replace("(x", "(y")}))
    git(tmp_path, "switch", "-")
    run(["sh", "-ec", recipe], env=variables)
    subjects = git(tmp_path, "log", "--format=%s", "upstream/main..").stdout.splitlines()
    assert subjects == ["Avoid ReduceOp.AVG on backends that lack it", "state"] and found(verl) == []
    assert (tmp_path / "mine.txt").read_text() == "kept" and "all_reduce_avg(y)" in (verl / "a.py").read_text()
