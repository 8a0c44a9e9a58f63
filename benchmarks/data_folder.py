"""Times `check` beside 100,000 data files that have no suffix, and so could each be a script."""

import hashlib
import random
import statistics
import string
import tempfile

from benchmarks import table
from benchmarks.speed import CHECK, ROUNDS, measure
from tests.support.trees import write

FILES = 100_000
NAMINGS = {
    "Counted": "sample_{}".format,
    "Hashed": lambda number: hashlib.sha256(b"%d" % number).hexdigest(),
    "Random letters": lambda number: "".join(random.Random(number).choices(string.ascii_lowercase, k=12)),
}


def seconds(name_of):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, {"load.py": "", **{f"data/{name_of(number)}": b"1" for number in range(FILES)}})
        return statistics.median(measure([*CHECK, folder]).seconds for _ in range(ROUNDS))


def main():
    print(table(["Names", "Seconds"], [(naming, f"{seconds(name_of):.2f}") for naming, name_of in NAMINGS.items()]))


if __name__ == "__main__":
    main()
