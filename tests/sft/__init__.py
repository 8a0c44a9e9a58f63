"""Trains verl's real SFT trainer on CPU ranks, with no edit to verl. The tests and the benchmarks share this."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import environment, forked, run, torchrun

HERE = Path(__file__).parent
SETTINGS = """
model.path={inputs}/model +model.override_config.attn_implementation=sdpa model.use_remove_padding=false
data.train_files={inputs}/train.parquet data.val_files={inputs}/val.parquet data.train_batch_size=12
data.micro_batch_size_per_gpu=1 data.use_dynamic_bsz=false data.num_workers=0 optim.lr=1e-2
trainer.device=cpu trainer.logger=[file] trainer.total_training_steps={steps} trainer.total_epochs={steps}
trainer.test_freq={test_freq} trainer.resume_mode=disable trainer.default_local_dir={output}/checkpoints
"""
_FSDP2 = "engine=fsdp engine.strategy=fsdp2 engine.use_torch_compile=false"
_OTHER = "engine={0} optim={0} engine.attn_implementation=sdpa model.path={{inputs}}/qwen3"
ENGINES = {
    "fsdp2": _FSDP2,
    "fsdp1": _FSDP2.replace("fsdp2", "fsdp"),
    "lora": f"{_FSDP2} model.lora_rank=4 model.target_modules=all-linear",
    "veomni": _OTHER.format("veomni") + " engine.moe_implementation=eager",
    "automodel": _OTHER.format("automodel"),
}
# Half of a short training's time goes on importing these. verl itself is left to each rank.
LIBRARIES = ["torch.distributed.checkpoint", "datasets", "fastapi", "hydra", "peft", "ray", "tensordict"]


@dataclass
class Training:
    returncode: int
    output: str
    metrics: dict  # each a list, by step
    weights: dict  # for each rank, a digest of its part of each parameter after the last step

    @classmethod
    def read(cls, result, output, is_wanted):
        metrics, log = {}, output / "metrics.jsonl"
        for line in log.read_text().splitlines() if log.exists() else ():
            for name, value in json.loads(line)["data"].items():
                if is_wanted(name):
                    metrics.setdefault(name, []).append(value)
        weights = {path.name: json.loads(path.read_text()) for path in output.glob("weights-*.json")}
        return cls(result.returncode, result.stdout + result.stderr, metrics, weights)

    def assert_equals(self, native):
        assert self.returncode == 0, self.output[-6000:]
        assert (self.metrics, self.weights) == (native.metrics, native.weights) and self.weights


def make_inputs(folder, seed=0):
    """Make tiny models, a tokenizer and data, all offline."""
    run([sys.executable, HERE / "make_inputs.py", folder, seed])
    return Path(folder)


def forked_ranks(ranks, **options):
    return forked(ranks, libraries=LIBRARIES, **options)


def train(
    paths, inputs, output, backend, *, engine="fsdp2", ranks=2, steps=4, overrides=(), prefix=(), modules=(), **options
):
    """`paths` go on PYTHONPATH, `prefix` is a command to run the job under, and verl imports `modules`.

    The options are `guard`, a `launcher` in torchrun's place, the `python` to train with, and `variables` that replace
    others in the environment.
    """
    output.mkdir(parents=True)
    names = {"inputs": inputs, "output": output, "steps": steps, "test_freq": max(steps // 10, 2)}
    settings = [word.format(**names) for word in f"{SETTINGS} {ENGINES[engine]}".split()]
    variables = environment(
        paths=[*paths, HERE],
        VERL_USE_EXTERNAL_MODULES=",".join(["cpu_platform", "stand_ins", *modules]),
        TRAINING_ENGINE=engine,
        **platform_variables(backend, output, options.pop("guard", False)),
    )
    variables |= options.pop("variables", {})
    launcher = options.pop("launcher", torchrun)
    command = [*prefix, *launcher(ranks, **options), "-m", "verl.trainer.sft_trainer", *settings, *overrides]
    result = run(command, expect=None, timeout=240 + 4 * steps, env=variables, cwd=output)
    return Training.read(result, output, ("train/loss", "train/grad_norm", "val/loss").__contains__)


def platform_variables(backend, output, guard):
    """`backend` is "gloo", "oneccl", or a fault of the simulated one."""
    return {
        "VERL_PLATFORM": "cpu",
        "VERL_ENGINE_DEVICE": "cuda",  # this only picks the stock engine from verl's registry
        "VERL_FILE_LOGGER_PATH": str(output / "metrics.jsonl"),
        "HF_HUB_OFFLINE": "1",
        "TRAINING_BACKEND": backend,
        "TRAINING_GUARD": "yes" if guard else "",
        "TRAINING_OUTPUT": str(output),
    }
