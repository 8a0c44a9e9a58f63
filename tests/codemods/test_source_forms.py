"""Files as users have them: the same findings as the clean file, and every byte outside the edits kept."""

import os
import re
import sys

import pytest

from tests.support.processes import AVGFIX, environment, git, run
from tests.support.trees import SITE, avgfix, found, report, snapshot, sources, write

BEFORE = """\
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard


def f(x, m):
    note = "TEXT"; dist.all_reduce(x,  # TEXT
        op=dist.ReduceOp.AVG, group=dist.group.WORLD)
    fully_shard(m)
"""
AFTER = """\
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard

from verl._avgfix import all_reduce_avg, set_force_sum_reduction_for_comms


def f(x, m):
    note = "TEXT"; all_reduce_avg(x,  # TEXT
        group=dist.group.WORLD)
    fully_shard(m)
    set_force_sum_reduction_for_comms(m)
"""


def coded(encoding, text):
    return lambda source: f"# coding: {encoding}\n{source}".replace("TEXT", text).encode(encoding)


def ending_in(tail):
    return lambda source: (source + tail).encode()


FORMS = {
    "crlf": lambda source: source.replace("\n", "\r\n").encode(),
    "cr": lambda source: source.replace("\n", "\r").encode(),
    "mixed": lambda source: source.replace("\n", "\r\n").replace("dist\r\n", "dist\n").replace(":\r\n", ":\r").encode(),
    "no final newline": lambda source: source.rstrip().encode(),
    "tabs": lambda source: source.replace("    ", "\t").encode(),
    "bom": lambda source: source.replace("TEXT", "é😀\u2028").encode("utf-8-sig"),
    "latin-1": coded("latin-1", "é\x85"),
    "gbk": coded("gbk", "平均"),
    "shift_jis": coded("shift_jis", "表示"),
    "cp932, two spellings": lambda source: coded("cp932", "@")(source).replace(b"@", b"\x87\x90\x81\xe0\xee\xef"),
    "spaced except": ending_in("try: pass\nexcept OSError : pass\n"),
    "form feed": lambda source: source.replace("    fully", "\f    fully").encode() + b"\fy = 1\n",
    "comment with a backslash": ending_in("# the end \\"),
    "bracketed target": ending_in("(y): int = 1\n"),
    "lone backslash": ending_in("\\\ny = 1\n"),
    "joined strings": ending_in("y = (" + "'a' " * 1000 + ")\nz = " + "'a' + " * 1000 + "''\n"),
    "long elif": ending_in("if y: pass\n" + "elif y: pass\n" * 400),
    "invalid escape": ending_in("y = '\\d'\n"),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_form(form, tmp_path):
    roots = [write(tmp_path / name, {"verl/__init__.py": "", "verl/m.py": form(BEFORE)}) for name in "abcd"]
    assert [code for *_, code in found(roots[0])] == ["AVG001", "FSDP001"]
    avgfix("patch", roots[0], "-o", "change.patch")
    avgfix("patch", roots[0], "--mbox", "-o", "change.mbox")
    avgfix("apply", roots[0])
    assert (roots[0] / "verl/m.py").read_bytes() == form(AFTER)
    git(roots[1], "apply", tmp_path / "change.patch")
    run(["patch", "-p1", "-i", tmp_path / "change.patch"], cwd=roots[2])
    for command in (["init"], ["add", "."], ["commit", "-m", "start"], ["am", tmp_path / "change.mbox"]):
        git(roots[3], *command)
    assert [sources(root) for root in roots[1:]] == [sources(roots[0])] * 3


def test_columns_count_characters(tmp_path):
    write(tmp_path, {"m.py": BEFORE.replace("TEXT", "é😀平x")})
    assert report(tmp_path)["findings"][0]["column"] == BEFORE.splitlines()[5].index("dist") + 1


def test_an_ascii_locale(tmp_path):
    write(tmp_path, {"verl/__init__.py": "", "verl/é.py": BEFORE.replace("TEXT", "平均")})
    ascii_only = environment(LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert "AVG001" in run([*AVGFIX, "check", "verl"], env=ascii_only, expect=1).stdout
    run([*AVGFIX, "apply", "verl"], env=ascii_only)
    assert (tmp_path / "verl/é.py").read_text() == AFTER.replace("TEXT", "平均")
    run([*AVGFIX, "revert", "verl"])
    assert (tmp_path / "verl/é.py").read_text() == BEFORE.replace("TEXT", "平均")


UNREADABLE = {
    "syntax": (SITE.encode() + b"def broken(:\n", "verl/bad.py:7: cannot parse"),
    "newer syntax": (SITE.encode() + b"x = lazy import y\n", "run avgfix on a newer Python"),
    "bytes": (SITE.encode() + b"x = '\xff'\n", "verl/bad.py:7: cannot decode"),
    "unknown coding": (b"# coding: nothing\n" + SITE.encode(), "unknown encoding"),
    "no text coding": (b"# coding: hex\n" + SITE.encode(), "cannot decode"),
    "utf-16": (SITE.encode("utf-16"), "UTF-16"),
    "large": (SITE.encode() + b"x = 1\n" * 900_000, "over 5 MB"),
    "brackets": (SITE.encode() + b"(" * 5000 + b")" * 5000, "cannot parse"),
    "deep": (SITE.encode() + b"x = " + b"-" * 100_000 + b"1\n", "cannot parse"),
}
if sys.version_info < (3, 13):  # newer releases of `tokenize` decode this
    UNREADABLE["bytes on the coding line"] = (
        b"# \xe9 coding: latin-1\n" + SITE.encode(),
        "verl/bad.py:1: cannot decode",
    )


@pytest.mark.parametrize(("data", "message"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_file_that_may_hold_a_site(data, message, verl):
    before = snapshot(write(verl, {"bad.py": data}))
    result = avgfix("check", "verl", expect=2)
    assert message in result.stderr and result.stdout.count("AVG001") == 2
    assert [error["path"] for error in report(verl.parent)["errors"]] == ["verl/bad.py"]
    assert "--exclude verl/bad.py" in avgfix("apply", "verl", expect=2).stderr
    assert avgfix("patch", "verl", expect=2).stdout == "" and snapshot(verl) == before
    avgfix("apply", "verl", "--exclude", "verl/bad.py")


@pytest.mark.parametrize("data", [b"def broken(:\n", b"\xff\xfe", b"print 'avg'\n", b"x = 1\n" * 900_000], ids=range(4))
def test_an_unreadable_file_that_cannot_hold_a_site_is_ignored(data, verl):
    write(verl, {"bad.py": data, "placements.py": "from torch.distributed.tensor import Partial\n"})
    avgfix("apply", verl)
    assert (verl / "bad.py").read_bytes() == data


def test_a_broken_file_that_holds_another_files_name_for_a_site(verl):
    write(verl, {"compat.py": "from torch.distributed.fsdp import fully_shard as wrap\n", "bad.py": "wrap(:\n"})
    assert "verl/bad.py:1" in avgfix("check", "verl", expect=2).stderr


def test_scanned_code_is_never_run(verl):
    write(verl, {"__init__.py": "open('ran', 'w')\n" + SITE})
    avgfix("apply", verl)
    assert not os.path.exists("ran")


@pytest.mark.parametrize("depth", [300, 1200])
@pytest.mark.parametrize("call", ["fully_shard(m{})", "m{}(d.ReduceOp.AVG)", "d.all_reduce(m{}, d.ReduceOp.AVG)"])
def test_a_very_deep_site_is_handled_or_refused(call, depth, verl):
    imports = "import torch.distributed as d\nfrom torch.distributed.fsdp import fully_shard\n"
    write(verl, {"deep.py": imports + call.format(".a" * depth) + "\nimport m\n"})
    before, result = sources(verl), avgfix("apply", "verl", expect=None)
    if result.exit_code == 2:  # where the limit lies depends on the Python
        assert re.search(r"verl/deep.py.*nested too deeply", result.stderr) and sources(verl) == before
    else:
        left = [("deep.py", 3, "AVG004")] * call.startswith("m")
        assert found(verl) == left and result.exit_code == len(left)
