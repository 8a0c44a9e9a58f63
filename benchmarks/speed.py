"""Times avgfix beside ast-grep, as whole processes, in turns, on two cores. Neither keeps a cache."""

import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks import table
from tests.support.processes import environment
from tests.support.wheels import unpack

ROUNDS = 9
BIN = Path(sys.executable).parent
CHECK = [BIN / "avgfix", "check", "--format=json"]
AST_GREP = [BIN / "ast-grep", "scan", "--rule", Path(__file__).with_name("ast_grep_rules.yml"), "--json"]


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # at the peak
    output: bytes
    cpu_seconds: float


def measure(command, paths=()):
    variables = environment(paths=paths)
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=variables) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return Measured(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, output, usage.ru_utime + usage.ru_stime)


def compare(scratch, copies):
    tree = scratch / f"{copies}-copies"
    for index in range(copies):
        unpack("verl==0.9.1", tree / f"copy{index}")
    runs = {"ast-grep": [], "avgfix check": [], "avgfix apply": []}
    for _ in range(ROUNDS + 1):
        runs["ast-grep"].append(measure([*AST_GREP, tree]))
        runs["avgfix check"].append(measure([*CHECK, tree]))
        fresh = shutil.copytree(tree, scratch / "fresh")
        os.sync()  # or `apply` would wait for the copy to reach the disk
        runs["avgfix apply"].append(measure([BIN / "avgfix", "apply", fresh]))
        shutil.rmtree(fresh)
    sites = {
        "ast-grep": len(json.loads(runs["ast-grep"][-1].output)),
        "avgfix check": len(json.loads(runs["avgfix check"][-1].output)["findings"]),
        "avgfix apply": int(runs["avgfix apply"][-1].output.splitlines()[-1].split()[1]),
    }
    seconds = {name: [run.seconds for run in results[1:]] for name, results in runs.items()}  # the first round warms up
    for name, times in seconds.items():
        median = statistics.median(times)
        yield (
            copies,
            name,
            f"{median:.2f} ({min(times):.2f} to {max(times):.2f})",
            f"{median / statistics.median(seconds['ast-grep']):.2f}",
            f"{max(run.megabytes for run in runs[name]):.0f}",
            f"{sites[name]} of {5 * copies}",
        )


def main():
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    version = subprocess.check_output([AST_GREP[0], "--version"], text=True).strip()
    print(
        f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, {version}\n"
    )
    with tempfile.TemporaryDirectory() as scratch:
        rows = [row for copies in (1, 10) for row in compare(Path(scratch), copies)]
    print(table(["Copies", "Command", "Seconds", "Time / ast-grep's", "Peak MB", "Sites"], rows))


if __name__ == "__main__":
    main()
