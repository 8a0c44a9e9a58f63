"""How the time grows with ten times the job: `check` on a test suite, and `rebase` on a fork's commits."""

import os
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks import table
from benchmarks.speed import BIN, CHECK, measure
from tests.support.processes import GIT_IDENTITY, commit_all, git
from tests.support.suites import write_suite
from tests.support.trees import SITE, inside, write

ROUNDS = 3
TESTS = "".join(
    f"\n    def test_{number}(self):\n        self.assertEqual(sum([{number}]), 1)\n" for number in range(200)
)


def check_a_suite(folder, files):
    write_suite(folder, files, TESTS)
    return statistics.median(measure([*CHECK, folder]).seconds for _ in range(ROUNDS))


def rebase_a_fork(folder, commits):
    """The fork and upstream each have that many commits, and the generated one is below the fork's."""
    fork = write(folder / "fork", {"lib/__init__.py": "", "lib/red.py": SITE})
    commit_all(fork)
    git(fork, "branch", "upstream")
    with inside(fork):
        measure([BIN / "avgfix", "rebase", "upstream"])
    for branch in ("upstream", "-"):
        git(fork, "switch", branch)
        for number in range(commits):
            commit_all(write(fork, {f"{branch}{number % 20}.txt": f"{number}\n"}))
    times = []
    for index in range(ROUNDS):
        with inside(shutil.copytree(fork, folder / str(index))):
            times.append(measure([BIN / "avgfix", "rebase", "upstream"]).seconds)
    return statistics.median(times)


def main():
    os.environ.update(GIT_IDENTITY)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, job, size in (("`check`, files", check_a_suite, 30), ("`rebase`, commits", rebase_a_fork, 100)):
            small, large = (job(Path(scratch, str(count)), count) for count in (size, 10 * size))
            rows.append((name, f"{size}: {small:.2f} s", f"{10 * size:,}: {large:.2f} s", f"{large / small:.1f}"))
    print(table(["Command", "Small", "Ten times", "Ratio"], rows))


if __name__ == "__main__":
    main()
