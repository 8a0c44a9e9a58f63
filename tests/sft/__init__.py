"""Trains verl's real SFT trainer on CPU ranks, with no edit to verl. The tests and the benchmarks share this."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.processes import environment, run, torchrun

HERE = Path(__file__).parent


@dataclass
class Training:
    returncode: int
    output: str
    metrics: dict  # each a list, by step
    weights: dict  # a digest of each rank's shard of each tensor in the last checkpoint

    def assert_equals(self, native):
        assert self.returncode == 0, self.output[-6000:]
        assert (self.metrics, self.weights) == (native.metrics, native.weights) and self.weights


def make_inputs(folder, seed=0):
    """Make a tiny model, a tokenizer and data, all offline."""
    run([sys.executable, HERE / "make_inputs.py", folder, seed])
    return Path(folder)


def train(verl_root, inputs, output, backend, *, ranks=2, steps=4, overrides=(), prefix=(), modules=(), guard=False):
    """`backend` is "gloo" or a fault of the simulated one. `prefix` is a command to run the job under.

    verl imports `modules` after the platform.
    """
    output = Path(output)
    output.mkdir(parents=True)
    settings = [
        "engine=fsdp",
        "engine.strategy=fsdp2",
        "engine.use_torch_compile=false",
        f"model.path={inputs}/model",
        "+model.override_config.attn_implementation=sdpa",
        "model.use_remove_padding=false",
        f"data.train_files={inputs}/train.parquet",
        f"data.val_files={inputs}/val.parquet",
        "data.train_batch_size=12",
        "data.micro_batch_size_per_gpu=1",
        "data.use_dynamic_bsz=false",
        "data.num_workers=0",
        "optim.lr=1e-2",
        "trainer.device=cpu",
        "trainer.logger=[file]",
        f"trainer.total_training_steps={steps}",
        f"trainer.total_epochs={steps}",
        f"trainer.test_freq={max(steps // 10, 2)}",
        "trainer.resume_mode=disable",
        f"trainer.default_local_dir={output}/checkpoints",
    ]
    variables = environment(
        paths=[verl_root, HERE],
        VERL_USE_EXTERNAL_MODULES=",".join(["cpu_platform", *modules]),
        **platform_variables(backend, output, guard),
    )
    command = [*prefix, *torchrun(ranks), "-m", "verl.trainer.sft_trainer", *settings, *overrides]
    result = run(command, expect=None, timeout=240 + 4 * steps, env=variables, cwd=output)
    metrics = read_metrics(output, ("train/loss", "train/grad_norm", "val/loss").__contains__)
    return Training(result.returncode, result.stdout + result.stderr, metrics, digest_weights(output))


def platform_variables(backend, output, guard):
    return {
        "VERL_PLATFORM": "cpu",
        "VERL_ENGINE_DEVICE": "cuda",  # this only picks the stock engine from verl's registry
        "VERL_FILE_LOGGER_PATH": str(output / "metrics.jsonl"),
        "HF_HUB_OFFLINE": "1",
        "TRAINING_BACKEND": backend,
        "TRAINING_GUARD": "yes" if guard else "",
    }


def read_metrics(output, is_wanted):
    metrics = {}
    log = output / "metrics.jsonl"
    for line in log.read_text().splitlines() if log.exists() else ():
        for name, value in json.loads(line)["data"].items():
            if is_wanted(name):
                metrics.setdefault(name, []).append(value)
    return metrics


def digest_weights(output):
    shards = sorted(output.glob("checkpoints/**/model_*.pt"))
    return json.loads(run([sys.executable, HERE / "digest_weights.py", *shards]).stdout) if shards else {}
