"""What git can break in a patched file, with no conflict."""

import re

import pytest

from tests.support.processes import commit_all, git
from tests.support.trees import avgfix, found, report, write

GAP = "\n" * 8
ONLY_USE = f"import torch.distributed as dist\n\n\ndef mean(t):\n    dist.all_reduce(t, op=dist.ReduceOp.AVG)\n{GAP}"
SHARDING = """\
from torch.distributed.fsdp import fully_shard


def wrap(model, mesh):
    fully_shard(
        model,
        mesh=mesh,
    )
"""
IMPORT = "from avgfix.plugin import all_reduce_avg\n"


def merged(folder, base, theirs):
    """Let git merge the fixes of `base` with a colleague's `theirs`. Return the lines that need a person."""
    utils = "def all_reduce_avg(t):\n    return t.clone()\n"
    commit_all(write(folder, {"lib/__init__.py": "", "lib/utils.py": utils, "lib/m.py": base}))
    git(folder, "switch", "--create", "colleague")
    commit_all(write(folder, {"lib/m.py": theirs}))
    git(folder, "switch", "-")
    avgfix("apply", "lib")
    commit_all(folder)
    git(folder, "merge", "--no-edit", "colleague")
    avgfix("apply", "lib", expect=1)
    findings = report(folder)["findings"]
    assert {(item["code"], item["level"], item["fixable"]) for item in findings} == {("FIX001", "error", False)}
    return [item["source_line"].strip() for item in findings]


@pytest.mark.parametrize(
    ("imports", "site", "use"),
    [
        ("import torch.distributed as dist", "dist.all_reduce(t, dist.ReduceOp.AVG)", "dist.get_rank()"),
        ("import torch", "torch.distributed.all_reduce(t, torch.distributed.ReduceOp.AVG)", "torch.ones(1)"),
        ("from torch import distributed", "distributed.all_reduce(t, distributed.ReduceOp.AVG)", "distributed.group"),
        ("from torch.distributed import ReduceOp, all_reduce", "all_reduce(t, ReduceOp.AVG)", "ReduceOp.MAX"),
        ("from torch.distributed import ReduceOp, all_reduce", "all_reduce(t, ReduceOp.AVG)", "all_reduce(1)"),
    ],
)
def test_an_import_that_a_fix_has_dropped(imports, site, use, tmp_path):
    base = f"{imports}\n\n\ndef mean(t):\n    {site}\n{GAP}"
    assert merged(tmp_path, base, f"{base}def new():\n    return {use}\n") == [f"return {use}"]


def test_a_rename_that_passes_the_generated_line_by(tmp_path):
    assert merged(tmp_path, SHARDING, SHARDING.replace("model", "module")) == [
        "set_force_sum_reduction_for_comms(model)"
    ]


@pytest.mark.parametrize(
    "namesake", ["from lib.utils import all_reduce_avg", "from lib.utils import *", "def all_reduce_avg(t): ..."]
)
def test_a_namesake_that_takes_the_fixed_call(namesake, tmp_path):
    assert merged(tmp_path, ONLY_USE, f"{ONLY_USE}{namesake}\n") == ["all_reduce_avg(t)"]


def test_a_namesake_whose_own_call_the_helper_takes(tmp_path):
    base = f"import os\n{GAP}{ONLY_USE}"
    theirs = f"from lib.utils import all_reduce_avg\n{base}def new(t):\n    return all_reduce_avg(t)\n"
    assert "return all_reduce_avg(t)" in merged(tmp_path, base, theirs)


def test_the_advice_on_a_namesake_ends_the_finding(tmp_path):
    merged(tmp_path, ONLY_USE, f"{ONLY_USE}from lib.utils import all_reduce_avg\n")
    alias = re.search("`as (.*?)`", avgfix("check", "lib", expect=1).stdout)[1]
    text = (tmp_path / "lib/m.py").read_text().replace("all_reduce_avg(", f"{alias}(")
    write(
        tmp_path,
        {"lib/m.py": text.replace("_avgfix import all_reduce_avg", f"_avgfix import all_reduce_avg as {alias}")},
    )
    assert found(tmp_path) == []


def test_each_name_is_looked_up_in_its_own_scope(check_marked):
    check_marked("""
        from avgfix.plugin import all_reduce_avg as _all_reduce_avg


        def one(model):
            import torch.distributed as dist

            _all_reduce_avg(model, group=dist.group.WORLD)


        def other(module):
            _all_reduce_avg(module, group=model.group)  # expect: FIX001
            return dist.get_rank()  # expect: FIX001


        def third(x):
            from ours import _all_reduce_avg

            _all_reduce_avg(x)  # expect: FIX001
    """)


@pytest.mark.parametrize(
    "code",
    [
        "dist.barrier()",
        f"{IMPORT}print(undefined)",
        f"{IMPORT}from torch.distributed import *\nall_reduce_avg(x, ReduceOp)",
        f"{IMPORT}all_reduce_avg([len(x) for x in __file__], lambda y: y, z := 1)",
        f"{IMPORT}def set_up():\n    global dist\n    import torch.distributed as dist\nall_reduce_avg(dist)",
        f"{IMPORT}class Ops:\n    def all_reduce_avg(self, x):\n        all_reduce_avg(x)",
        f"{IMPORT}def f(all_reduce_avg=False):\n    return not all_reduce_avg",
        f"try:\n    from acme._avgfix import all_reduce_avg\nexcept ImportError:\n    {IMPORT}all_reduce_avg(1)",
        f"try:\n    {IMPORT}except ImportError:\n    all_reduce_avg = None\nall_reduce_avg(1)",
        f"{IMPORT.strip()} as avgfix_all_reduce_avg\ndef all_reduce_avg(x): ...\nall_reduce_avg(1)",
        "try:\n    from one import all_reduce_avg\nexcept ImportError:\n    from two import all_reduce_avg\n"
        "all_reduce_avg(1)",
    ],
)
def test_what_is_not_reported(code, tmp_path):
    assert found(write(tmp_path, {"m.py": f"{code}\n"})) == []
