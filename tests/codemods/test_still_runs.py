"""A program that ran before `apply` runs after it, and does the same."""

import random

import pytest

from tests.support import ROOT
from tests.support.programs import check_still_runs, parse

PROGRAMS = {path.stem: parse(path.read_text()) for path in sorted((ROOT / "tests/still_runs").iterdir())}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * ("torch" not in PROGRAMS[name][0])) for name in PROGRAMS]
)
def test_program(name, tmp_path):
    check_still_runs(*PROGRAMS[name], tmp_path)


TORCH_IMPORTS = [
    "import torch.distributed as dist",
    "from torch import distributed as dist",
    "try:\n    import torch.distributed as dist\nexcept ImportError:\n    dist = None",
    "if True:\n    import torch.distributed as dist",
    "",  # inside the function
]


def layout(chance):
    """Make a project with one site, and the ways in which that file is launched."""
    parent = chance.choice(["", "", "src/", "third_party/", "lib/site-packages/"])
    name = chance.choice(["pkg", "verl"])
    inner = chance.choice([[], ["sub"], ["sub", "deep"]])
    prefix = chance.choice(["", "", "", "third_party."]) if parent == "third_party/" else ""
    folder = "/".join([parent + name, *inner])
    package = prefix + ".".join([name, *inner])
    is_namespace = chance.random() < 0.25
    files = {f"{folder}/sizes.py": "WIDTH = 4\n", chance.choice(["pyproject.toml", "README"]): ""}
    for depth in range(len(inner) + 1):
        if not is_namespace and (depth == 0 or chance.random() < 0.8):
            files["/".join([parent + name, *inner[:depth], "__init__.py"])] = chance.choice(["", "print('init')\n"])
    if parent == "src/" and chance.random() < 0.3:
        files["src/__init__.py"] = ""

    own = chance.choice(["none", "none", "absolute", "relative", "late", "optional", "sibling"])
    own_import = {
        "absolute": f"from {package}.sizes import WIDTH",
        "relative": "from .sizes import WIDTH",
        "late": f"sys.path.insert(0, {(parent if not prefix else '') or '.'!r})\nimport {package}.sizes",
        "optional": f"try:\n    import {package}.sizes\nexcept ImportError:\n    pass",
        "sibling": "import sizes",
    }.get(own, "")
    ways = {"relative": ["-m", "imported"], "sibling": ["script", "sibling"]}.get(
        own, ["-m", "imported", "script", "sibling"]
    )
    launches = chance.sample(ways, chance.randint(1, 2))
    torch_import = chance.choice(TORCH_IMPORTS)
    imports = [torch_import, own_import][:: chance.choice([1, -1])]
    body = ["def mean():", "    import torch"] + ["    import torch.distributed as dist"] * (not torch_import)
    body += ["    dist.all_reduce(t := torch.ones(1), op=dist.ReduceOp.AVG)", "    return t"]
    is_run = {"-m", "script"} & {*launches}
    ending = chance.choice(['if __name__ == "__main__":\n    print(mean())', "print(mean())"]) if is_run else ""
    if len(launches) > 1 and "script" in launches:  # a file that is imported too has a test of `__name__`
        ending = 'if __name__ == "__main__":\n    print(mean())'
    files[f"{folder}/loss.py"] = "\n".join(["import sys", "print('start')" * bool(is_run), *imports, *body, ending, ""])

    commands = {"-m": f"-m {package}.loss", "script": f"{folder}/loss.py", "imported": "main.py"}
    commands["sibling"] = f"{folder}/run.py"
    if "imported" in launches:
        files["main.py"] = f"from {package}.loss import mean\nprint('imported')\nprint(mean())\n"
    if "sibling" in launches:
        files[f"{folder}/run.py"] = "import loss\nprint('imported')\nprint(loss.mean())\n"
    is_installed = own == "absolute" or {"-m", "imported"} & {*launches} or chance.random() < 0.5
    header = {
        "run": "; ".join(f"python {commands[launch]}" for launch in launches),
        "path": ((parent if not prefix else "") or ".") if is_installed else "",
        "torch": "stand-in",
    }
    return header, {name: text.encode() for name, text in files.items()}


@pytest.mark.parametrize("first_seed", range(0, 120, 20))
def test_any_layout(first_seed, tmp_path):
    for seed in range(first_seed, first_seed + 20):
        print("seed", seed)
        check_still_runs(*layout(random.Random(seed)), tmp_path / str(seed))
