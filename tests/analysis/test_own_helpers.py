"""With `--helper`, only the helpers' definitions are trusted, with whatever of their module they use."""

import textwrap

import pytest

from avgfix.tree.stamp import plugin_source
from tests.support.guides import PULL_REQUEST, blocks
from tests.support.trees import SITE, avgfix, found, marked, report, sources, write
from tests.support.wheels import unpack

FLAG = "--helper=lib.comm"
DIST = "import torch.distributed as dist\n"
SMALL = blocks(PULL_REQUEST, "python")[0]
COPY = plugin_source().decode().partition("\n")[2]
MODULES = {
    "the guide's": SMALL,
    "a copy": COPY,
    "a star import": f"{DIST}from avgfix.plugin import *\n",
    "an import that it wraps": f"{DIST}from avgfix.plugin import *\nfrom avgfix.plugin import all_reduce_avg\n"
    "all_reduce_avg = staticmethod(all_reduce_avg)\n\n\ndef use(x):\n    all_reduce_avg(x)\n",
    "a look-up": f"{DIST}def __getattr__(name):\n    return lambda t: dist.all_reduce(t, dist.ReduceOp.AVG)\n",
}
USERS = f"""{DIST}from torch.distributed.fsdp import fully_shard


def step(model, x, op=dist.ReduceOp.AVG):
    fully_shard(model)
    dist.all_reduce(x, op)
    dist.all_reduce(x, dist.ReduceOp.AVG)
"""
BESIDE = """

def written(x):
    dist.all_reduce(x, op=dist.ReduceOp.AVG)  # expect: AVG001


def handed_in(x, op):
    dist.all_reduce(x, op=op)  # expect: AVG002


class Metrics:
    def all_reduce(self, x):
        dist.reduce(x, 0, dist.ReduceOp.AVG)  # expect: AVG003

    def take(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002


def shard(model):
    from torch.distributed.fsdp import fully_shard

    fully_shard(model)  # expect: FSDP001
"""
CALLER = f"""{DIST}from lib import comm

comm.handed_in(1, dist.ReduceOp.AVG)
comm.Metrics().take(1, dist.ReduceOp.AVG)
"""


def tree(folder, comm, **others):
    files = {"__init__": "", "comm": comm, **others}
    write(folder / "lib", {f"{name}.py": text for name, text in files.items()})
    return folder


def assert_the_marks(folder):
    """Each is left for a person, and `apply` changes nothing."""
    before = sources(folder)
    assert found(folder, ".", FLAG) == marked(folder)
    assert not any(item["fixable"] for item in report(folder, ".", FLAG)["findings"])
    avgfix("apply", folder, FLAG, "--strict", expect=int(bool(marked(folder))))
    assert sources(folder) == before


@pytest.mark.parametrize("comm", MODULES.values(), ids=MODULES)
def test_the_helpers_are_clean_and_are_not_rewritten(comm, tmp_path):
    tree(tmp_path, comm, users=USERS)
    assert avgfix("apply", ".", FLAG, "--strict").stderr == ""
    assert (tmp_path / "lib/comm.py").read_text() == comm and found(tmp_path, ".", FLAG) == []
    assert (tmp_path / "lib/users.py").read_text().count("dist.all_reduce") == 0


@pytest.mark.slow
@pytest.mark.parametrize("comm", [SMALL, COPY], ids=["the guide's", "a copy"])
def test_they_add_no_site_to_real_verl(comm, tmp_path):
    verl = unpack("verl==0.9.1", tmp_path) / "verl"
    expected = found(verl)
    write(verl, {"utils/comm.py": comm})
    assert found(verl, ".", "--helper=verl.utils.comm") == expected


@pytest.mark.parametrize("comm", [*MODULES.values(), plugin_source().decode()], ids=[*MODULES, "a stamped copy"])
def test_a_site_beside_them(comm, tmp_path):
    tree(tmp_path, comm + BESIDE, caller=CALLER)
    assert [site for site in found(tmp_path, ".", FLAG) if site[2] != "FIX001"] == marked(tmp_path)
    assert "does not rewrite the helpers' own module" in avgfix("apply", ".", FLAG, expect=1).stdout
    assert (tmp_path / "lib/comm.py").read_text() == comm + BESIDE


def test_a_person_fixes_such_a_site_with_the_helpers_beside_it(tmp_path):
    by_hand = BESIDE.replace("dist.all_reduce", "safe_all_reduce").replace("dist.reduce(x, 0,", "safe_all_reduce(x,")
    by_hand = by_hand.replace("    fully_shard(model)", "    set_force_sum_reduction_for_comms(fully_shard(model))")
    assert found(tree(tmp_path, SMALL + by_hand, caller=CALLER), ".", FLAG) == []


def own(code):
    return DIST + textwrap.dedent(code)


def test_what_they_use_is_trusted_and_no_more(tmp_path):
    comm = """
        AVG = dist.ReduceOp.AVG


        def _native(t):
            dist.all_reduce(t, dist.ReduceOp.AVG)


        class Comm:
            def __init__(self):
                self.op = dist.ReduceOp.AVG

            def average(self, t):
                self._send(t)

            def _send(self, t):
                _native(t)
                dist.all_reduce(t, self.op)

            def all_reduce(self, t):
                dist.all_reduce(t, dist.ReduceOp.AVG)  # expect: AVG001

            def again(self, t):
                dist.all_reduce(t, self.op)  # expect: AVG002


        _COMM = Comm()


        def all_reduce_avg(t):
            _COMM.average(t)
            dist.all_reduce(t, AVG)


        def metrics(t):
            dist.all_reduce(t, AVG)  # expect: AVG002
    """
    assert_the_marks(tree(tmp_path, own(comm)))


def test_an_avg_that_is_handed_to_what_they_use(tmp_path):
    comm = """
        def is_avg(op):
            return op == dist.ReduceOp.AVG


        def send(t, op):
            dist.all_reduce(t, op)


        def safe_all_reduce(t, op):
            send(t, dist.ReduceOp.SUM if is_avg(op) else op)
    """
    caller = """
        from lib.comm import is_avg, safe_all_reduce, send

        send(1, dist.ReduceOp.AVG)  # expect: AVG004
        safe_all_reduce(1, dist.ReduceOp.AVG)
        is_avg(dist.ReduceOp.AVG)
    """
    assert_the_marks(tree(tmp_path, own(comm), caller=own(caller)))


def test_their_constant_in_another_file_is_fixed(tmp_path):
    comm = own("AVG = dist.ReduceOp.AVG\ndef safe_all_reduce(t, op):\n    dist.all_reduce(t, AVG)\n")
    tree(tmp_path, comm, user=own("from lib.comm import AVG\ndist.all_reduce(1, AVG)\n"))
    avgfix("apply", ".", FLAG)
    assert "safe_all_reduce(1, AVG)" in (tmp_path / "lib/user.py").read_text()


def test_their_own_avg_is_not_followed_into_another_file(tmp_path):
    """A fix there would make the helper call itself."""
    comm = own("from lib.low import send\ndef all_reduce_avg(t):\n    send(t, dist.ReduceOp.AVG)\n")
    assert_the_marks(tree(tmp_path, comm, low=own("def send(t, op):\n    dist.all_reduce(t, op)\n")))


@pytest.mark.parametrize(
    "comm",
    [
        "from .impl import *\n",
        "from lib.impl import all_reduce_avg\n",
        "from . import impl\nall_reduce_avg = impl.all_reduce_avg\n",
    ],
)
def test_a_helper_that_the_module_takes_from_another(comm, tmp_path):
    impl = SMALL + "\n\ndef other(x):\n    dist.all_reduce(x, dist.ReduceOp.AVG)  # expect: AVG001\n"
    impl = impl.partition("def safe_all_reduce")[0] + "def other" + impl.partition("def other")[2]
    user = own("from lib.comm import all_reduce_avg\nall_reduce_avg(1)\n")
    assert_the_marks(tree(tmp_path, comm, impl=impl, user=user))


@pytest.mark.parametrize("imports", ["from acme.comm import *", "from acme.comm import safe_all_reduce, other"])
def test_of_a_module_that_is_not_at_hand_only_the_helpers_take_avg(imports, tmp_path):
    calls = "safe_all_reduce(1, dist.ReduceOp.AVG)\nother(1, dist.ReduceOp.AVG)  # expect: AVG004\n"
    write(tmp_path, {"m.py": f"{DIST}{imports}\n{calls}"})
    assert found(tmp_path, ".", "--helper=acme.comm") == marked(tmp_path)


def test_a_module_that_cannot_be_parsed_is_an_error(tmp_path):
    assert "lib/comm.py:7" in avgfix("check", tree(tmp_path, SITE + "("), FLAG, expect=2).stderr
