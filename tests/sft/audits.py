"""What `audit` says of the SFT job."""

import re

from tests.support.processes import AVGFIX

AUDIT = [*AVGFIX, "audit", "--"]
SENDERS = [
    ("240", "reduce_scatter_tensor", "transformer_impl.py", " (via FSDP2)"),
    ("12", "all_reduce", "engine_workers.py", ""),
    ("4", "all_reduce", "sft_trainer.py", ""),
]


def audited(training):
    return re.findall(r"(\d+)  (\w+) +\S*/(\w+\.py):\d+(.*)", training.output.split("avgfix audit:")[1])
