"""Stock and patched copies of verl 0.9.1 and its engines in a scratch folder, and training runs on them."""

import shutil
import sys
from functools import cache

from tests import grpo, oneccl, sft
from tests.support import ROOT
from tests.support.processes import AVGFIX, run
from tests.support.wheels import unpack

# The releases that verl 0.9.1 can use. They are installed without their dependencies, most of which need a GPU.
ENGINE_PACKAGES = {"veomni": ("veomni==0.1.12", "veomni"), "automodel": ("nemo-automodel==0.4.0", "nemo_automodel")}
ENGINES_IMPORT = ("torchao==0.18.0", "tyro==1.0.17", "docstring_parser==0.18.0", "einops==0.8.2", "tiktoken==0.14.0")


class Lab:
    def __init__(self, folder):
        self.folder, self.runs = folder, 0
        self.trees = {name: unpack("verl==0.9.1", folder / name) for name in ("unpatched", "patched")}
        run([*AVGFIX, "apply", self.trees["patched"] / "verl"])
        run([*AVGFIX, "apply", self.trees["unpatched"] / "verl", "--to", folder / "copy"])

    def _prepare(self, label, seed):
        """Return a run's folders of inputs and of outputs."""
        inputs = self.folder / f"inputs-{seed}"
        if not inputs.exists():
            sft.make_inputs(inputs, seed)
        self.runs += 1
        print(f"run {self.runs}: {label}, seed {seed}", flush=True)
        return inputs, self.folder / f"run-{self.runs}"

    def _paths(self, route, engine=None):
        """`route` is unpatched, patched, hook, guard or copy."""
        paths = [self.trees.get(route, self.trees["unpatched"])]
        if route == "copy":
            paths.insert(0, self.folder / "copy")
        if engine in ENGINE_PACKAGES:
            paths += [_engine(engine, self.folder, route == "patched"), _installed("imported", *ENGINES_IMPORT)]
        return paths

    def sft(self, route, backend, seed=0, overrides=(), **options):
        folders = self._prepare(f"SFT, {route} on {backend}", seed)
        options |= {"overrides": [f"trainer.seed={seed}", *overrides], "guard": route == "guard"}
        if backend == "oneccl":
            options["prefix"] = [*options.get("prefix", ()), *oneccl.launcher()]
        return sft.train(self._paths(route, options.get("engine")), *folders, backend, **options)

    def grpo(self, route, backend, **options):
        folders = self._prepare(f"GRPO, {route} on {backend}", 0)
        options |= {"hook": route == "hook", "guard": route == "guard"}
        if backend == "oneccl":
            options["prefix"] = oneccl.launcher(seconds=540)
        return grpo.train(self._paths(route), *folders, backend, **options)


def _installed(name, *requirements):
    folder = ROOT / ".cache/engines" / name
    if not folder.exists():
        flags = ["--no-deps", "--no-compile", "--target", folder]
        run([sys.executable, "-m", "pip", "install", *flags, *requirements], timeout=600)
    return folder


@cache
def _engine(name, scratch, is_patched):
    requirement, package = ENGINE_PACKAGES[name]
    folder = _installed(requirement, requirement)
    if is_patched:
        folder = shutil.copytree(folder, scratch / name)
        run([*AVGFIX, "apply", folder / package], expect=None)
    return folder
