"""What the commands print, and the Python API under them."""

import io
import json
import os
import pty
import re
import subprocess
import sys
import time
from urllib.parse import unquote

import pytest

from avgfix import api
from avgfix.cli import main
from avgfix.report.terminal import ProgressLine
from tests.support.processes import AVGFIX, environment, git, run
from tests.support.trees import SITE, avgfix, report, snapshot, write

ODD = "a,b:%0A\n::error::[x]{0}"


def test_text(verl):
    assert avgfix("check", "verl/a.py", expect=1).stdout == (
        "verl/a.py:5:5: error AVG001 `all_reduce` is called with AVG, which some backends refuse or get wrong\n"
        "  5 | dist.all_reduce(x, op=dist.ReduceOp.AVG)\n"
        "    | ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^\n"
        "  fix: call `all_reduce_avg` instead\n\n"
        "Found 1 error in 1 file; `avgfix apply` can fix 1.\n"
    )


def test_json(verl):
    document = report(verl.parent, "verl")
    assert (document["schema"], document["files_scanned"], document["errors"]) == (1, 4, [])
    expected = {"code": "AVG001", "path": "verl/a.py", "line": 5, "column": 5, "level": "error", "fixable": True}
    assert expected.items() < document["findings"][0].items() and document["findings"][0]["message"]


def test_annotations_keep_a_path_as_text(tmp_path):
    write(tmp_path, {f"{ODD}.py": SITE, "bad.py": SITE + "("})
    finding, error = avgfix("check", ".", "--format=github", expect=2).stdout.splitlines()
    properties = dict(pair.split("=") for pair in re.fullmatch(r"::error ([^:]*)::.*", finding)[1].split(","))
    assert (unquote(properties["file"]), properties["line"], properties["col"]) == (f"{ODD}.py", "5", "5")
    assert error.startswith("::error file=bad.py,line=7,")


def test_sarif(tmp_path):
    write(tmp_path, {f"{ODD}.py": SITE + "# avgfix: ignore\n", "bad.py": SITE + "("})
    document = json.loads(avgfix("check", ".", "--format=sarif", expect=2).stdout)
    (sarif_run,) = document["runs"]
    site, stale = sarif_run["results"]
    location = site["locations"][0]["physicalLocation"]
    assert document["version"] == "2.1.0"
    assert sarif_run["tool"]["driver"]["rules"][site["ruleIndex"]]["id"] == site["ruleId"] == "AVG001"
    assert re.fullmatch(r"[\w%.]+", uri := location["artifactLocation"]["uri"]) and unquote(uri) == f"{ODD}.py"
    assert location["region"] == {"startLine": 5, "startColumn": 5, "endLine": 5, "endColumn": 45}
    assert stale["level"] == "warning" and "`# avgfix: ignore[AVG004] reason`" in stale["message"]["text"]
    assert not sarif_run["invocations"][0]["executionSuccessful"]


def sarif(*arguments, cwd="."):
    return json.loads(avgfix("check", *arguments, "--format=sarif", expect=1, cwd=cwd).stdout)["runs"][0]


def test_sarif_has_what_github_requires(verl):
    def fingerprints():
        return [result["partialFingerprints"]["primaryLocationLineHash"] for result in sarif("verl")["results"]]

    for rule in sarif("verl")["tool"]["driver"]["rules"]:
        assert all(0 < len(rule[key]["text"]) <= 1024 for key in ("shortDescription", "fullDescription"))
        assert rule["help"]["text"]
    write(verl, {"a.py": SITE + SITE})
    before = fingerprints()
    write(verl, {"a.py": "# moved down\n" + SITE + SITE})
    assert fingerprints() == before and len(set(before)) == 3


def test_paths_for_github_start_at_the_repository(verl):
    git(verl.parent, "init")
    location = sarif(".", cwd=verl / "sub")["results"][0]["locations"][0]["physicalLocation"]
    assert location["artifactLocation"]["uri"] == "verl/sub/b.py"
    assert "file=verl/sub/b.py," in avgfix("check", ".", "--format=github", expect=1, cwd=verl / "sub").stdout
    assert report(verl / "sub")["findings"][0]["path"] == "b.py"


@pytest.mark.parametrize("command", [["check"], ["patch"], ["apply", "--diff"], ["apply"]])
def test_exit_codes(command, verl):
    fixes = command != ["check"]
    avgfix(*command, verl, expect=int(not fixes))
    avgfix("apply", verl)
    write(verl, {"stale.py": "x = 1  # avgfix: ignore[AVG001]\n"})
    avgfix(*command, verl)
    avgfix(*command, verl, "--strict", expect=1)
    write(verl, {"hard.py": SITE.replace("dist.all_reduce", "x.allreduce"), "easy.py": SITE})
    result = avgfix(*command, verl, expect=1)
    assert "AVG004" in (result.stdout if command in (["check"], ["apply"]) else result.stderr)


def on_a_terminal(*arguments, **variables):
    ours, theirs = pty.openpty()
    subprocess.run([*AVGFIX, *arguments], stdout=theirs, env=environment(TERM="xterm", **variables), timeout=60)
    try:
        return os.read(ours, 65536).decode()
    finally:
        os.close(ours)
        os.close(theirs)


def test_colour_only_on_a_terminal(tmp_path):
    write(tmp_path, {"m.py": SITE.replace("AVG)", "AVG)  # \x1b]0;title\x07")})
    assert "\x1b[1;31m" in on_a_terminal("check", ".")
    assert "\x1b" not in on_a_terminal("check", ".", NO_COLOR="1")
    assert "\x1b" not in on_a_terminal("patch", ".", NO_COLOR="1")
    assert "\x1b" not in avgfix("check", ".", expect=1).stdout


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_appears_on_a_terminal_after_a_second(is_terminal, verl, monkeypatch):
    stream, now = io.StringIO(), time.monotonic()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(time, "monotonic", lambda: now)
    progress = ProgressLine(stream)
    api.scan(verl, progress=progress)
    assert stream.getvalue() == ""
    now += 1.5
    api.scan(verl, progress=progress)
    progress.close()
    assert stream.getvalue() == (f"\ravgfix: reading 1/4\r\r{' ' * 19}\r" if is_terminal else "")


def test_version_and_help():
    assert re.fullmatch(r"avgfix 0\.2\S* \(plugin revision 6\)\n", avgfix("--version").stdout)
    for command in main.commands:
        assert re.search(rf"Examples?:\n\s+avgfix {command}", avgfix(command, "--help").stdout)


def test_check_imports_neither_libcst_nor_torch(verl):
    imports = run([sys.executable, "-X", "importtime", "-m", "avgfix", "check", verl], expect=1).stderr
    assert "avgfix.analysis" in imports and not re.search(r"\| +(libcst|torch)\b", imports)


def test_api(verl):
    before = snapshot(verl)
    plan = api.plan([verl], api.Options(exclude=["sub"]))
    assert plan.before == api.scan(verl, api.Options(exclude=["sub"])) and plan.before.exit_code() == 1
    assert plan.files == ("verl/_avgfix.py", "verl/a.py") and plan.after.exit_code() == 0
    assert plan.patch().startswith(b"diff --git") and snapshot(verl) == before
    api.apply(plan)
    assert [finding.path for finding in api.scan("verl").findings] == ["verl/sub/b.py"]
    assert api.revert(verl).files == plan.files and snapshot(verl) == before
    assert api.installed("click")[0].endswith("click")


def test_the_api_refuses_to_apply_a_plan_with_errors(verl):
    write(verl, {"bad.py": SITE + "("})
    with pytest.raises(api.AvgfixError, match=r"verl/bad\.py:7"):
        api.apply(api.plan(verl))


def test_the_help_names_the_cures_that_change_no_file():
    assert re.search(r"the guard .*avgfix\.guard.*\n +the hook .*avgfix\.autoload", avgfix("--help").stdout)
