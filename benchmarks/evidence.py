"""Trains real verl with and without the patch, and writes docs/evidence.md. Arguments pick sections."""

import json
import platform
import re
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from matplotlib import pyplot

from benchmarks import table
from benchmarks.lab import Lab
from tests.support import ROOT
from tests.support.processes import AVGFIX, environment, run, torchrun

HERE = Path(__file__).parent
PAGE = ROOT / "docs/evidence.md"
NATIVE, PATCHED = {"color": "#9ecae1", "linewidth": 5}, {"color": "#08306b", "linewidth": 1.2}


def plot(file, lines, title, **settings):
    figure, axes = pyplot.subplots(figsize=(8, 3.6), layout="constrained")
    for label, (values, style) in lines.items():
        axes.plot(range(1, len(values) + 1), values, label=label, **style)
    axes.set(xlabel="step", **settings)
    axes.set_title(title, loc="left")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(PAGE.with_name(file), dpi=130)


def compared(training, native):
    if training.returncode:
        return "fails: AVG refused" if "refuses ReduceOp.AVG" in training.output else "fails for another reason"
    return "identical" if (training.metrics, training.weights) == (native.metrics, native.weights) else "DIFFERENT"


def seeds(lab):
    setups = [(f"2 ranks, seed {seed}", {"seed": seed}) for seed in range(6)]
    setups.append(("HSDP 2 x 2, seed 0", {"ranks": 4, "overrides": ["engine.fsdp_size=2"]}))
    rows = []
    for name, options in setups:
        native = lab.sft("unpatched", "gloo", **options)
        assert native.returncode == 0 and native.weights, native.output
        results = [compared(lab.sft(tree, "refuse", **options), native) for tree in ("unpatched", "patched")]
        rows.append((name, f"{native.metrics['train/loss'][-1]:.4f}", *results))
    return table(["Run", "Last loss, native AVG", "Unpatched, refusing", "Patched, refusing"], rows)


def curves(lab):
    styles = {
        "native AVG (gloo)": ("unpatched", "gloo", NATIVE),
        "patched, on a backend that divides twice": ("patched", "double", PATCHED),
        "unpatched, on that backend": ("unpatched", "double", {"color": "#d94801", "linewidth": 1.6}),
    }
    runs = {label: lab.sft(tree, backend, steps=100) for label, (tree, backend, _) in styles.items()}
    plot(
        "training-loss.png",
        {label: (training.metrics["train/loss"], styles[label][2]) for label, training in runs.items()},
        "verl 0.9.1 SFT, FSDP2, 2 CPU ranks: all three runs exit 0",
        ylabel="logged training loss (log scale)",
        yscale="log",
        yticks=[0.1, 0.2, 0.5, 1, 2, 5],
    )
    native = runs["native AVG (gloo)"]
    assert not any(training.returncode for training in runs.values())

    def ratios(training, name):
        values = {round(a / b, 3) for a, b in zip(training.metrics[name], native.metrics[name], strict=True)}
        return ", ".join(f"{value:g}" for value in sorted(values))

    names = ("train/loss", "val/loss", "train/grad_norm")
    rows = [
        (
            label,
            *(ratios(training, name) for name in names),
            "identical" if training.weights == native.weights else "differ",
        )
        for label, training in list(runs.items())[1:]
    ]
    return table(
        ["Ratio to native AVG, at every step", "Training loss", "Validation loss", "Gradient norm", "Weights"], rows
    )


def routes(lab):
    native = lab.grpo("unpatched", "gloo")
    assert native.returncode == 0 and native.weights, native.output
    labels = {"unpatched": "Unpatched", "patched": "`apply`", "hook": "The import hook", "copy": "A patched copy"}
    labels["guard"] = "The guard alone, in the platform's constructor"
    rows = [(label, compared(lab.grpo(route, "refuse"), native)) for route, label in labels.items()]
    return table(
        ["On the refusing backend", f"Beside native AVG, in {len(native.metrics)} metrics and all weights"], rows
    )


def rewards(lab):
    native, hooked = lab.grpo("unpatched", "gloo", steps=100), lab.grpo("hook", "refuse", steps=100)
    assert native.returncode == hooked.returncode == 0, native.output + hooked.output
    own, other = (training.metrics["critic/score/mean"] for training in (native, hooked))
    lines = {"native AVG (gloo)": (own, NATIVE), "patched by the hook, on a backend that refuses AVG": (other, PATCHED)}
    plot(
        "grpo-reward.png", lines, "verl 0.9.1 GRPO under Ray, FSDP2, 2 CPU ranks", ylabel="mean reward", ylim=(0, 1.05)
    )
    first, last = (sum(part) / 10 for part in (own[:10], own[-10:]))
    return (
        f"The mean reward is {first:.2f} over the first ten steps and {last:.2f} over the last ten. "
        f"The two runs are {compared(hooked, native)}.\n"
    )


def audits(lab):
    blocks = []
    for tree, title in (("unpatched", "Before `apply`:"), ("patched", "After it:")):
        output = lab.sft(tree, "gloo", prefix=[*AVGFIX, "audit", "--"]).output
        report = re.search(r"avgfix audit:.*?reached a process group[^\n]*", output, re.DOTALL)[0]
        blocks.append(f"{title}\n\n```\n{report.replace(f'{lab.trees[tree]}/', '')}\n```\n")
    return "\n".join(blocks)


def monkeypatch(lab):
    folder = lab.folder / "comparison"
    for package in ("unpatched", "rewritten"):
        (folder / package).mkdir(parents=True)
        (folder / package / "__init__.py").touch()
        shutil.copy(HERE / "programs.py", folder / package)
    run([*AVGFIX, "apply", folder / "rewritten"])
    run([*torchrun(2), HERE / "monkeypatch_cases.py", folder / "results.json"], env=environment(paths=[folder]))
    results = json.loads((folder / "results.json").read_text())
    rows = []
    for case in results["apply"]:
        name, right = case.split(" | ")
        answers = (results[cure][case] for cure in ("monkeypatch", "apply", "guard"))
        rows.append((name, right, *(answer if answer == right else f"**{answer}**" for answer in answers)))
    return table(["Case", "Right answer", "Monkeypatch", "`apply`", "The guard"], rows)


def setup(lab):
    software = f"Python {platform.python_version()} and torch {version('torch')}"
    return f"Measured on {platform.machine()} CPUs, with {software}.\n"


def main():
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder).resolve())
        for section in (setup, monkeypatch, audits, curves, seeds, routes, rewards):
            if sys.argv[1:] and section.__name__ not in sys.argv[1:]:
                continue
            start, end, text = f"<!-- {section.__name__} -->\n", "<!-- end -->", section(lab)
            head, _, rest = PAGE.read_text().partition(start)
            PAGE.write_text(head + start + text + rest[rest.index(end) :])


if __name__ == "__main__":
    main()
