"""The commands for LibCST's runner, on trees in memory."""

import os

import libcst as cst
import pytest
from libcst.codemod import CodemodContext, CodemodTest, parallel_exec_transform_with_prettyprint

from avgfix.analysis.rules.registry import RULES
from avgfix.codemods.commands import AllReduceAvg, ForceSumReduction
from tests.support.trees import SITE, sides, write

BOTH = """\
-import torch.distributed as dist
+from avgfix.plugin import all_reduce_avg, set_force_sum_reduction_for_comms
 from torch.distributed.fsdp import fully_shard


 def step(model, loss):
     fully_shard(model)
-    dist.all_reduce(loss, op=dist.ReduceOp.AVG)
+    set_force_sum_reduction_for_comms(model)
+    all_reduce_avg(loss)
"""


def example(code):
    """Return a rule's example as it is with the installed plugin, which an import sorter puts beside torch."""
    before, after = sides(RULES[code].example)
    torchs, _, ours, rest = after.replace("verl._avgfix", "avgfix.plugin").split("\n", 3)
    return before, "\n".join([*sorted([torchs, ours], key=lambda line: (line.startswith("from"), line)), rest])


class TestAllReduceAvg(CodemodTest):
    TRANSFORM = AllReduceAvg

    def test_each_rules_example(self):
        for code in ("AVG001", "AVG002", "AVG003"):
            self.assertCodemod(*example(code), expected_warnings=[])

    def test_sharding_is_left_alone(self):
        before, _ = example("FSDP001")
        self.assertCodemod(before, before)

    def test_a_site_for_a_person_is_a_warning(self):
        code = "import torch.distributed as dist\nimport vendor\nvendor.sync(dist.ReduceOp.AVG)\n"
        warning = "line 3: AVG004 AVG is passed to `vendor.sync`, which avgfix cannot rewrite"
        self.assertCodemod(code, code, expected_warnings=[warning])


class TestForceSumReduction(CodemodTest):
    TRANSFORM = ForceSumReduction

    def test_each_rules_example(self):
        for code in ("FSDP001", "FSDP002"):
            self.assertCodemod(*example(code), expected_warnings=[])

    def test_collectives_are_left_alone(self):
        before, _ = example("AVG001")
        self.assertCodemod(before, before)


class Rename(cst.CSTTransformer):
    def leave_Name(self, original_node, updated_node):
        return updated_node.with_changes(value=updated_node.value.replace("step", "train"))


def test_commands_chain_on_the_tree_that_they_are_given(tmp_path):
    before, after = sides(BOTH)
    odd = "try: pass\nexcept OSError : pass\n"  # LibCST prints this back without the space
    write(tmp_path, {"m.py": before + odd})
    tree = cst.parse_module(before + odd)
    for command in (AllReduceAvg, ForceSumReduction):
        tree = command(CodemodContext(filename="m.py")).transform_module(tree)
    assert tree.code.startswith(after) and (tmp_path / "m.py").read_text() == before + odd
    renamed = cst.parse_module(before).visit(Rename())
    assert "def train" in AllReduceAvg(CodemodContext(filename="m.py")).transform_module(renamed).code


@pytest.mark.parametrize("make_link", [os.link, os.symlink])
def test_the_runner_skips_a_link_and_says_so(make_link, tmp_path, capsys):
    write(tmp_path, {"cache/m.py": SITE})
    make_link("cache/m.py", "m.py")
    result = parallel_exec_transform_with_prettyprint(AllReduceAvg, ["m.py"], jobs=1, format_code=False)
    assert result.skips == 1 and "it is a link" in capsys.readouterr().err
    assert (tmp_path / "cache/m.py").read_text() == SITE
