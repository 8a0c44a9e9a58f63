"""Where the helper's import goes, and which imports go away."""

import pytest

from tests.support.linting import RUFF
from tests.support.processes import run
from tests.support.trees import avgfix, write

CALL = "-d.all_reduce(x, d.ReduceOp.AVG)\n+all_reduce_avg(x)\n"
OURS = "+from verl._avgfix import all_reduce_avg\n"
TORCH = " import torch.distributed as d\n"
USE = "\n d.barrier()\n"

PLACES = {
    "among its own": f"{TORCH}\n import verl\n from verl import a\n{OURS} from verl.b import c\n{USE}{CALL}",
    "above a comment": f"{TORCH}\n{OURS} # why b\n from verl.b import c\n{USE}{CALL}",
    "among relative ones": f"{TORCH}\n from . import c\n+from ._avgfix import all_reduce_avg\n{USE}{CALL}",
    "after set-up": f' import os\n\n from verl.b import c\n\n os.environ["A"] = "1"\n\n{TORCH}+\n{OURS}{USE}{CALL}',
    "after a change to the path": f'{TORCH}\n sys.path.append("..")\n{OURS} from verl.b import c\n{USE}{CALL}',
    "not above torch": f" from verl.a import prepare\n from verl.b import c\n{OURS}{TORCH}{USE}{CALL}",
    "late imports": (
        " set_up()\n import torch.distributed as d  # noqa: E402\n+\n"
        f"+from verl._avgfix import all_reduce_avg  # noqa: E402\n{USE}{CALL}"
    ),
    "in a function": """
         import os


         def f(x):
             import torch.distributed as d
        +
        +    from verl._avgfix import all_reduce_avg

             d.barrier()
        -    d.all_reduce(x, d.ReduceOp.AVG)
        +    all_reduce_avg(x)
    """.rstrip(),
    "in a try": (
        " try:\n     import torch.distributed as d\n+\n+    from verl._avgfix import all_reduce_avg\n"
        f" except ImportError:\n     d = None\n{CALL}"
    ),
    "on a shared line": (
        "-import os; import torch.distributed as d\n"
        f"+import os; import torch.distributed as d; from verl._avgfix import all_reduce_avg\n{USE}{CALL}"
    ),
    "name in use": (
        f"{TORCH}+\n+from verl._avgfix import all_reduce_avg as avgfix_all_reduce_avg\n{USE} all_reduce_avg = 1\n"
        "-d.all_reduce(x, d.ReduceOp.AVG)\n+avgfix_all_reduce_avg(x)"
    ),
    "merged": (
        f"{TORCH}\n-from verl._avgfix import safe_reduce\n+from verl._avgfix import all_reduce_avg, safe_reduce\n"
        f"{USE}{CALL}"
    ),
    "already imported": f"{TORCH}\n from avgfix.plugin import all_reduce_avg\n{USE}{CALL}",
}

DROPS = {
    "whole line": f" import os\n\n-import torch.distributed as d\n{OURS}\n{CALL}",
    "its comments stay": f" # a\n-import torch.distributed as d  # b\n+# b\n+\n{OURS}\n{CALL}",
    "one name": (
        "-from torch.distributed import ReduceOp, all_reduce, barrier\n+from torch.distributed import barrier\n"
        f"+\n{OURS}\n barrier()\n-all_reduce(x, ReduceOp.AVG)\n+all_reduce_avg(x)"
    ),
    "one line of several": (
        " from torch.distributed import (\n-    ReduceOp,  # a\n+    # a\n-    all_reduce,\n     barrier,\n )\n"
        f"+\n{OURS}\n-all_reduce(x, ReduceOp.AVG)\n+all_reduce_avg(x)"
    ),
    "kept for __all__": f'{TORCH}+\n{OURS}\n __all__ = ["d"]\n{CALL}',
    "kept for an annotation": f'{TORCH}+\n{OURS}\n g: "d.ProcessGroup"\n{CALL}',
    "kept for noqa": f" import torch.distributed as d  # noqa: F401\n+\n{OURS}\n{CALL}",
    "kept for del": f"{TORCH}+\n{OURS}\n{CALL} del d",
}


@pytest.mark.parametrize("diff", [*PLACES.values(), *DROPS.values()], ids=[*PLACES, *DROPS])
def test_imports(diff, check_rewritten):
    check_rewritten(diff)


@pytest.mark.parametrize(
    "user",
    [
        "from verl.m import d",
        "from verl import m\nm.d",
        "from verl import m\nm.d = None",
        'patch("verl.m.d.barrier")',
        'patch.object(verl.m, "d")',
    ],
)
def test_a_reexported_import_stays(user, check_rewritten, tmp_path):
    write(tmp_path, {"verl/user.py": f"import verl.m\n{user}"})
    check_rewritten(f"{TORCH}+\n{OURS}\n{CALL}")


def test_a_star_import_hands_on_what_it_did(check_rewritten, tmp_path):
    write(tmp_path, {"verl/user.py": "from .m import *"})
    ours = "+from verl._avgfix import all_reduce_avg as _all_reduce_avg\n"
    check_rewritten(f"{TORCH}+\n{ours}\n{CALL.replace('+', '+_')}")


def test_an_import_in_init_stays(check_rewritten):
    check_rewritten(f"{TORCH}+\n{OURS}\n{CALL}", name="verl/sub/__init__.py")


@pytest.mark.parametrize("flags", [(), ("--helper=avgfix.plugin",), ("--helper=vendor.comm",), ("--helper=acme",)])
@pytest.mark.parametrize("own", ["", "\nfrom verl.zoo import b\n", "\nfrom . import b\n"])
def test_ruff_agrees(flags, own, tmp_path):
    source = (
        "import os\n\nimport numpy\nimport torch\nfrom torch.distributed import ReduceOp, all_reduce\n"
        f"from yaml import load\n{own}\n\ndef f(x):\n    all_reduce(x, ReduceOp.AVG)\n"
        f"    return os, numpy, torch, load{', b' * bool(own)}\n"
    )
    write(tmp_path, {"verl/__init__.py": "", "verl/zoo.py": "", "verl/m.py": source})
    avgfix("apply", "verl", *flags)
    run([*RUFF, "check", "--isolated", "--no-cache", "--select=E,F,I", "verl/m.py"])
    run([*RUFF, "format", "--isolated", "--no-cache", "--check", "verl/m.py"])
    assert "ReduceOp" not in (tmp_path / "verl/m.py").read_text()


@pytest.mark.parametrize("setting", ["", "lines-after-imports = 2"])
def test_a_try_after_the_imports_keeps_the_sorters_gap(setting, tmp_path):
    source = (
        "import torch.distributed as d\n\n\ndef f(x):\n    d.all_reduce(x, d.ReduceOp.AVG)\n    d.barrier()\n\n\nf(1)\n"
    )
    write(
        tmp_path, {"pyproject.toml": f"[tool.ruff.lint.isort]\n{setting}\n", "lib/__init__.py": "", "lib/m.py": source}
    )
    avgfix("apply", "lib")
    assert "try:" in (tmp_path / "lib/m.py").read_text()
    run([*RUFF, "check", "--no-cache", "--select=I", "lib/m.py"])
