"""Seeded programs that vary the import style, argument order, comments, line ends and encoding."""

import re
import tempfile
from pathlib import Path

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.processes import git
from tests.support.trees import avgfix, found, sources, write

STYLES = [
    ("import torch", "torch.distributed.", "torch.distributed.ReduceOp"),
    ("import torch.distributed as dist", "dist.", "dist.ReduceOp"),
    ("from torch import distributed as d", "d.", "d.ReduceOp.RedOpType"),
    ("from torch.distributed import ReduceOp as Op, all_reduce, reduce", "", "Op"),
    ("from torch.distributed import *", "", "ReduceOp"),
]
ALPHABETS = {"utf-8": "é平😀", "utf-8-sig": "é平", "latin-1": "éß", "gbk": "平均", "shift_jis": "表ソ"}
GAPS = ["", " ", "\n      ", "  # COMMENT\n      ", "\n      # COMMENT\n\n   ", " \\\n  "]


@st.composite
def calls(draw, prefix, ops):
    name, arguments = draw(
        st.sampled_from(
            [
                ("all_reduce", [("tensor", "x"), ("op", f"{ops}.AVG"), ("group", "g"), ("async_op", "False")]),
                ("all_reduce", [("tensor", "x"), ("op", f"{ops}.AVG")]),
                ("all_reduce", [("tensor", "x"), ("op", f"{ops}.AVG if g else None")]),
                ("reduce", [("tensor", "x"), ("dst", "0"), ("op", f"({ops}.AVG)")]),
                ("fully_shard", [("module", "x.layer")]),
                ("fully_shard", [("module", "x.pop()")]),
            ]
        )
    )
    split = draw(st.integers(0, len(arguments)))
    texts = [value for _, value in arguments[:split]] + list(map("=".join, draw(st.permutations(arguments[split:]))))
    gap = st.sampled_from(GAPS)
    body = ",".join(draw(gap) + text + draw(st.sampled_from(["", "", "", *GAPS])) for text in texts)
    call = f"{'' if name == 'fully_shard' else prefix}{name}({body}{draw(st.sampled_from(['', ',']))}{draw(gap)})"
    return draw(st.sampled_from(["{}", "y = {}  # COMMENT", "if g: {}", "'TEXT'; {}", "f([{}])", "return {}"])).format(
        call
    )


@st.composite
def programs(draw):
    """Return a file's bytes, and its number of sites."""
    statement, prefix, ops = draw(st.sampled_from(STYLES))
    encoding = draw(st.sampled_from(sorted(ALPHABETS)))
    indent = draw(st.sampled_from(["    ", "  ", "\t"]))
    imports = [statement, "from torch.distributed.fsdp import fully_shard"]
    is_local = draw(st.booleans()) and "*" not in statement
    sites = draw(st.lists(calls(prefix, ops), min_size=1, max_size=4))
    body = [*(imports if is_local else []), *(line for site in sites for line in ("KEEP  =  'TEXT' ", site))]
    head = [f"# coding: {encoding.removesuffix('-sig')} KEEP", *([] if is_local else imports), "def f(x, g):  # KEEP"]
    lines = "\n".join([*head, *(indent + line for line in body), "KEEP = ( 1 )"]).split("\n")
    endings = st.sampled_from(draw(st.sampled_from([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"]])))
    text = "".join(line.replace("COMMENT", f"note{index} TEXT") + draw(endings) for index, line in enumerate(lines))
    text = text.rstrip("\r\n") if draw(st.booleans()) else text
    return text.replace("TEXT", ALPHABETS[encoding]).encode(encoding), len(sites)


def untouchable(data):
    return [line for line in data.splitlines(keepends=True) if b"KEEP" in line], re.findall(rb"# note[^\r\n]*", data)


@settings(derandomize=True, max_examples=150, deadline=None, database=None, phases=[Phase.generate])
@given(programs())
def test_any_program(program):
    data, sites = program
    with tempfile.TemporaryDirectory() as folder:
        applied, patched = (write(Path(folder, name), {"verl/__init__.py": "", "verl/m.py": data}) for name in "ab")
        assert len(found(applied)) == sites
        avgfix("patch", patched, "-o", Path(folder, "change.patch"))
        git(patched, "apply", "../change.patch")
        avgfix("apply", applied)
        result = sources(applied)
        compile(result["verl/m.py"], "m.py", "exec")
        assert untouchable(result["verl/m.py"]) == untouchable(data)
        assert result == sources(patched)
        assert avgfix("apply", applied).stdout == "Nothing to fix.\n" and sources(applied) == result
        avgfix("revert", applied)
        assert sources(applied) == {"verl/__init__.py": b"", "verl/m.py": data}
