"""A model has a method that is called `fully_shard`. Only torch's calls are sites."""

from torch.distributed import fsdp


class Model:
    def fully_shard(self, config):
        fsdp.fully_shard(self, mesh=config.mesh)  # expect: FSDP001


def prepare(model, config):
    model.fully_shard(config)
    return config.build().fully_shard(config)


def _through(backend, model):
    backend.fully_shard(model)  # expect: FSDP001


_through(fsdp, None)
