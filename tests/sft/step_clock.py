"""Prints the time of each optimiser step of rank 0, for the benchmarks. verl loads it as an external module."""

import time

import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook

register_optimizer_step_post_hook(lambda *_: dist.get_rank() or print(f"\nstep-clock {time.perf_counter()}"))
