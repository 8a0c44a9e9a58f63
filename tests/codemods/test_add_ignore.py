"""`check --add-ignore`."""

import pytest

from tests.support import ROOT
from tests.support.trees import SITE, avgfix, found, report, sides, snapshot, write

HEAD = " import torch.distributed as d, vendor\n"
IGNORE = "  # avgfix: ignore[AVG004]"
FORMS = {
    "plain": f"-vendor.f(d.ReduceOp.AVG)\n+vendor.f(d.ReduceOp.AVG){IGNORE}",
    "after a comment": f"-vendor.f(d.ReduceOp.AVG)  # noqa  \n+vendor.f(d.ReduceOp.AVG)  # noqa{IGNORE}",
    "several lines": f"-vendor.f(\n+vendor.f({IGNORE}\n     d.ReduceOp.AVG,\n )",
    "backslash": f" vendor.f(1, \\\n-    d.ReduceOp.AVG)\n+    d.ReduceOp.AVG){IGNORE}",
    "string": f' vendor.f("""\n-""", d.ReduceOp.AVG)\n+""", d.ReduceOp.AVG){IGNORE}',
    "header": f"-if vendor.f(d.ReduceOp.AVG):\n+if vendor.f(d.ReduceOp.AVG):{IGNORE}\n     pass",
}


@pytest.mark.parametrize("diff", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("saved", [str, lambda text: text.replace("\n", "\r\n"), lambda text: text.removesuffix("\n")])
def test_the_comment(diff, saved, tmp_path):
    before, after = (saved(text).encode() for text in sides(HEAD + diff))
    write(tmp_path, {"m.py": before})
    for _ in range(2):
        avgfix("check", ".", "--add-ignore", "--strict")
        assert snapshot(tmp_path) == {"m.py": after}


def test_only_what_needs_a_person_is_suppressed_and_new_findings_still_show(tmp_path):
    write(tmp_path, {name: (ROOT / "tests/cases" / name).read_bytes() for name in ("needs_a_person.py", "devices.py")})
    fixable = sorted(
        (item["path"], item["line"], item["code"]) for item in report(tmp_path)["findings"] if item["fixable"]
    )
    avgfix("check", ".", "--add-ignore", expect=1)
    assert found(tmp_path) == fixable
    avgfix("apply", ".", "--strict")
    write(tmp_path, {"new.py": sides(HEAD + FORMS["plain"])[0]})
    assert found(tmp_path) == [("new.py", 2, "AVG004")]


@pytest.mark.parametrize(
    ("obstacle", "message"),
    [
        (SITE + "(", "cannot parse"),
        (sides(HEAD + ' vendor.f(d.ReduceOp.AVG); """\n """')[0], "can take a comment"),
        (sides(HEAD + " for _ in vendor.f(d.ReduceOp.AVG): pass")[0], "Split it"),
        (sides(HEAD + " vendor.f(d.ReduceOp.AVG); x = 1")[0], "Split it"),
    ],
)
def test_it_is_all_or_nothing(obstacle, message, tmp_path):
    before = snapshot(write(tmp_path, {"a.py": sides(HEAD + FORMS["plain"])[0], "b.py": obstacle}))
    assert message in avgfix("check", ".", "--add-ignore", expect=2).stderr and snapshot(tmp_path) == before


def test_a_patched_file_still_reverts(verl):
    before = snapshot(write(verl, {"a.py": SITE + "    x.sync(dist.ReduceOp.AVG)\n"}))
    avgfix("apply", verl, expect=1)
    avgfix("check", verl, "--add-ignore")
    avgfix("revert", verl)
    assert snapshot(verl) == before
