"""The documentation's links lead somewhere, and its examples run."""

import re

import pytest

from tests.support import ROOT
from tests.support.trees import avgfix, snapshot, write

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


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


def test_the_python_example(verl, capsys):
    before = snapshot(verl)
    exec(blocks("commands.md", "python")[0], {})
    assert "verl/a.py 5 AVG001" in capsys.readouterr().out and snapshot(verl) == before


def test_the_example_settings(verl):
    write(verl.parent, {"pyproject.toml": blocks("commands.md", "toml")[0]})
    assert "+from vendor.collectives import" in avgfix("patch", "verl").stdout


def test_the_worked_example_names_files_that_exist():
    example = (ROOT / "docs/development.md").read_text().split("## One line,")[1].split("\n## ")[0]
    names = re.findall(r"`([\w/]+\.py)`", example.split("| Step |")[1])
    assert [name for name in names if not (ROOT / "avgfix" / name).exists()] == ["verl/_avgfix.py"]
