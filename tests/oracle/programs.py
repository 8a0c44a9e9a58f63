"""Programs that pass AVG or `fully_shard` through a random chain of constructs, and then use it."""

import re
import textwrap
from pathlib import Path

CONSTRUCTS = [
    construct.rpartition("--\n")[::2]
    for construct in re.sub(r"(?m)^#.*\n", "", Path(__file__).with_name("constructs.txt").read_text()).split("\n\n")
]
HEAD = """\
import collections, contextlib, copy, dataclasses, functools, importlib, itertools, operator, os, queue, types, typing
import library
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch.distributed import fsdp
"""
SHARD = "layer = fsdp.Layer()\n{}\nlayer.backward()"

# For each kind of value: its sources, a harmless one, uses that make it look accounted for, and its sinks.
KINDS = {
    "op": (
        ["dist.ReduceOp.AVG", 'getattr(dist.ReduceOp, "avg".upper())', 'dist.ReduceOp.__members__["AVG"]'],
        "dist.ReduceOp.SUM",
        ["", "assert V != OTHER", "dist.all_reduce(torch.ones(1), V)"],
        [
            "dist.all_reduce(torch.ones(1), op=V)",
            'dist.all_reduce(torch.ones(1), **{"op": V})',
            "functools.partial(dist.all_reduce, op=V)(torch.ones(1))",
            "funcol.all_reduce(torch.ones(1), V.name, None)",
            "library.average(torch.ones(1), V)",
            "library.Communicator().reduce(torch.ones(1), V)",
        ],
    ),
    "name": (
        ['os.environ.get("LOSS_OP", "avg")', 'os.getenv("LOSS_OP", "avg")', "dist.ReduceOp.AVG.name"],
        '"sum"',
        ["", "assert V != OTHER"],
        ["funcol.all_reduce(torch.ones(1), V, None)"],
    ),
    "sharder": (
        ["fsdp.fully_shard", 'getattr(importlib.import_module("torch.distributed.fsdp"), "fully_shard")'],
        "print",
        ["", "assert V is not OTHER", "V(fsdp.Layer())"],
        [
            SHARD.format("V(layer)"),
            SHARD.format("list(map(V, [layer]))"),
            SHARD.format("library.for_each(V, [layer])"),
            SHARD.format("V(layer)\nif layer:\n    layer.set_force_sum_reduction_for_comms(not layer)"),
            SHARD.format("V(layer)\nfsdp.Layer.backward(layer)\nlayer.set_force_sum_reduction_for_comms(True)"),
        ],
    ),
}
NAMESAKES = [
    "class Namesake:\n    op = OTHER\n    last = None\n    def get(self, item):\n        return item\n",
    "def unrelated(tensor, op=dist.ReduceOp.MAX):\n    dist.all_reduce(tensor, op)\n",
    "class Reducer:\n    def reduce(self, tensor, op):\n        dist.all_reduce(tensor, op)\n",
    "def another_site(tensor):\n    dist.all_reduce(tensor, dist.ReduceOp.AVG)\n",
]


def program(chance):
    """Return the files of a package `app`, whose `app.main.main()` sends AVG."""
    sources, other, decoys, sinks = KINDS[chance.choice(["op", "op", "name", "sharder", "sharder"])]
    homes = {"main": [text for text in NAMESAKES if chance.random() < 0.3], "lib": []}
    steps = [f"W = {chance.choice(sources)}", chance.choice(decoys) + "\nW = V"]
    statements, imported = [], []
    chain = [("", step) for step in steps] + chance.choices(CONSTRUCTS, k=chance.randint(1, 4))
    for number, (definitions, body) in enumerate([*chain, ("", chance.choice(sinks))]):

        def filled(text, number=number):
            text = re.sub(r"\bW\b", f"value{number}", re.sub(r"\bV\b", f"value{number - 1}", text))
            return re.sub(r'(?<=[\w"])@', str(number), text)

        statements.append(filled(body))
        homes[home := chance.choice(["main", "lib"])].append(filled(definitions))
        imported += re.findall(r"(?m)^(?:def |async def |class )?([A-Za-z]\w*)(?:[(:]| =)", filled(definitions)) * (
            home == "lib"
        )
    imports = (
        chance.choice([f"from app.lib import {', '.join(imported)}\n", "from .lib import *\n"]) if imported else ""
    )
    main = "def main():\n" + textwrap.indent("\n".join(statements), "    ")
    files = {
        "__init__": "",
        "lib": HEAD + "".join(homes["lib"]),
        "main": HEAD + imports + "".join(homes["main"]) + main,
    }
    return {f"app/{name}.py": text.replace("OTHER", other) + "\n" for name, text in files.items()}
