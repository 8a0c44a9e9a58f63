"""Makes two runs alike: verl gives requests no seed, and orders a batch by arrival."""

import transfer_queue
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.trainer.ppo.v1.replay_buffer import ReplayBuffer


class SeededLoop(SingleTurnAgentLoop):
    async def run(self, sampling_params, **request):
        return await super().run({**sampling_params, "seed": int(request["session_id"])}, **request)


class SortedBuffer(ReplayBuffer):
    def __init__(self, **options):
        super().__init__(poll_interval=0.05, **options)

    def sample(self, *args, **kwargs):
        batch, metrics = super().sample(*args, **kwargs)
        data = transfer_queue.kv_batch_get(
            keys=batch.keys, partition_id=batch.partition_id, select_fields=["input_ids"]
        )
        tokens = [row.tolist() for row in data["input_ids"].unbind()]
        batch.reorder(sorted(range(len(tokens)), key=tokens.__getitem__))
        return batch, metrics
