"""What real code needs of the analysis: each finding on verl's neighbours, and the diff to each release of verl.

After a deliberate change, `python -m tests.analysis.test_frozen_findings` writes the lists again. Read their diff.
"""

import hashlib
import json
import re

import pytest

from tests.support import ROOT
from tests.support.trees import avgfix, report
from tests.support.wheels import unpack, wheel

pytestmark = pytest.mark.slow

FILE = ROOT / "tests/data/frozen-findings.json"
FROZEN = json.loads(FILE.read_text())
LARGE = ("sglang", "torch-npu", "deepspeed", "transformers")  # only `make speed` fetches these
WHEELS = [pytest.param(name, marks=[pytest.mark.large] if name.startswith(LARGE) else []) for name in FROZEN]


def summary(requirement):
    path = wheel(requirement)
    if requirement.startswith("verl=="):
        patch = re.sub(
            rb"(?s)diff --git a/verl/_avgfix\.py.*?(?=\ndiff --git)\n", b"", avgfix("patch", path).stdout_bytes
        )
        return hashlib.sha256(patch).hexdigest()[:16]
    files = {}
    for item in report(path.parent, path.name)["findings"]:
        mark = "" if item["fixable"] else " by hand" if item["level"] == "error" else " warning"
        files.setdefault(item["path"].partition("/")[2], []).append(f"{item['line']} {item['code']}{mark}")
    return {name: ", ".join(findings) for name, findings in files.items()}


@pytest.mark.parametrize("requirement", WHEELS)
def test_wheel(requirement):
    assert summary(requirement) == FROZEN[requirement]


@pytest.mark.parametrize("requirement", [item for item in WHEELS if not item.values[0].startswith("verl==")])
def test_a_patched_neighbour_is_not_taken_for_a_broken_merge(requirement, tmp_path):
    site = unpack(requirement, tmp_path / "site-packages")
    output = avgfix("apply", site, expect=None)
    assert output.exit_code in (0, 1) and "FIX001" not in output.stdout


if __name__ == "__main__":
    FILE.write_text(json.dumps({requirement: summary(requirement) for requirement in FROZEN}, indent=1) + "\n")
