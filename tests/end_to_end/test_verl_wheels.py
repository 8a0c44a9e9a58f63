"""Every release of verl."""

import csv
import json

import pytest

from tests.support import ROOT
from tests.support.linting import RUFF, RUFF_CHECK, RUFF_FORMAT
from tests.support.processes import git, run
from tests.support.trees import avgfix, report, sources
from tests.support.wheels import unpack

pytestmark = pytest.mark.slow

SITES = list(csv.DictReader((ROOT / "tests/data/verl-sites.tsv").read_text().splitlines(), delimiter="\t"))
VERSIONS = list(dict.fromkeys(site["version"] for site in SITES))
SKIPS_OTHER_DEVICES = {"0.4.0", "0.4.1", "0.5.0", "0.6.0", "0.6.1", "0.7.0"}


def at_level(findings, level):
    return sorted((item["path"], item["line"], item["code"]) for item in findings if item["level"] == level)


@pytest.mark.parametrize("version", VERSIONS)
def test_release(version, tmp_path):
    applied, by_git, by_patch = (unpack(f"verl=={version}", tmp_path / name) for name in "abc")
    expected = sorted((site["path"], int(site["line"]), site["code"]) for site in SITES if site["version"] == version)
    warnings = ["AVG005"] * (2 if version in SKIPS_OTHER_DEVICES else 0)
    before, findings = sources(applied), report(applied)["findings"]
    assert at_level(findings, "error") == expected
    assert [code for *_, code in at_level(findings, "warning")] == warnings

    avgfix("patch", applied / "verl", "-o", "change.patch")
    assert sources(applied) == before
    avgfix("apply", applied)
    avgfix("check", applied)
    after = sources(applied)
    assert [code for *_, code in at_level(report(applied)["findings"], "warning")] == warnings
    changed = {name for name in {*before, *after} if before.get(name) != after.get(name)}
    assert changed == {"verl/_avgfix.py", *(path for path, *_ in expected)}

    avgfix("apply", applied)
    git(by_git, "apply", "../change.patch")
    run(["patch", "-p1", "-i", "../change.patch"], cwd=by_patch)
    assert sources(applied) == sources(by_git) == sources(by_patch) == after
    avgfix("revert", applied)
    assert sources(applied) == before


@pytest.mark.parametrize("version", ["0.6.1", "0.9.1"])
@pytest.mark.parametrize("flags", [(), ("--helper=avgfix.plugin",), ("--helper=vendor.module",)])
def test_the_result_adds_nothing_for_verls_linter(version, flags, tmp_path):
    root = unpack(f"verl=={version}", tmp_path)

    def complaints(paths):
        output = run([*RUFF_CHECK, "--output-format=json", "--exit-zero", *paths], cwd=root).stdout
        return sorted((item["filename"], item["code"], item["message"]) for item in json.loads(output))

    paths = sorted({site["path"] for site in SITES if site["version"] == version})
    verls_own = complaints(paths)  # B007 and E731, in lines that avgfix does not touch
    avgfix("apply", "verl", *flags)
    paths += [] if flags else ["verl/_avgfix.py"]
    assert complaints(paths) == verls_own and "0.12.2" in run([*RUFF, "--version"]).stdout
    run([*RUFF_FORMAT, *paths], cwd=root)
