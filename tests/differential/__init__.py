"""Draws programs of collectives, runs them on 3 ranks, and holds every rank to the exact mean.

python -m tests.differential FIRST_SEED END_SEED
"""

import json
import tempfile
from pathlib import Path

from tests import xccl_rules
from tests.differential.programs import RANKS
from tests.support.processes import run, torchrun


def run_programs(first, end, timeout=400):
    """Return the failures on all ranks, and how often rank 0 saw each choice and each outcome."""
    xccl_rules.build()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        run([*torchrun(RANKS), "-m", "tests.differential.on_ranks", first, end, path], timeout=timeout)
        report = json.loads(path.read_text())
    return report["failures"], report["tally"]
