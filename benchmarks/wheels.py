"""The CPU time and the memory of `check` on the wheels that are hardest for the analysis, beside verl's."""

import json
import statistics
import tempfile
from pathlib import Path

from benchmarks import table
from benchmarks.speed import CHECK, measure
from tests.support.wheels import unpack

ROUNDS = 3
WHEELS = ["verl==0.9.1", "megatron-core==0.21.0", "torchrec==1.9.2", "torch-npu==2.14.0", "sglang==1.0.1"]
WHEELS += ["deepspeed==0.20.3", "transformers==5.27.1", "torchao==0.18.0", "lightning==2.6.6"]


def cost(requirement):
    with tempfile.TemporaryDirectory() as folder:
        runs = [measure([*CHECK, unpack(requirement, Path(folder))]) for _ in range(ROUNDS)]
    files = json.loads(runs[0].output)["files_scanned"]
    return files, statistics.median(run.cpu_seconds for run in runs), max(run.megabytes for run in runs)


def main():
    costs = {requirement: cost(requirement) for requirement in WHEELS}
    verls_files, verls_seconds, _ = costs[WHEELS[0]]
    rows = [
        (
            name.replace("==", " "),
            files,
            f"{seconds:.2f}",
            f"{seconds / files * verls_files / verls_seconds:.1f}",
            f"{megabytes:.0f}",
        )
        for name, (files, seconds, megabytes) in costs.items()
    ]
    print(table(["Wheel", "Files", "CPU seconds", "For each file / verl's", "Peak MB"], rows))


if __name__ == "__main__":
    main()
