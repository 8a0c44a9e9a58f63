"""A rollout that samples from the current policy with transformers, in a Ray actor."""

import ray
import torch
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, TokenOutput

ACTOR = "sampler"


class Sampler:
    def __init__(self, model_path, response_length):
        from transformers import AutoConfig, AutoModelForCausalLM

        # Its weights are random, so a rising reward shows that the trained ones arrive.
        self.model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model_path)).eval()
        self.response_length, self.step = response_length, None

    def load(self, weights, step):
        self.model.load_state_dict(weights)
        self.step = step

    @torch.no_grad()
    def generate(self, prompt_ids, sampling_params, **_):
        generator = torch.Generator().manual_seed(hash((self.step, sampling_params["seed"], *prompt_ids)) % 2**63)
        tokens, log_probs = [], []
        while len(tokens) < self.response_length:
            logits = self.model(torch.tensor([[*prompt_ids, *tokens]]), use_cache=False).logits
            scores = logits[0, -1].float().log_softmax(-1)
            tokens.append(int(torch.multinomial(scores.exp(), 1, generator=generator)))
            log_probs.append(float(scores[tokens[-1]]))
        extra = {"global_steps": self.step}
        return TokenOutput(token_ids=tokens, log_probs=log_probs, stop_reason="completed", extra_fields=extra)


class Replica(RolloutReplica):
    async def launch_servers(self):
        actor = ray.remote(Sampler).options(name=ACTOR, num_cpus=0)
        self._server_address = ACTOR
        self._server_handle = actor.remote(self.model_config.path, self.config.response_length)


class WeightSender(BaseRollout):
    """The rollout's part in each training worker."""

    async def resume(self, tags):
        pass

    async def release(self):
        pass

    async def update_weights(self, weights, global_steps=None, **_):
        gathered = {name: tensor.clone() for name, tensor in weights}  # a collective, so every rank takes part
        if torch.distributed.get_rank() == 0:
            await ray.get_actor(ACTOR).load.remote(gathered, global_steps)
