"""Real virtual environments, small wheels, and this project as a git repository."""

import shutil
import sys
import zipfile
from pathlib import Path

from tests.support import ROOT
from tests.support.processes import commit_all, git, run
from tests.support.trees import write

# Each with the revision of its plugin.
FAULTY_RELEASES = {"73fb191": 1, "7e7b63d": 2, "5953511": 3, "146918b": 4}
OLD_RELEASES = {**FAULTY_RELEASES, "e1a21c5": 5}


class Venv:
    def __init__(self, folder):
        run([sys.executable, "-m", "venv", "--without-pip", folder])
        self.python = Path(folder, "bin/python").absolute()
        self.site = next(Path(folder).absolute().glob("lib/*/site-packages"))

    def add(self, name, files, version="1.0"):
        """Put files and their metadata in place, as an installer would."""
        info = {"METADATA": f"Name: {name}\nVersion: {version}\n", "RECORD": "".join(f"{file},,\n" for file in files)}
        write(self.site, files)
        return write(self.site / f"{name.replace('-', '_')}-{version}.dist-info", info)


def make_wheel(path, files, version="1.0"):
    info = f"verl-{version}.dist-info"
    metadata = {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: verl\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "".join(f"{name},,\n" for name in files if name.startswith("verl/")),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in {**metadata, **files}.items():
            archive.writestr(name, text)
    return path


def old_release(commit, folder):
    """Unpack an earlier release from this repository's history, and return the folder."""
    git(ROOT, "archive", f"--output={folder}.zip", commit, "avgfix")
    shutil.unpack_archive(f"{folder}.zip", folder)
    return folder


def commit_working_tree(folder):
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").stdout.splitlines():
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit_all(folder)
    return folder
