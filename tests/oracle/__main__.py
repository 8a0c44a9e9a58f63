"""Prints each program that sends AVG after a clean check, and then how many there were of each outcome."""

import importlib
import json
import random
import sys
import tempfile
from collections import Counter

import torch

from avgfix import api
from tests.oracle.programs import program
from tests.support.trees import write


def sends_avg(root):
    for name in [name for name in sys.modules if name.partition(".")[0] == "app"]:
        del sys.modules[name]
    torch.sent.clear()
    sys.path.insert(0, root)
    sys.path_importer_cache.clear()  # `invalidate_caches` would visit the folders of all earlier programs
    try:
        importlib.import_module("app.main").main()
    finally:
        sys.path.remove(root)
    return "AVG" in torch.sent


def outcome(files):
    with tempfile.TemporaryDirectory() as root:
        write(root, files)
        assert sends_avg(root), "the generator is at fault"
        plan = api.plan(root)
        api.apply(plan)
        if not sends_avg(root):
            return "fixed"
        # avgfix cannot fix another library, so there a warning will do. Elsewhere plain `check` must fail.
        is_strict = "library." in files["app/main.py"]
        return "reported" if plan.after.exit_code(is_strict) == 1 else "false clean"


sys.dont_write_bytecode = True
outcomes = Counter()
for seed in range(*map(int, sys.argv[1:3])):
    files = program(random.Random(seed))
    try:
        result = outcome(files)
    except Exception as error:
        result = f"raised {error!r}"
    outcomes[result.partition("(")[0]] += 1
    if result not in ("fixed", "reported"):
        print(f"# seed {seed}: {result}\n{files['app/lib.py']}\n{files['app/main.py']}", file=sys.stderr)
print(json.dumps(outcomes))
