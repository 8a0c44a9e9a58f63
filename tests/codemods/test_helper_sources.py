"""Where the helpers come from: the copy and its package, `--helper`, and the copy's stamp."""

import ast
import json
import re
import sys

import pytest

from avgfix.tree.stamp import current_revision, fingerprint, plugin_source, read_stamp
from tests.support import ROOT
from tests.support.linting import RUFF
from tests.support.processes import run
from tests.support.trees import SITE, avgfix, found, report, snapshot, sources, write

# A change to the plugin's code needs a new revision: add a line here, and put both values in its stamp.
RELEASED = {
    1: "e3639f1b7ab1ad96",
    2: "e548d9776ef7cb67",
    3: "16a09a60e74906f1",
    4: "0689d6ce3e6a8755",
    5: "7f1f3f693e6ce5ae",
    6: "7846241188e61229",
}

SELF = "from verl.m import mean\n"
LAYOUTS = {
    "plain": ({"verl/__init__.py": ""}, "verl/m.py", "verl", "verl"),
    "folder without init": ({"verl/__init__.py": ""}, "verl/a/b/m.py", "verl", "verl"),
    "vendored": ({"x/y/verl/__init__.py": SELF}, "x/y/verl/m.py", "x/y/verl", "verl"),
    "vendored in a package": (
        {"app/__init__.py": "", "app/lib/__init__.py": "", "app/lib/verl/__init__.py": SELF},
        "app/lib/verl/m.py",
        "app/lib/verl",
        "verl",
    ),
    "under a namespace": ({"ns/core/__init__.py": "import ns.core.m\n"}, "ns/core/m.py", "ns/core", "ns.core"),
    "relative": ({"lib/__init__.py": "from .sub import m\n", "lib/sub/__init__.py": ""}, "lib/sub/m.py", "lib", "."),
    "named like a library": (
        {"verl/__init__.py": "", "verl/vllm/__init__.py": "from vllm.engine import x\nfrom vllm import y\n"},
        "verl/vllm/m.py",
        "verl",
        "verl",
    ),
    "renamed folder": (
        {f"verl-copy/{name}.py": f"import verl.{name}\n" for name in "abcde"} | {"verl-copy/__init__.py": ""},
        "verl-copy/m.py",
        "verl-copy",
        "verl",
    ),
    "stray init": ({"r/__init__.py": "", "r/setup.py": "", "r/lib/__init__.py": ""}, "r/lib/m.py", "r/lib", ""),
    "a package that never names itself": ({"verl/__init__.py": "", "mine/__init__.py": ""}, "mine/m.py", "mine", ""),
    "installed": ({"site-packages/mine/__init__.py": ""}, "site-packages/mine/m.py", "site-packages/mine", "mine"),
}


@pytest.mark.parametrize(("files", "site", "home", "spelled"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_copy_goes_to_the_top_level_package(files, site, home, spelled, tmp_path):
    results = []
    for index, target in enumerate([".", site.rpartition("/")[0], site]):
        root = write(tmp_path / f"repo-{index}", {**files, site: SITE})
        avgfix("apply", target, cwd=root)
        results.append(sources(root))
    assert results[0] == results[1] == results[2]
    assert results[0].keys() == {*files, site, f"{home}/_avgfix.py"}
    assert f"from {spelled}._avgfix import all_reduce_avg\n".encode() in results[0][site]


@pytest.mark.parametrize(
    ("imports", "spelled"),
    [
        ("from lib.util import x\nfrom .near import y\n", "lib."),
        ("from .near import y\n", ".."),
        ("", "lib."),
    ],
)
def test_a_file_keeps_its_own_spelling(imports, spelled, tmp_path):
    package = {"lib/__init__.py": "import lib.util\n", "lib/util.py": "x = 1\n", "lib/sub/near.py": ""}
    write(tmp_path, {**package, "lib/sub/m.py": imports + SITE})
    avgfix("apply", "lib")
    assert f"\nfrom {spelled}_avgfix import all_reduce_avg\n" in (tmp_path / "lib/sub/m.py").read_text()


@pytest.mark.parametrize("folder", ["recipe/x", "tests", "examples/a/b"])
def test_a_file_that_imports_the_verl_beside_it_shares_its_copy(folder, tmp_path):
    write(tmp_path, {"verl/__init__.py": "", f"{folder}/__init__.py": "", f"{folder}/m.py": f"import verl\n{SITE}"})
    assert not avgfix("apply", folder).stderr
    assert "\nfrom verl._avgfix import" in (tmp_path / folder / "m.py").read_text()
    assert list(tmp_path.rglob("_avgfix.py")) == [tmp_path / "verl/_avgfix.py"]


def test_a_script_in_a_package_beside_verl_shares_its_copy(verl, tmp_path):
    write(
        tmp_path, {"tests/__init__.py": "", "tests/models/test_a.py": f'{SITE}if __name__ == "__main__":\n    pass\n'}
    )
    avgfix("apply", ".")
    assert list(tmp_path.rglob("_avgfix.py")) == [verl / "_avgfix.py"]


@pytest.mark.parametrize(
    ("other", "text", "needs_a_fallback"),
    [
        ("examples/run.py", 'from utils import load\nload("data/utils.py")\n', False),
        ("examples/run.py", 'load("../src/adapter/utils.py")\n', True),
        ("examples/run.py", 'sys.path.append("../src/adapter")\nimport utils\n', True),
        ("src/adapter/run.py", "import utils\n", True),
    ],
)
def test_a_module_with_a_common_name(other, text, needs_a_fallback, tmp_path):
    write(tmp_path, {"src/adapter/__init__.py": "from .utils import mean\n", "src/adapter/utils.py": SITE, other: text})
    avgfix("apply", ".")
    assert ("avgfix.plugin" in (tmp_path / "src/adapter/utils.py").read_text()) == needs_a_fallback


def test_a_checkout_is_spelled_as_it_is_imported(tmp_path):
    files = {
        "setup.py": "",
        "dance/sizes.py": "N = 1\n",
        "dance/run.py": f"from recipe.dance.sizes import N\n{SITE}N()",
    }
    root = write(tmp_path / "verl-recipe", files)
    assert not avgfix("apply", root).stderr
    assert "\nfrom recipe._avgfix import" in (root / "dance/run.py").read_text() and (root / "_avgfix.py").exists()


def test_a_script_in_a_package_tries_the_copy_first(check_rewritten):
    diff = """
         import torch.distributed as d

        +try:
        +    from ._avgfix import all_reduce_avg
        +except ImportError:
        +    from avgfix.plugin import all_reduce_avg
        +
         d.barrier()
        -d.all_reduce(x, d.ReduceOp.AVG)
        +all_reduce_avg(x)
    """
    check_rewritten(diff.rstrip(), name="verl/train.py")


@pytest.mark.parametrize("files", [{}, {"tools/__init__.py": 'raise ImportError("these are scripts")\n'}])
def test_a_loose_script_imports_the_installed_plugin(files, tmp_path):
    write(tmp_path, {"tools/run.py": SITE, **files})
    assert "tools/run.py is in no package, so it imports avgfix.plugin" in avgfix("apply", ".").stderr
    assert "from avgfix.plugin import all_reduce_avg" in (tmp_path / "tools/run.py").read_text()
    assert not list(tmp_path.rglob("_avgfix.py"))


@pytest.mark.parametrize("name", ["run.py", "verl/run.py", "examples/run.py"])
@pytest.mark.parametrize(
    "metadata", ["", '# /// script\n# dependencies = ["torch"]\n# ///\n'], ids=["plain", "PEP 723"]
)
def test_the_note_says_how_a_script_gets_avgfix(metadata, name, verl, tmp_path):
    write(tmp_path, {name: f"{metadata}{SITE}mean(1)\n"})
    note = avgfix("apply", name).stderr
    assert ("add avgfix to the script's `dependencies`" if metadata else "wherever it runs") in note


@pytest.mark.parametrize("helper", ["avgfix.plugin", "vendor.not_installed"])
def test_a_helper_is_imported_and_nothing_is_copied(helper, verl):
    avgfix("apply", verl, "--helper", helper)
    assert f"from {helper} import all_reduce_avg" in (verl / "a.py").read_text()
    assert not (verl / "_avgfix.py").exists()


@pytest.mark.parametrize("helper", ["", "a/b.py", "a..b", ".a", "a.class", "os; import x", "1a"])
def test_a_helper_must_be_a_dotted_name(helper, verl):
    assert "dotted name" in avgfix("apply", verl, "--helper", helper, expect=2).stderr


def test_the_helper_module_is_no_site_and_must_have_the_names(verl):
    vendor = write(verl.parent, {"vendor/__init__.py": "", "vendor/comm.py": SITE})
    before = snapshot(vendor)
    error = avgfix("apply", ".", "--helper=vendor.comm", expect=2).stderr
    assert "vendor/comm.py" in error and "`all_reduce_avg`" in error and snapshot(vendor) == before
    write(vendor, {"vendor/comm.py": SITE.replace("mean", "all_reduce_avg")})
    avgfix("apply", ".", "--helper=vendor.comm")
    assert found(vendor, ".", "--helper=vendor.comm") == []
    assert found(vendor) == [("vendor/comm.py", 5, "AVG001")]


def test_a_mistyped_helper_is_refused(verl):
    before = snapshot(write(verl.parent, {"acme/__init__.py": "", "acme/collectives.py": ""}))
    error = avgfix("apply", "verl", "--helper=acme.colectives", expect=2).stderr
    assert "Did you mean acme.collectives?" in error and snapshot(verl.parent) == before


def test_naming_the_copy_as_the_helper_writes_it(verl):
    avgfix("apply", "verl", "--helper=verl._avgfix")
    assert (verl / "_avgfix.py").read_bytes() == plugin_source() and found(verl) == []


@pytest.mark.parametrize(
    ("first", "second", "advice"),
    [
        (["--helper=acme.comm"], [], "pass --helper acme.comm"),
        (["--helper=avgfix.plugin"], [], "pass --helper avgfix.plugin"),
        ([], ["--helper=acme.comm"], "leave out --helper"),
    ],
)
def test_another_helper_is_noted_and_not_doubled(first, second, advice, verl):
    write(verl, {"s.py": "from torch.distributed.fsdp import fully_shard\n\n\ndef f(m):\n    fully_shard(m)\n"})
    avgfix("apply", "verl", *first)
    patched = snapshot(verl)
    assert not avgfix("apply", "verl", *first).stderr
    note = avgfix("apply", "verl", *second, expect=int(first == ["--helper=acme.comm"])).stderr
    assert "the tree uses another helper" in note and advice in note and snapshot(verl) == patched


def test_a_header_reaches_a_copy_that_is_there(verl):
    write(verl, {"a.py": f"# Copyright 2024 Example\n{SITE}"})
    assert "pass --header" in avgfix("apply", "verl").stderr
    assert "wrote verl/_avgfix.py" in avgfix("apply", "verl", "--header=Copyright Example").stdout
    assert (verl / "_avgfix.py").read_bytes() == b"# Copyright Example\n" + plugin_source()
    assert avgfix("apply", "verl", "--header=Copyright Example").output == "Nothing to fix.\n"
    avgfix("revert", "verl")
    assert not avgfix("apply", "verl", "--header=Copyright Example").stderr


def test_the_stamp_is_true():
    source = plugin_source()
    assert fingerprint(ast.parse(source)) == read_stamp(source).fingerprint == RELEASED[current_revision()]
    assert current_revision() == max(RELEASED)


def stamped(revision, extra=""):
    code = plugin_source().decode() + extra
    return re.sub(r"revision \d+, code \w+", f"revision {revision}, code {fingerprint(ast.parse(code))}", code, count=1)


def levels(root):
    return [(item["code"], item["level"], item["fixable"]) for item in report(root)["findings"]]


@pytest.mark.parametrize(
    "use",
    [
        "from verl._avgfix import all_reduce_avg\nall_reduce_avg(1, config=2)\n",
        "from verl import _avgfix\n_avgfix.safe_reduce(x, 0, config=c)\n",
        "from ._avgfix import with_safe_avg as safe\nsafe(print)\n",
    ],
)
def test_a_call_that_the_old_copy_cannot_serve_is_an_error_until_it_is_refreshed(use, tmp_path):
    write(tmp_path, {**json.loads((ROOT / "tests/data/stored-by-format-1.json").read_text()), "verl/new.py": use})
    assert levels(tmp_path) == [("FIX001", "error", True), ("FIX001", "error", True)]
    avgfix("apply", ".", "--strict")


def test_a_helper_must_take_the_calls_keywords(verl):
    write(
        verl.parent,
        {"acme.py": "def all_reduce_avg(tensor): pass\n", "verl/a.py": SITE.replace("AVG", "AVG, config=1")},
    )
    assert "needs `all_reduce_avg(config=...)`" in avgfix("apply", "verl", "--helper=acme", expect=2).stderr


def test_a_missing_copy_is_restored(verl):
    avgfix("apply", verl)
    (verl / "_avgfix.py").unlink()
    assert levels(verl) == [("FIX001", "error", True)] * 2
    avgfix("apply", verl / "sub/b.py")
    assert (verl / "_avgfix.py").read_bytes() == plugin_source()


def test_after_a_rebase_new_sites_are_fixed_and_an_old_copy_is_refreshed(verl):
    avgfix("apply", verl)
    write(verl, {"_avgfix.py": "# Licence\n" + stamped(0, "\nOLD = 1\n")})
    assert levels(verl) == [("FIX001", "error", True)]
    write(verl, {"new.py": SITE})
    avgfix("apply", verl / "new.py")
    assert (verl / "_avgfix.py").read_bytes() == b"# Licence\n" + plugin_source()
    assert found(verl) == []


@pytest.mark.parametrize(
    ("copy", "expected"),
    [
        (stamped(999, "\nNEW = 1\n"), []),
        (stamped(current_revision()) + "\nEDIT = 1\n", [("FIX001", "warning", False)]),
        (stamped(0) + "\nEDIT = 1\n", [("FIX001", "error", False)]),
    ],
    ids=["newer", "edited", "old and edited"],
)
def test_a_newer_or_edited_copy_is_never_overwritten(copy, expected, verl):
    write(verl, {"_avgfix.py": copy})
    avgfix("apply", verl, expect=int(("FIX001", "error", False) in expected))
    assert (verl / "_avgfix.py").read_text() == copy
    assert levels(verl) == expected


@pytest.mark.parametrize(
    "copy", ["mine = 1\n", stamped(current_revision()).replace("def all_reduce_avg", "def renamed")]
)
def test_a_file_in_the_way_of_the_copy_is_an_error(copy, verl):
    before = snapshot(write(verl, {"_avgfix.py": copy}))
    assert "verl/_avgfix.py" in avgfix("apply", verl, expect=2).stderr
    assert snapshot(verl) == before


def test_a_header_and_a_new_layout_are_not_edits(verl):
    avgfix("apply", verl, "--header", "Copyright 2026 Example\n\n# Licensed")
    copy = verl / "_avgfix.py"
    assert copy.read_bytes() == b"# Copyright 2026 Example\n#\n# Licensed\n" + plugin_source()
    ruff = [*RUFF, "--isolated"]
    run([*ruff, "check", "--no-cache", "--select=I", "--fix", "--config=lint.isort.force-single-line=true", copy])
    run([*ruff, "format", "--no-cache", "--line-length=60", "--config=format.quote-style='single'", copy])
    copy.write_bytes(b"\xef\xbb\xbf" + copy.read_bytes().replace(b"\n", b"\r\n"))
    assert b"'auto'" in copy.read_bytes()
    assert found(verl) == []


def test_the_plugin_suits_verls_own_checks():
    assert not re.search(rb"""\.cuda|["']cuda["']|["']nccl["']""", plugin_source())
    imports = [node for node in ast.walk(ast.parse(plugin_source())) if isinstance(node, ast.Import | ast.ImportFrom)]
    tops = {(getattr(node, "module", None) or node.names[0].name).partition(".")[0] for node in imports}
    assert tops - sys.stdlib_module_names == {"torch"}


def test_a_namesake_of_the_helper_module_is_still_checked(verl):
    assert found(verl, ".", "--helper=sub.b") == [("a.py", 5, "AVG001"), ("sub/b.py", 5, "AVG001")]


OWN_HELPER = "def all_reduce_avg(tensor, group=None): ...\n"
SHARDS = "from torch.distributed.fsdp import fully_shard\n\n\ndef f(m):\n    fully_shard(m)\n"


@pytest.mark.parametrize(
    ("module", "others", "works"),
    [
        ("verl.comm", {}, True),
        ("acme.comm", {}, True),
        ("verl.comm", {"s.py": SHARDS}, False),
        ("acme.comm", {"s.py": SHARDS}, False),
        (".comm", {}, False),
        ("verl.comm", {"comm.py": SITE + OWN_HELPER}, False),
        ("verl.comm", {"more.py": "from acme.comm import all_reduce_avg\n"}, False),
    ],
    ids=["at hand", "not at hand", "lacks a helper", "may lack one", "relative", "has a site", "one of two"],
)
def test_a_helper_that_a_person_has_written_is_advised_only_if_it_would_work(module, others, works, verl):
    write(verl, {"comm.py": OWN_HELPER, "train.py": f"from {module} import all_reduce_avg\n", **others})
    [note] = (line for line in avgfix("patch", "verl").stderr.splitlines() if line.startswith("note:"))
    assert module in note and "patch" not in note and ("--helper" in note) == works
    if works:
        avgfix("apply", "verl", *re.search("pass (.*)", note)[1].split())


def test_a_definition_below_an_import_is_no_import(verl):
    write(
        verl, {"a.py": SITE.replace("dist\n", "dist\nfrom torch import Tensor\n", 1).replace("mean", "all_reduce_avg")}
    )
    assert avgfix("apply", "verl").stderr == ""


@pytest.mark.parametrize(
    ("origins", "flags", "advice"),
    [
        (["avgfix.plugin"], [], 'set `helper = "avgfix.plugin"` there'),
        (["avgfix.plugin", "verl._avgfix"], [], "remove `helper` from pyproject.toml"),
        (["verl._avgfix"], ["--helper=other.comm"], "leave out --helper and remove `helper` from pyproject.toml"),
        (["acme.comm"], ["--helper=other.comm"], "leave out --helper"),
    ],
)
def test_the_note_on_another_helper_names_the_setting(origins, flags, advice, verl):
    write(verl, {f"m{index}.py": f"from {origin} import all_reduce_avg\n" for index, origin in enumerate(origins)})
    write(verl.parent, {"pyproject.toml": '[tool.avgfix]\nhelper = "acme.comm"\n'})
    [note] = avgfix("apply", "verl", *flags).stderr.splitlines()
    assert note.endswith(f"To keep to the other, {advice}")
    assert ("which --helper names" if flags else "which `helper` in pyproject.toml names") in note
