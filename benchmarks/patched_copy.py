"""Times `check --installed` on a patched copy of verl, whose source it must read too, beside the plain checks."""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks import table
from benchmarks.speed import CHECK, ROUNDS, measure
from tests.support.processes import AVGFIX, environment, run
from tests.support.wheels import unpack


def main():
    with tempfile.TemporaryDirectory() as scratch:
        site = unpack("verl==0.9.1", Path(scratch) / "site")
        copies = Path(scratch) / "copies"
        run([sys.executable, "-m", "venv", "--without-pip", Path(scratch) / "venv"])
        installed = ["--installed", "verl", "--python", Path(scratch) / "venv/bin/python"]
        run([*AVGFIX, "apply", *installed, "--to", copies], env=environment(paths=[site]))
        commands = {
            "`check PATH`": ([*CHECK, site], []),
            "`check --installed verl`": ([*CHECK, *installed], [site]),
            "The same, on a patched copy": ([*CHECK, *installed], [copies, site]),
        }
        rounds = [[measure(*command).seconds for command in commands.values()] for _ in range(ROUNDS)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    print(
        table(
            ["Command", "Seconds"], [(name, f"{seconds:.2f}") for name, seconds in zip(commands, medians, strict=True)]
        )
    )


if __name__ == "__main__":
    main()
