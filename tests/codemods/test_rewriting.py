"""The text of a rewritten call."""

import sys

import pytest

from avgfix.codemods.sites.excerpt import Excerpt
from tests.support.trees import avgfix, snapshot, write

HEAD = """
 import torch.distributed as d
+
+from verl._avgfix import {}

 d.barrier()
"""

CALLS = {
    "first": "-d.all_reduce(op=d.ReduceOp.AVG, tensor=x)\n+all_reduce_avg(tensor=x)",
    "middle": "-d.all_reduce(x, d.ReduceOp.AVG, g, True).wait()\n+all_reduce_avg(x, g, True).wait()",
    "brackets": "-(d.all_reduce)(x, op = (d.ReduceOp.AVG))  # mean\n+(all_reduce_avg)(x)  # mean",
    "own line": "-d.all_reduce(\n+all_reduce_avg(\n     x,\n-    op=d.ReduceOp.AVG,\n     group=g,\n )",
    "own last line": "-d.all_reduce(\n+all_reduce_avg(\n     x,\n-    op=d.ReduceOp.AVG,\n )",
    "comments": (
        "-d.all_reduce(  # a\n+all_reduce_avg(  # a\n     x,  # b\n     # c\n"
        "-    op=d.ReduceOp.AVG,  # d\n+    # d\n     # e\n     group=g,\n )"
    ),
    "comment on a last line": (
        "-d.all_reduce(\n+all_reduce_avg(\n-    x,  # b\n+    x  # b\n-    op=d.ReduceOp.AVG  # d\n+    # d\n )"
    ),
    "joined": "-d.all_reduce(\n-    x, op=d.ReduceOp.AVG, group=g\n-)\n+all_reduce_avg(x, group=g)",
    "lined up": (
        "-d.all_reduce(x,\n-             op=d.ReduceOp.AVG,\n-             group=g)\n"
        "+all_reduce_avg(x,\n+               group=g)"
    ),
    "not for a formatter": (
        " # fmt: off\n-d.all_reduce(\n-    x, op=d.ReduceOp.AVG, group=g\n+all_reduce_avg(\n+    x, group=g\n )\n"
        " # fmt: on\n-d.all_reduce(\n-    x, op=d.ReduceOp.AVG\n-)\n+all_reduce_avg(x)"
    ),
    "skipped by a formatter": "-d.all_reduce(\n-    x, d.ReduceOp.AVG\n+all_reduce_avg(\n+    x\n )  # fmt: skip",
    "after a keyword": "-y = not(d).all_reduce(x, d.ReduceOp.AVG)\n+y = not all_reduce_avg(x)",
    "in a header": "-if(d).all_reduce(x, d.ReduceOp.AVG):\n+if all_reduce_avg(x):\n     pass",
    "beside syntax that LibCST rejects": "-(y): int = d.all_reduce(x, d.ReduceOp.AVG)\n+(y): int = all_reduce_avg(x)",
    "backslash": "-d.all_reduce(x, \\\n-  op=d.ReduceOp.AVG)\n+all_reduce_avg(x)",
    "nested": (
        "-d.all_reduce(f(d.all_reduce(x, d.ReduceOp.AVG)), d.ReduceOp.AVG)\n+all_reduce_avg(f(all_reduce_avg(x)))"
    ),
}


@pytest.mark.parametrize("diff", CALLS.values(), ids=CALLS)
def test_the_op_is_dropped(diff, check_rewritten):
    check_rewritten(HEAD.format("all_reduce_avg") + diff)


def test_an_op_with_a_comment_inside_it_stays(check_rewritten):
    diff = "-d.all_reduce(x, op=(  # why\n+safe_all_reduce(x, op=(  # why\n     d.ReduceOp.AVG))"
    check_rewritten(HEAD.format("safe_all_reduce") + diff)


def test_a_comment_inside_the_callee_stays(check_rewritten):
    diff = "-(d  # why\n- .reduce(x, 0, d.ReduceOp.AVG))\n+((safe_reduce  # why\n+)(x, 0, d.ReduceOp.AVG))"
    check_rewritten(HEAD.format("safe_reduce") + diff)


def test_a_line_that_outgrows_the_limit_is_broken(check_rewritten, tmp_path):
    write(tmp_path, {"pyproject.toml": "[tool.ruff]\nline-length = 42\n"})
    diff = "-d.reduce(gradient_norm, 0, d.ReduceOp.AVG)\n+safe_reduce(\n+    gradient_norm, 0, d.ReduceOp.AVG\n+)"
    check_rewritten(HEAD.format("safe_reduce") + diff)


def test_a_pragma_stays_on_its_line(check_rewritten, tmp_path):
    write(tmp_path, {"pyproject.toml": "[tool.black]\nline-length = 44\n"})
    diff = "-d.reduce(x, 0, d.ReduceOp.AVG)  # noqa: F821\n+safe_reduce(x, 0, d.ReduceOp.AVG)  # noqa: F821"
    check_rewritten(HEAD.format("safe_reduce") + diff)


SHARDS = {
    "statement": " fully_shard(m, mesh=g)  # root\n+@(m)",
    "lines": " fully_shard(\n     m.layers[i],\n )\n+@(m.layers[i])",
    "list": " fully_shard([m.a, m.b])\n+@([m.a, m.b])",
    "keyword": " fully_shard(mesh=g, module=m)\n+@(m)",
    "assigned": " m = fully_shard(m.inner)\n+@(m)",
    "assigned from a call": " m.head = fully_shard(make())\n+@(m.head)",
    "cast": " x = cast(T, fully_shard(self.mlp))\n+@(self.mlp)",
    "property": "-fully_shard(m.head)\n+@(fully_shard(m.head))\n class A:\n     head = property(make)",
    "property, assigned": " x = fully_shard(m.head)\n+@(x)\n class A:\n     head = property(make)",
    "once only": "-fully_shard(blocks.pop())\n+@(fully_shard(blocks.pop()))",
    "index that moves": "-fully_shard(blocks[next(i)])\n+@(fully_shard(blocks[next(i)]))",
    "same line": "-if x: fully_shard(m)\n+if x: @(fully_shard(m))",
    "semicolons": "-a(); fully_shard(m); b()\n+a(); @(fully_shard(m)); b()",
    "tab": " if x:\n \tfully_shard(m)\n+\t@(m)",
    "wrapped lines": "-fully_shard(\n-    make(),\n-)\n+@(\n+    fully_shard(\n+        make(),\n+    )\n+)",
    "wrapped string": '-fully_shard(make("""\n-"""))\n+@(fully_shard(make("""\n+""")))',
}


@pytest.mark.parametrize("diff", SHARDS.values(), ids=SHARDS)
def test_force_sum_is_set(diff, check_rewritten):
    head = " from torch.distributed.fsdp import fully_shard\n+\n+from verl._avgfix import @\n\n"
    check_rewritten((head + diff).replace("@", "set_force_sum_reduction_for_comms"))


def test_an_interpolation_is_rewritten(check_rewritten):
    """Only Python 3.14 and later can parse a t-string, whose node also holds the expression's text."""
    for prefix in "ft" if sys.version_info >= (3, 14) else "f":
        diff = f'-y = {prefix}"{{d.all_reduce(x, d.ReduceOp.AVG)}}"\n+y = {prefix}"{{all_reduce_avg(x)}}"'
        check_rewritten(HEAD.format("all_reduce_avg") + diff)


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda text: text + "(", "does not parse"),
        (lambda text: text.replace("x", "y"), "changed more than the planned calls"),
        (lambda text: text.replace("# kept", ""), "lost a comment"),
        (lambda text: f"{text}; import os", "changed an unrelated import"),
        (lambda text: f"{text}; nonlocal x", "does not compile"),
    ],
)
def test_a_faulty_rewrite_is_caught_and_nothing_is_written(damage, reason, verl, monkeypatch):
    write(verl, {"z.py": "import torch.distributed as d\nd.all_reduce(x,  # kept\n  d.ReduceOp.AVG)\n"})
    before, honest = snapshot(verl), Excerpt.transformed

    def damaged(*arguments):
        edit = honest(*arguments)
        return edit._replace(text=damage(edit.text))

    monkeypatch.setattr(Excerpt, "transformed", damaged)
    assert reason in avgfix("apply", verl, expect=2).stderr
    assert snapshot(verl) == before


def test_a_rewrite_that_leaves_work_is_caught(verl, monkeypatch):
    monkeypatch.setattr("avgfix.codemods.rewrite.steps_for", lambda *arguments: [])
    before = snapshot(verl)
    assert "a second pass still finds work" in avgfix("apply", verl, expect=2).stderr
    assert snapshot(verl) == before
