"""Large and deep input, and what cannot be checked. Work is counted, not timed."""

import cProfile
import json
import marshal
import pstats
import resource
import sys

import pytest

from avgfix import api
from tests.support.processes import AVGFIX, run
from tests.support.trees import SITE, avgfix, found, report, write

SHARD = "from torch.distributed.fsdp import fully_shard\n"
COMBINE = "import torch.distributed as dist\n\n\ndef reduce_timing(x, op):\n    dist.all_reduce(x, op)\n"


def test_a_checkout_that_is_named_like_its_package(tmp_path):
    caller = "import torch.distributed as d\nfrom verl.timing import reduce_timing\nreduce_timing(1, d.ReduceOp.AVG)\n"
    checkout = {"setup.py": "", "verl/__init__.py": "", "verl/timing.py": COMBINE}
    write(write(tmp_path, {"train.py": caller}) / "third_party/verl", checkout)
    assert found(tmp_path) == [("third_party/verl/verl/timing.py", 5, "AVG002")]
    avgfix("apply", ".", "--strict")


@pytest.mark.parametrize(
    "line", ["fully_shard(m.a{})", "m{0} = fully_shard(m{0})", "d.all_reduce(m{}, d.ReduceOp.AVG)"]
)
def test_work_grows_as_the_sites_in_a_block(line, verl):
    def function_calls(sites):
        body = "".join(f"    {line.format(index)}\n" for index in range(sites))
        write(verl, {"a.py": f"import torch.distributed as d\n{SHARD}def f(m):\n{body}"})
        with cProfile.Profile() as profile:
            assert len(api.plan(verl).before.findings) == sites + 1
        return pstats.Stats(profile).total_calls

    function_calls(1)  # imports LibCST
    assert function_calls(160) < 4.4 * function_calls(40)


@pytest.mark.parametrize(
    "link",
    ["from .m{0} import s{0} as s{1}", "from .m{0} import s{0}\ns{1} = s{0}", "from .m{0} import *\ns{1} = s{0}"],
)
def test_a_long_chain_of_reexports(link, tmp_path):
    files = {f"m{index + 1}.py": link.format(index, index + 1) + "\n" for index in range(80)}
    write(
        tmp_path / "lib",
        {**files, "__init__.py": "", "m0.py": f"{SHARD}s0 = fully_shard\n", "use.py": "from .m80 import s80\ns80(m)\n"},
    )
    assert found(tmp_path) == [("lib/use.py", 2, "FSDP001")]


PEAK = "import resource, sys; from avgfix import api; assert api.scan(sys.argv[1]).findings"
PEAK += "; print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"


@pytest.mark.slow
def test_memory_does_not_grow_with_the_files_that_are_ruled_out(tmp_path):
    holder = "import torch.distributed as d\nclass A:\n    op = d.ReduceOp.AVG\n"
    holder += "    def f(self):\n        d.all_reduce(1, self.op)\n"
    namesake = "class B:\n    op = 1\n" + "    def f(self, x):\n        return [self.op, x.a, x.b(1, 2)]\n" * 100
    peaks = []
    for count in (400, 800):
        files = {"__init__.py": "", "a.py": holder, **{f"b{index}.py": namesake for index in range(count)}}
        peaks.append(int(run([sys.executable, "-c", PEAK, write(tmp_path / f"lib{count}", files)]).stdout))
    assert (peaks[1] - peaks[0]) * 1024 < 400 * len(namesake) * 2  # their bytes may stay, but not their trees


@pytest.mark.parametrize("megabytes", [150, 400, 900])
def test_running_out_of_memory_is_named(megabytes, verl):
    def restrict():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes * 10**6,) * 2)

    write(verl, {"large.py": SITE + "x = [a, b]\n" * 400_000})
    assert run([*AVGFIX, "check", "verl"], expect=2, preexec_fn=restrict).stderr.startswith(
        "error: ran out of memory in verl"
    )


def test_what_is_not_source_is_an_error_if_it_may_hold_a_site(verl):
    notebook, bytecode = json.dumps({"cells": [{"source": SITE}]}), marshal.dumps(compile(SITE, "m", "exec"))
    write(verl, {"n.ipynb": notebook, "m.pyc": bytecode, "a.pyc": bytecode, "plain.ipynb": "{}", "empty.pyc": ""})
    assert [error["path"] for error in report(verl)["errors"]] == ["m.pyc", "n.ipynb"]
    assert "n.ipynb: this may hold a site" in avgfix("apply", "verl", expect=2).stderr
    avgfix("apply", "verl", "--exclude=m.pyc", "--exclude=*.ipynb")


@pytest.mark.parametrize(("namesakes", "expected"), [(30, ["AVG002"]), (50, ["AVG002", "AVG002", "AVG004"])])
def test_an_attribute_whose_name_is_too_common_is_lost(namesakes, expected, tmp_path):
    holder = "import torch.distributed as d\nclass A:\n    op = d.ReduceOp.AVG\n"
    files = {f"b{index}.py": "def f(x):\n    print(x.op)\n" for index in range(namesakes)}
    user = "import torch.distributed as d\ndef f(x, a):\n    d.all_reduce(x, a.op)\n    d.all_reduce(x, a.other)\n"
    write(tmp_path / "lib", {**files, "__init__.py": "", "a.py": holder, "user.py": user})
    assert sorted(code for *_, code in found(tmp_path)) == expected


def test_a_long_chain_of_calls(tmp_path):
    files = {f"m{n}.py": f"from .m{n + 1} import f{n + 1}\ndef f{n}(x, op):\n    f{n + 1}(x, op)\n" for n in range(60)}
    files["m60.py"] = COMBINE.replace("reduce_timing", "f60")
    start = "import torch.distributed as d\nfrom .m0 import f0\nf0(1, d.ReduceOp.AVG)\n"
    write(tmp_path / "lib", {**files, "__init__.py": start})
    assert found(tmp_path) == [("lib/m60.py", 5, "AVG002")]
