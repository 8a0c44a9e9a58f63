"""A file that uses a helper and lacks its import, as after a merge has dropped that line."""

import re
import shutil

import pytest

from avgfix.plugin import __all__ as HELPERS
from tests.support.trees import SITE, avgfix, found, sources, write
from tests.support.wheels import unpack


def drop_the_imports(folder):
    for path in folder.rglob("*.py"):
        path.write_bytes(re.sub(rb"(?m)^ *from \S*_avgfix import .*\n", b"", path.read_bytes()))


@pytest.mark.parametrize("helper", HELPERS)
def test_each_helper_gets_its_import(helper, check_rewritten):
    diff = f"""
         import torch

        +from verl._avgfix import {helper}
        +

         def work(x):
             return {helper}(
                 x
             )
    """
    check_rewritten(diff, select="FIX")


def test_no_site_is_fixed_twice_and_no_avg_is_lost(check_marked):
    check_marked("""
        import torch.distributed as dist
        from torch.distributed.fsdp import fully_shard


        def work(model, x, op, for_each_layer):
            fully_shard(model)
            set_force_sum_reduction_for_comms(model)  # expect: FIX001
            for_each_layer(with_force_sum(fully_shard))  # expect: FIX001
            safe_all_reduce(x, op=dist.ReduceOp.AVG)  # expect: FIX001
            dist.all_reduce(x, op)
    """)


def test_a_new_site_shares_the_import(check_rewritten):
    diff = """
         import torch.distributed as dist

        +from verl._avgfix import all_reduce_avg
        +

         def work(x):
             all_reduce_avg(x)
        -    dist.all_reduce(x, dist.ReduceOp.AVG)
        +    all_reduce_avg(x)
             dist.barrier()
    """
    check_rewritten(diff, select="AVG,FIX")


def test_an_import_in_another_function_does_not_count(check_marked):
    check_marked("""
        def one(x):
            from avgfix.plugin import all_reduce_avg

            all_reduce_avg(x)


        def other(x):
            all_reduce_avg(x)  # expect: FIX001
    """)


@pytest.mark.parametrize(
    "binding",
    [
        "def all_reduce_avg(x): ...",
        "from .ours import all_reduce_avg",
        "from .ours import *",
        "from .relay import *",
        "from unknown_library import *",
        "def set_up():\n    global all_reduce_avg\n    all_reduce_avg = print",
    ],
)
def test_a_name_that_may_be_bound_is_left_alone(binding, tmp_path):
    files = {"ours.py": "all_reduce_avg = print\n", "relay.py": "from unknown_library import *\n"}
    write(tmp_path / "lib", {**files, "__init__.py": "", "m.py": f"{binding}\nall_reduce_avg(1)\n"})
    assert found(tmp_path) == []


@pytest.mark.parametrize("library", ["typing", "torch.distributed"])
def test_a_star_import_from_a_library_that_has_no_helpers(library, tmp_path):
    write(tmp_path, {"m.py": f"from {library} import *\nall_reduce_avg(1)\n"})
    assert found(tmp_path) == [("m.py", 2, "FIX001")]


@pytest.mark.parametrize(
    ("files", "alias"),
    [
        ({"a.py": SITE + "all_reduce_avg = 1\n"}, "avgfix_all_reduce_avg"),
        ({"__init__.py": "from .a import *\n"}, "_all_reduce_avg"),
    ],
)
def test_an_alias_comes_back_and_revert_takes_it_away(files, alias, verl):
    avgfix("apply", write(verl, files))
    shutil.rmtree(verl / ".avgfix")
    drop_the_imports(verl)
    broken = sources(verl)
    assert f"nothing imports `{alias}`" in avgfix("check", verl, expect=1).stdout
    avgfix("apply", verl)
    assert f"import all_reduce_avg as {alias}\n" in (verl / "a.py").read_text() and found(verl) == []
    avgfix("revert", verl)
    assert sources(verl) == broken


@pytest.mark.slow
def test_real_verl_gets_back_what_it_had(tmp_path):
    verl = unpack("verl==0.9.1", tmp_path) / "verl"
    avgfix("apply", verl)
    patched = sources(verl)
    drop_the_imports(verl)
    assert [code for *_, code in found(verl)] == ["FIX001"] * 5
    avgfix("apply", verl)
    assert sources(verl) == patched
