"""Trains verl's real GRPO trainer under Ray on two CPU ranks, with no edit to verl. Needs root and iproute2."""

import re
import sys
from pathlib import Path

from tests import sft
from tests.support.processes import environment, run

HERE = Path(__file__).parent
LOOPBACK = HERE / "loopback.sh"  # Ray is started in no other way: its defaults contact outside addresses
RAY = {
    "RAY_DEDUP_LOGS": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # at Ray's own, a busy machine takes minutes to start
}
_TIMINGS = re.compile(r"timing|perf/|time|throughput|memory")

# The KL and entropy terms matter: plain GRPO's loss is about 1e-8, which would hide a wrong average.
SETTINGS = """
+{ray}.address=local +{ray}._node_ip_address=127.0.0.1 +{ray}.include_dashboard=false {ray}.num_cpus=16
+{ray}.num_gpus=2 +{ray}.resources.TPU=0 +{ray}.object_store_memory=200000000
algorithm.adv_estimator=grpo
data.train_files={inputs}/prompts-train.parquet data.val_files={inputs}/prompts-val.parquet data.train_batch_size=4
data.shuffle=false data.max_prompt_length=32 data.max_response_length=4 data.dataloader_num_workers=0
data.filter_overlong_prompts=false
{all}.model.path={inputs}/model +{all}.model.override_config.attn_implementation=sdpa
{all}.model.use_remove_padding=false {all}.model.enable_gradient_checkpointing=false
{all}.actor.strategy=fsdp2 {all}.actor.use_torch_compile=false {all}.actor.fsdp_config.use_torch_compile=false
{all}.actor.optim.lr=1e-2 {all}.actor.ppo_mini_batch_size=2 {all}.actor.ppo_micro_batch_size_per_gpu=8
{all}.actor.use_kl_loss=true {all}.actor.kl_loss_coef=0.1 {all}.actor.entropy_coeff=0.01
{all}.ref.strategy=fsdp2 {all}.ref.use_torch_compile=false {all}.ref.fsdp_config.use_torch_compile=false
{all}.ref.log_prob_micro_batch_size_per_gpu=16
{all}.rollout.name=tiny {all}.rollout.n=8 {all}.rollout.tensor_model_parallel_size=2
{all}.rollout.log_prob_micro_batch_size_per_gpu=16 {all}.rollout.calculate_log_probs=true
{all}.rollout.agent.num_workers=1 {all}.rollout.agent.agent_loop_config_path={here}/agent.yaml
{all}.rollout.agent.default_agent_loop=seeded
trainer.v1.sampler.custom_sampler.path={here}/repeatable.py trainer.v1.sampler.custom_sampler.name=SortedBuffer
reward.custom_reward_function.path={here}/reward.py reward.num_workers=1
transfer_queue.backend.SimpleStorage.num_data_storage_units=1
trainer.device=cpu trainer.nnodes=1 trainer.n_gpus_per_node=2 trainer.logger=[file] trainer.val_before_train=false
trainer.test_freq={test_freq} trainer.total_training_steps={steps}
trainer.resume_mode=disable trainer.default_local_dir={output}/checkpoints
"""


def train(verl_paths, inputs, output, backend, *, steps=4, hook=False, guard=False, prefix=()):
    """`verl_paths` go on PYTHONPATH. `prefix` is a command to run the job under."""
    output = Path(output)
    output.mkdir(parents=True)
    names = {"ray": "ray_kwargs.ray_init", "all": "actor_rollout_ref", "here": HERE, "inputs": inputs, "output": output}
    settings = [word.format(steps=steps, test_freq=max(steps // 4, 2), **names) for word in SETTINGS.split()]
    variables = environment(
        paths=[*verl_paths, HERE, sft.HERE],
        VERL_USE_EXTERNAL_MODULES="avgfix.autoload,grpo_platform" if hook else "grpo_platform",
        TOKENIZERS_PARALLELISM="false",
        TQ_NUM_THREADS="1",
        **sft.platform_variables(backend, output, guard),
        **RAY,
    )
    limit = 500 + 8 * steps
    command = [*prefix, LOOPBACK, limit, sys.executable, "-m", "verl.trainer.main_ppo", *settings]
    result = run(command, expect=None, timeout=limit + 20, env=variables, cwd=output)
    return sft.Training.read(result, output, lambda name: not _TIMINGS.search(name))
