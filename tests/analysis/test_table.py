"""The table of torch's names is the only place that a new collective or sharder must be added to."""

import json
import shutil
import sys

from avgfix.analysis.torch_api import table
from avgfix.tree.stamp import helper_names
from tests.support import ROOT
from tests.support.processes import run
from tests.support.trees import marked, write

NEW_ENTRIES = """
COLLECTIVES += (Collective("all_blend", 1, "safe_all_reduce"),)
FUNCTIONAL_COLLECTIVES += (Collective("all_blend", 1, "with_safe_avg", "reduceOp"),)
SHARDERS += (Sharder("spread_out", "spreading"), Sharder("split", "splitting", is_common_word=True))
"""
TREE = {
    "verl/__init__.py": "",
    "verl/written.py": """
        import torch.distributed as dist

        dist.all_blend(x, dist.ReduceOp.AVG)  # expect: AVG003
        queue.put(dist.ReduceOp.AVG)  # expect: AVG004
    """,
    "verl/unknown.py": """
        import torch.distributed as dist

        dist.all_blend(x, queue.get())  # expect: AVG002
    """,
    "verl/functional.py": """
        from torch.distributed._functional_collectives import all_blend

        all_blend(x, "avg", group)  # expect: AVG006
    """,
    "verl/sharded.py": """
        from torch.distributed.spreading import spread_out

        spread_out(model)  # expect: FSDP001
        getattr(library, "spread_out")(model)  # expect: FSDP001
    """,
    "verl/common.py": """
        from torch.distributed.splitting import split

        split(one)
        split(other)  # expect: FSDP001
        one.set_force_sum_reduction_for_comms(True)
        text.split(",")
    """,
    "verl/book.ipynb": '"spread_out(model)"',
}


def test_an_entry_in_the_table_alone_is_found(tmp_path):
    package = shutil.copytree(ROOT / "avgfix", tmp_path / "extended/avgfix")
    with open(package / "analysis/torch_api/table.py", "a") as file:
        file.write(NEW_ENTRIES)
    tree = write(tmp_path / "tree", TREE)
    command = [sys.executable, "-m", "avgfix", "check", tree, "--format=json"]
    document = json.loads(run(command, expect=2, cwd=package.parent).stdout)
    findings = [(item["path"].removeprefix(f"{tree}/"), item["line"], item["code"]) for item in document["findings"]]
    assert sorted(findings) == marked(tree)
    assert [error["path"] for error in document["errors"]] == [f"{tree}/verl/book.ipynb"]


def test_the_helpers_of_the_table_are_those_of_the_plugin():
    listed = {collective.helper for collective in (*table.COLLECTIVES, *table.FUNCTIONAL_COLLECTIVES)}
    assert listed | {table.FORCE_SUM, "all_reduce_avg", "with_force_sum"} == helper_names()
