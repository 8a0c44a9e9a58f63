"""Each rule's example is true, and stands in the reference and in `explain`."""

import re

import pytest

from avgfix.analysis.rules.registry import RULES
from avgfix.tree.stamp import plugin_source
from tests.support import ROOT
from tests.support.trees import avgfix, found, sides, write

SCAFFOLDING = re.compile(r".?$|.(import |from \S+ import [\w, ]+$|def )")  # which the page leaves out
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


@each_rule
def test_example(rule, tmp_path):
    before, after = map(str.encode, sides(rule.example))
    copy = {} if rule.code == "FIX001" else {"verl/_avgfix.py": plugin_source()}
    write(tmp_path, {"verl/__init__.py": "", "verl/m.py": before, **copy})
    assert {code for *_, code in found(tmp_path)} == {rule.code}
    avgfix("apply", "verl", "--strict", expect=int(not rule.rewrites))
    assert (tmp_path / "verl/m.py").read_bytes() == (after if rule.rewrites else before)
    write(tmp_path, {"verl/m.py": after})
    assert found(tmp_path) == []


@each_rule
def test_reference(rule):
    section = (ROOT / "docs/rules.md").read_text().split(f"## {rule.code}: {rule.title}\n")[1].split("\n## ")[0]
    assert rule.why in " ".join(section.split())
    shown = [line for line in rule.example.splitlines(keepends=True) if not SCAFFOLDING.match(line)]
    assert f"```diff\n{''.join(shown)}```" in section


@each_rule
def test_explain(rule):
    output = avgfix("explain", rule.code.lower()).stdout
    assert rule.title in output and rule.example in output
    assert rule.code in avgfix("explain").stdout


def test_explain_suggests_a_near_code():
    assert "Did you mean FSDP001?" in avgfix("explain", "FSPD001", expect=2).stderr
