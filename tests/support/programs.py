"""Small programs, run before and after `apply`.

A program is a header and then files, each after a line `-- path --`. In the header, `run` is a shell command, `path`
its PYTHONPATH, and `target` what `apply` is given. With `standalone: yes` it must run without avgfix. Otherwise it gets
avgfix only if a note of `apply` names a file. `torch: stand-in` replaces torch, and prints when that is imported.
"""

import os
import re
import sys

from tests.support import ROOT
from tests.support.processes import QUICK_IMPORTS, run
from tests.support.trees import avgfix, sources, write

STAND_IN = ROOT / "tests/stand_in"


def parse(text):
    head, *parts = re.split(r"^-- (.+) --\n", text, flags=re.MULTILINE)
    files = {name: content.encode() for name, content in zip(parts[::2], parts[1::2], strict=True)}
    return dict(re.findall(r"^(\w+): (.*)", head, re.MULTILINE)), files


def check_still_runs(header, files, folder):
    """Hold the promise: a program does after `apply` what it did before, and only a note lets it need avgfix."""
    root = write(folder / "project", files)
    hides_avgfix = write(folder / "hide", {"avgfix.py": "raise ModuleNotFoundError('avgfix is not installed')"})
    uses_stand_in = header.get("torch") == "stand-in"

    def output(has_avgfix):
        paths = [str(root / path) for path in header.get("path", "").split()]
        paths.append(str(STAND_IN if uses_stand_in else QUICK_IMPORTS))
        variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(
                [*paths, str(write(folder / "plugin", _plugin()) if has_avgfix else hides_avgfix)]
            ),
            "PYTHONDONTWRITEBYTECODE": "1" * uses_stand_in,
            "ANNOUNCE_TORCH": "1",
            "GLOO_SOCKET_IFNAME": "lo",
        }
        command = header["run"].replace("python ", f"{sys.executable} {'-S ' * uses_stand_in}")
        return run(["sh", "-ec", command], cwd=root, env=variables).stdout

    before = output(has_avgfix=False)
    notes = avgfix("apply", *header.get("target", ".").split(), cwd=root).stderr
    patched = sources(root)
    needy = [name for name, data in patched.items() if b"from avgfix.plugin import" in data]
    assert patched != files and all(f"note: {name} " in notes for name in needy)
    assert output(has_avgfix=bool(needy) and header.get("standalone") != "yes") == before
    avgfix("check", *header.get("target", ".").split(), "--strict", cwd=root)
    avgfix("revert", *header.get("target", ".").split(), cwd=root)
    assert sources(root) == files


def _plugin():
    return {"avgfix/__init__.py": "", "avgfix/plugin.py": (ROOT / "avgfix/plugin.py").read_bytes()}
