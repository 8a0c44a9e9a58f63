"""The guides of the manual, by title, and the code in them."""

import re

from tests.support import ROOT
from tests.support.processes import run

GUIDES = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/guides.md").read_text()))
VENDOR_GUIDE = "A hardware plugin, in place of a monkeypatch"


def blocks(title, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", GUIDES[title])


def copy_the_guard(folder, package="acme_verl"):
    """Run the vendor guide's `cp` in a folder."""
    (folder / "avgfix").symlink_to(ROOT)
    run(["sh", "-ec", blocks(VENDOR_GUIDE, "sh")[0].replace("acme_verl", package)], cwd=folder)
    (folder / "avgfix").unlink()
