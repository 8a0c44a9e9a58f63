"""Imports the large libraries once, which writes their bytecode. Otherwise each rank of the first launches would."""

import importlib
import sys

from tests import sft

if __name__ == "__main__":
    sys.dont_write_bytecode = False
    for library in ("torch._dynamo", "torch._inductor.compile_fx", "torch.distributed.fsdp", *sft.LIBRARIES):
        importlib.import_module(library)
