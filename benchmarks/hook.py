"""Times a process that imports verl's trainer, with the hook and without, in turns."""

import statistics
import sys
import tempfile
import time

from benchmarks import table
from tests.support.processes import environment, run
from tests.support.wheels import unpack

ROUNDS = 5


def seconds(verl, module, external):
    start = time.perf_counter()
    run([sys.executable, "-c", f"import {module}"], env=environment(paths=[verl], VERL_USE_EXTERNAL_MODULES=external))
    return time.perf_counter() - start


def row(verl, module):
    rounds = [[seconds(verl, module, external) for external in ("", "avgfix.autoload")] for _ in range(ROUNDS + 1)]
    stock, hooked = map(statistics.median, zip(*rounds[1:], strict=True))  # the first round writes the bytecode
    return f"`{module}`", f"{stock:.2f}", f"{hooked:.2f}", f"{hooked / stock - 1:.0%}"


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = [row(unpack("verl==0.9.1", folder), f"verl.trainer.{name}") for name in ("main_ppo", "sft_trainer")]
    print(table(["Import of", "Stock, s", "With the hook, s", "Added"], rows))


if __name__ == "__main__":
    main()
