"""Stock and patched copies of verl 0.9.1 in a scratch folder, and training runs on them."""

from tests import grpo, sft
from tests.support.processes import AVGFIX, run
from tests.support.wheels import unpack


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

    def sft(self, tree, backend, seed=0, overrides=(), **options):
        folders = self._prepare(f"SFT, {tree} on {backend}", seed)
        return sft.train(self.trees[tree], *folders, backend, overrides=[f"trainer.seed={seed}", *overrides], **options)

    def grpo(self, route, backend, **options):
        """`route` is unpatched, patched, hook, guard or copy."""
        paths = [self.trees.get(route, self.trees["unpatched"])]
        if route == "copy":
            paths.insert(0, self.folder / "copy")
        folders = self._prepare(f"GRPO, {route} on {backend}", 0)
        return grpo.train(paths, *folders, backend, hook=route == "hook", guard=route == "guard", **options)
