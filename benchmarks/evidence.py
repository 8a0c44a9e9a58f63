"""Trains real verl with and without the patch, and writes docs/evidence.md. Arguments pick sections."""

import json
import platform
import shutil
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from matplotlib import pyplot

from benchmarks import table
from benchmarks.lab import Lab
from tests import oneccl
from tests.support import ROOT
from tests.support.processes import AVGFIX, environment, run, torchrun

HERE = Path(__file__).parent
PAGE = ROOT / "docs/evidence.md"
OLD_PYTHON = ROOT / ".venv-torch-2.8.0/bin/python"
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
        if oneccl.REFUSAL in training.output:
            return "fails with oneCCL's error"
        return "fails: AVG refused" if "refuses ReduceOp.AVG" in training.output else "fails for another reason"
    assert native.returncode == 0 and native.weights, native.output
    if (training.metrics, training.weights) == (native.metrics, native.weights):
        return "identical"
    has_nan = None in training.metrics.get("train/grad_norm", [])  # verl logs NaN as null
    return "**exits 0, with NaN gradient norms**" if has_nan else "**exits 0, with other numbers**"


def releases(lab):
    rows = []
    for release in ("2021.15.2", "2021.17.2", "2022.0.0", "2022.1.1", oneccl.NEWEST):
        doctor = run([*oneccl.launcher(release), *AVGFIX, "doctor", "--backend=oneccl", "--format=json"])
        cases = json.loads(doctor.stdout)["cases"]
        native = [case for case in cases if case["side"] == "native" and case["form"] != "divide factor"]
        plugin = [case for case in cases if case["side"] == "plugin"]
        refused = sum(oneccl.REFUSAL in case["detail"] for case in native)
        right = sum(case["status"] == "ok" for case in plugin)
        rows.append((release, f"{refused} of {len(native)}", f"{right} of {len(plugin)}"))
    return table(["oneCCL", "Native AVG refused with that error", "The plugin right"], rows)


def cures(lab):
    native = lab.sft("unpatched", "gloo")
    rows = []
    for name, prefix in {"oneCCL's C++ API": [], "Its C API, error code dropped": ["env", "ONECCL_API=c"]}.items():
        runs = (lab.sft(route, "oneccl", prefix=prefix) for route in ("unpatched", "patched", "guard"))
        rows.append((name, *(compared(training, native) for training in runs)))
    return table(["SFT on", "Unpatched", "`apply`", "The guard"], rows)


def old_gloo(lab):
    runs = {
        "torch 2.13.0, unpatched": lab.sft("unpatched", "gloo"),
        "torch 2.8.0, unpatched": lab.sft("unpatched", "gloo", python=OLD_PYTHON),
        "torch 2.8.0, `apply`": lab.sft("patched", "gloo", python=OLD_PYTHON),
    }
    assert not any(training.returncode for training in runs.values()), [each.output for each in runs.values()]
    rows = [(name, *(f"{norm:.2f}" for norm in training.metrics["train/grad_norm"])) for name, training in runs.items()]
    return table(["Gradient norm", *(f"Step {step}" for step in range(1, 5))], rows)


def engines(lab):
    setups = {
        "FSDP1": {"engine": "fsdp1"},
        "FSDP2 with LoRA": {"engine": "lora"},
        "VeOmni 0.1.12": {"engine": "veomni"},
        "Automodel 0.4.0": {"engine": "automodel"},
        "Automodel, tensor parallel 2 x 2": {"engine": "automodel", "ranks": 4, "overrides": ["engine.tp_size=2"]},
    }
    return table(["Engine", "Last loss, native AVG", "Unpatched", "Patched"], beside_native(lab, setups))


def beside_native(lab, setups):
    rows = []
    for name, options in setups.items():
        native = lab.sft("unpatched", "gloo", **options)
        assert native.returncode == 0 and native.weights, native.output
        results = [compared(lab.sft(tree, "refuse", **options), native) for tree in ("unpatched", "patched")]
        rows.append((name, f"{native.metrics['train/loss'][-1]:.4f}", *results))
    return rows


def seeds(lab):
    setups = {f"2 ranks, seed {seed}": {"seed": seed} for seed in range(6)}
    rows = beside_native(lab, setups | {"HSDP": {"ranks": 4, "overrides": ["engine.fsdp_size=2"]}})
    unpatched, patched = ("; ".join(sorted({row[column] for row in rows})) for column in (2, 3))
    return f"SFT with six seeds, and with HSDP 2 x 2: unpatched, each {unpatched}. Patched, each is {patched}.\n"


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
    labels["guard"] = "The guard alone, as a hardware plugin installs it"
    rows = [(label, compared(lab.grpo(route, "oneccl"), native)) for route, label in labels.items()]
    return table(["GRPO on oneCCL", f"Beside native AVG, in {len(native.metrics)} metrics and all weights"], rows)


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
        for section in (setup, monkeypatch, releases, cures, old_gloo, engines, routes, curves, seeds, rewards):
            if sys.argv[1:] and section.__name__ not in sys.argv[1:]:
                continue
            start, end, text = f"<!-- {section.__name__} -->\n", "<!-- end -->", section(lab)
            head, _, rest = PAGE.read_text().partition(start)
            PAGE.write_text(head + start + text + rest[rest.index(end) :])


if __name__ == "__main__":
    main()
