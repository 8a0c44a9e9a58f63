"""The guides of the manual, by title, and the code in them."""

import os
import re
import sys

from tests.support import ROOT
from tests.support.processes import environment, run

GUIDES = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", (ROOT / "docs/guides.md").read_text()))
VENDOR_GUIDE = "A hardware plugin, in place of a monkeypatch"
PULL_REQUEST = "A pull request to verl itself"
FORK_GUIDE = "A fork's weekly merge or rebase"


def blocks(title, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", GUIDES[title])


def vendor_the_guard(folder):
    """Run the vendor guide's first command in a folder."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    run(["sh", "-ec", blocks(VENDOR_GUIDE, "sh")[0]], cwd=folder, env=environment(PATH=path))
