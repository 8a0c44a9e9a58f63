"""`[tool.avgfix]`, and the flags that win over it."""

import pytest

from tests.support.trees import SITE, avgfix, found, write


@pytest.fixture
def configure(verl):
    write(verl, {"s.py": "from torch.distributed.fsdp import fully_shard\nlambda m: fully_shard(m)\n"})
    return lambda table: write(verl.parent, {"pyproject.toml": f"[tool.avgfix]\n{table}\n"})


@pytest.mark.parametrize(
    ("table", "flags", "files"),
    [
        ("version = 1", [], "a s b"),
        ('select = ["FSDP"]', [], "s"),
        ('select = ["FSDP"]', ["--select=avg001,AVG002"], "a b"),
        ('ignore = ["AVG001"]', [], "s"),
        ('ignore = ["AVG001"]', ["--ignore=FSDP001"], "a b"),
        ('ignore = ["AVG001"]', ["--select=AVG001"], "a b"),
        ('exclude = ["verl/sub"]', [], "a s"),
        ('exclude = ["sub/", "s.py"]', [], "a"),
        ('exclude = ["**/sub/*.py"]', [], "a s"),
        ('exclude = ["./verl/*/b.py"]', [], "a s"),
        ('exclude = ["sub"]', ["--exclude=./a.py"], "s b"),
    ],
)
def test_choice_of_rules_and_files(table, flags, files, configure):
    findings = found(configure(table) / "verl", ".", *flags)
    assert [path[-4] for path, *_ in findings] == files.split()


def test_ignored_and_excluded_sites_are_not_rewritten(configure, verl):
    configure('ignore = ["FSDP001"]\nexclude = ["a.py"]')
    assert avgfix("apply", ".").stdout.split("\n")[:-2] == ["wrote verl/_avgfix.py", "wrote verl/sub/b.py"]


def test_helper_and_header(configure, verl):
    configure('helper = "vendor.comm"')
    assert "+from vendor.comm import" in avgfix("patch", verl).stdout
    assert "+from avgfix.plugin import" in avgfix("patch", verl, "--helper=avgfix.plugin").stdout
    configure('header = "Copyright A"')
    assert "@@\n+# Copyright A\n+# avgfix" in avgfix("patch", verl).stdout
    assert "@@\n+# Copyright B\n+# avgfix" in avgfix("patch", verl, "--header=Copyright B").stdout


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("exlude = []", "unknown key 'exlude'. Did you mean exclude?"),
        ('ignore = ["AVG04"]', "Did you mean AVG004?"),
        ('select = "AVG001"', "must be a list of strings"),
        ("helper = 1", "must be a string"),
        ('helper = "a/b"', "dotted name"),
        ("version = 2", "version 2 is unknown"),
        ("select = [", "cannot parse as TOML"),
    ],
)
def test_bad_settings(table, message, configure):
    configure(table)
    error = avgfix("check", "verl", expect=2).stderr
    assert error.startswith("error: pyproject.toml: ") and message in error


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--select=FSDP01", "Did you mean FSDP001?"), ("--select=", "no rule"), ("--exclude=*.py", "no Python file")],
)
def test_flags_that_would_check_nothing(flag, message, verl):
    assert message in avgfix("check", verl, flag, expect=2).stderr


def test_a_bom_and_another_tools_broken_file_do_no_harm(verl):
    write(verl.parent, {"pyproject.toml": b'\xef\xbb\xbf[tool.avgfix]\r\nexclude = ["a.py"]\r\n'})
    write(verl, {"pyproject.toml": "[tool.ruff\n"})
    assert "Fixed 1 site" in avgfix("apply", verl).stdout


def test_paths_under_different_settings_are_refused(tmp_path):
    write(
        tmp_path,
        {
            f"{name}/{file}": text
            for name in "ab"
            for file, text in [("m.py", SITE), ("pyproject.toml", "[tool.avgfix]")]
        },
    )
    assert "different settings" in avgfix("check", "a", "b", expect=2).stderr


def test_a_suppression_of_an_unselected_rule_is_not_stale(tmp_path):
    write(tmp_path, {"m.py": SITE.replace("AVG)", "AVG)  # avgfix: ignore[AVG001]")})
    assert found(tmp_path, ".", "--ignore=AVG001") == []
