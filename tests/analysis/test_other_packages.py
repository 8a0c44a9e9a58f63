"""verl's dependencies and neighbours, compared with a plain text search."""

import ast
import importlib.util
import io
import re
import tokenize
from collections import Counter

import pytest

from tests.support.trees import avgfix, report, sources
from tests.support.wheels import unpack

pytestmark = pytest.mark.slow

SEARCH = re.compile(r"""AVG|["']avg["']|fully_shard""")
NAMES = ("AVG", "fully_shard")

# Code that the search finds in a statement without a finding, by the reason for that. Each entry is a file's ending.
FLOWS_TO_A_FINDING = "it goes through a variable or a list, and is reported where that is used"
SHARDS_NOTHING = "`fully_shard.state(module)`, which only reads"
NOT_TORCHS = "Megatron's own fully_shard"
EXPECTED_VALUE = "what a test expects a mock to get"
ONLY_TEXT = "a string that reaches no collective"
PACKAGES = {
    "torchtitan==0.4.0": (
        {"FSDP001": 21, "AVG001": 1, "AVG006": 2},
        {"tests/test_passes.py": (2, ONLY_TEXT), "tests/test_torchft_checkpoint.py": (2, EXPECTED_VALUE)},
    ),
    "accelerate==1.16.0": ({"FSDP001": 4}, {}),
    "megatron-core==0.16.1": (
        {"FSDP001": 2, "AVG001": 5, "AVG002": 10, "AVG007": 1},
        {
            "distributed/finalize_model_grads.py": (1, FLOWS_TO_A_FINDING),
            "distributed/param_and_grad_buffer.py": (1, FLOWS_TO_A_FINDING),
            "megatron_fsdp/param_and_grad_buffer.py": (2, FLOWS_TO_A_FINDING),
            "megatron_fsdp/fully_shard.py": (1, NOT_TORCHS),
        },
    ),
    "veomni==0.1.12": ({"FSDP001": 4}, {}),
    "nemo-automodel==0.7.0": (
        {"FSDP001": 11, "FSDP002": 6},
        {
            "deepseek_v41/fsdp.py": (1, FLOWS_TO_A_FINDING),
            "distributed/parallelizer.py": (1, FLOWS_TO_A_FINDING),
            "distributed/parallelizer_utils.py": (1, FLOWS_TO_A_FINDING),
            "moe/parallelizer.py": (1, FLOWS_TO_A_FINDING),
            "moe/fsdp_mixin.py": (2, SHARDS_NOTHING),
            "_transformers/retrieval.py": (5, ONLY_TEXT),
            "_transformers/sentence_transformer_export.py": (2, ONLY_TEXT),
            "diffusion/train.py": (1, ONLY_TEXT),
            "llama_bidirectional/export_onnx.py": (5, ONLY_TEXT),
            "llama_bidirectional/model.py": (3, ONLY_TEXT),
            "llama_nemotron_vl/model.py": (2, ONLY_TEXT),
            "ministral_bidirectional/model.py": (3, ONLY_TEXT),
            "ministral_bidirectional/reranker_export.py": (2, ONLY_TEXT),
            "ministral_bidirectional/reranker_model.py": (1, ONLY_TEXT),
            "retrieval/mining_encoder.py": (1, ONLY_TEXT),
        },
    ),
    "torchtune==0.6.1": ({"FSDP001": 2, "AVG001": 3, "AVG003": 2}, {}),
}


def lines_of_code(text):
    """Yield the lines on which a hit is code: not prose, a comment, an import or a part of a longer name."""
    imports = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)]
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        line = token.start[0]
        if token.string in (*NAMES, '"avg"', "'avg'") and not any(n.lineno <= line <= n.end_lineno for n in imports):
            yield line


@pytest.mark.parametrize("requirement", PACKAGES)
def test_package(requirement, tmp_path):
    root = unpack(requirement, tmp_path)
    counts, reasons = PACKAGES[requirement]
    findings = report(root)["findings"]
    assert Counter(finding["code"] for finding in findings) == counts

    covered = {(item["path"], line) for item in findings for line in range(item["line"], item["end_line"] + 1)}
    before = sources(root)
    texts = {name: data.decode() for name, data in before.items() if name.endswith(".py")}
    hits = [(name, line) for name, text in texts.items() if SEARCH.search(text) for line in lines_of_code(text)]
    unreported = Counter("/".join(name.split("/")[-2:]) for name, line in hits if (name, line) not in covered)
    assert unreported == {name: count for name, (count, _) in reasons.items()}

    avgfix("apply", root)
    after = sources(root)
    for name in (name for name in after if after[name] != before.get(name)):
        compile(after[name], name, "exec")
    assert not any(finding["fixable"] for finding in report(root)["findings"])
    avgfix("apply", root)
    assert sources(root) == after


def test_all_of_torch():
    document = report(importlib.util.find_spec("torch").submodule_search_locations[0])
    assert document["files_scanned"] > 2000 and not document["errors"]
    assert any("_fsdp_collectives" in item["path"] and item["code"] == "AVG002" for item in document["findings"])
