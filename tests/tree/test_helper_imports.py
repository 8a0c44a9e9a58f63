"""Each form of import that `apply` can write is read back."""

import json

import pytest

from avgfix.tree.helper_imports import helper_imports
from tests.support.trees import SITE, avgfix, write

DIST = "import torch.distributed as dist"
MEAN = "dist.all_reduce(x, dist.ReduceOp.AVG)"
THREE = f"def f(x, op=dist.ReduceOp.AVG):\n    dist.all_reduce(x, op)\n    {MEAN}\n    fully_shard(x)\n"
SHARDER = "from torch.distributed.fsdp import fully_shard"
ONE = {"verl._avgfix": {"all_reduce_avg"}}
ALL = {"verl._avgfix": {"all_reduce_avg", "safe_all_reduce", "set_force_sum_reduction_for_comms"}}
# Each has a file, a piece of the form that it must get, and what that imports.
FORMS = {
    "plain": (SITE, "\nfrom verl._avgfix import all_reduce_avg\n", ONE),
    "relative": (f"from . import main\n{SITE}", "from ._avgfix import", {"._avgfix": {"all_reduce_avg"}}),
    "wrapped": (f"{DIST}\n{SHARDER}\n{THREE}", "import (\n", ALL),
    "wrapped, with a comment": (f"A = 1\n{DIST}  # noqa: E402\n{SHARDER}\n{THREE}", "import (  # noqa: E402\n", ALL),
    "with a comment": (f"A = 1\n{DIST}  # noqa: E402\ndef f(x):\n    {MEAN}\n", "_avg  # noqa: E402\n", ONE),
    "under another name": (f"{SITE}all_reduce_avg = 1\n", " as avgfix_all_reduce_avg", ONE),
    "in a function": (f"def f(x):\n    {DIST}\n    {MEAN}\n", "\n    from verl._avgfix", ONE),
    "behind a semicolon": (f"def f(x):\n    {DIST}; {MEAN}\n", "; from verl._avgfix", ONE),
    "in a try": (
        f"{SITE}if __name__ == '__main__':\n    mean(1)\n",
        "except ImportError:",
        {"._avgfix": {"all_reduce_avg"}, "avgfix.plugin": {"all_reduce_avg"}},
    ),
}


def keeps_its_entry(verl):
    write(verl, {"new.py": SITE})
    avgfix("apply", verl, "--exclude=m.py")
    return "m.py" in json.loads((verl / ".avgfix/undo.json").read_text())["files"]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(("text", "form", "expected"), FORMS.values(), ids=FORMS)
def test_it_is_read_back_and_an_edited_file_stays_on_record(text, form, expected, newline, verl):
    write(verl, {"main.py": "import verl.m\n", "m.py": text.encode().replace(b"\n", newline)})
    avgfix("apply", verl)
    patched = (verl / "m.py").read_bytes()
    assert form.encode().replace(b"\n", newline) in patched and helper_imports(patched) == expected
    write(verl, {"m.py": patched + b"X = 1\n"})
    assert keeps_its_entry(verl) and "m.py: it has changed" in avgfix("revert", verl, expect=2).stderr


@pytest.mark.parametrize("start", [b"\xef\xbb\xbf", b"# coding: latin-1\n# caf\xe9\n"])
def test_an_encoding(start):
    assert helper_imports(start + b"from acme.comm import with_safe_avg\n") == {"acme.comm": {"with_safe_avg"}}


@pytest.mark.parametrize(
    "text",
    [
        "from torch import Tensor\n\n\ndef all_reduce_avg(x): ...\n",
        "# from acme import all_reduce_avg\n",
        '"""from acme import all_reduce_avg, as in verl._avgfix"""\n',
        "from acme import other as all_reduce_avg\n",
    ],
)
def test_what_is_no_import_of_a_helper(text):
    assert helper_imports(text.encode()) == {}


@pytest.mark.parametrize(("text", "is_kept"), [("all_reduce_avg(", True), ("(", True), ("A = 1\n", False)])
def test_a_file_that_does_not_parse_may_still_be_patched(text, is_kept, verl):
    avgfix("apply", write(verl, {"m.py": SITE}))
    assert keeps_its_entry(write(verl, {"m.py": text})) == is_kept
