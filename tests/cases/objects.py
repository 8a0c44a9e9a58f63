"""AVG in attributes, and passed to methods."""

import dataclasses
from types import SimpleNamespace

import torch
import torch.distributed as dist


class Base:
    default = dist.ReduceOp.AVG

    def __init__(self, how):
        self.how = how

    def send(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002

    def run(self, x):
        self.send(x, self.default)

    @staticmethod
    def static(x, op):
        dist.all_reduce(x, op)  # expect: AVG002

    @classmethod
    def by_class(cls, x, op):
        dist.all_reduce(x, op)  # expect: AVG002

    @property
    def chosen(self):
        return dist.ReduceOp.AVG


class Child(Base):
    def __init__(self):
        super().__init__(dist.ReduceOp.AVG)

    def send(self, x, op):
        dist.reduce(x, 0, op)  # expect: AVG002

    def flush(self, x):
        dist.all_reduce(x, self.how)  # expect: AVG002
        dist.all_reduce(x, self.chosen)  # expect: AVG002


class Unrelated:
    def __init__(self):
        self.how = dist.ReduceOp.MAX

    def flush(self, x, library):
        dist.all_reduce(x, self.how)
        library.all_reduce(x, self.how)

    def send(self, x, op):
        dist.all_reduce(x, op)


class Syncer(torch.nn.Module):
    def forward(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002

    def annotated(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002

    def passed(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002

    def held(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002

    def guessed(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002


class Holder:
    def __init__(self, syncer):
        self.syncer = syncer

    def step(self, x):
        self.syncer.held(x, dist.ReduceOp.AVG)


def _through(syncer, x):
    syncer.passed(x, op=dist.ReduceOp.AVG)


def callers(x, typed: "Syncer", anything):
    Base.static(x, dist.ReduceOp.AVG)
    Child.by_class(x, dist.ReduceOp.AVG)
    Syncer()(x, dist.ReduceOp.AVG)
    typed.annotated(x, dist.ReduceOp.AVG)
    _through(Syncer(), x)
    Holder(Syncer()).step(x)
    anything.guessed(x, dist.ReduceOp.AVG)


@dataclasses.dataclass
class Config:
    rate: float
    loss_op: object = dist.ReduceOp.SUM
    metric_op: object = dataclasses.field(default_factory=lambda: dist.ReduceOp.AVG)
    count_op: object = dist.ReduceOp.SUM


def configured(x, config, library):
    dist.all_reduce(x, config.loss_op)  # expect: AVG002
    dist.all_reduce(x, config.metric_op)  # expect: AVG002
    dist.all_reduce(x, config.count_op)
    dist.all_reduce(x, config.extra_op)  # expect: AVG002
    library.step(config.rate)


def configure(x):
    configured(x, Config(0.1, dist.ReduceOp.AVG), None)
    configured(x, SimpleNamespace(extra_op=dist.ReduceOp.AVG), None)


class Meter:
    def update(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002


def _named_like_a_dicts_method(meter, x):
    meter.update(x, op=dist.ReduceOp.AVG)


_named_like_a_dicts_method(Meter(), None)


class Comm:
    def mean(self, x, op):
        dist.all_reduce(x, op=op)  # expect: AVG002


class DuckTyped:
    def mean(self, x, op):
        dist.all_reduce(x, op)  # expect: AVG002


def an_annotation_proves_nothing(comm: Comm, x):
    comm.mean(x, dist.ReduceOp.AVG)
