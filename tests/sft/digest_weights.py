"""Prints a digest of each tensor in the given checkpoint shards."""

import hashlib
import json
import sys
from pathlib import Path

import torch

digests = {
    f"{Path(path).name}:{name}": hashlib.sha256(tensor.to_local().float().numpy().tobytes()).hexdigest()
    for path in sys.argv[1:]
    for name, tensor in torch.load(path, weights_only=False).items()
}
print(json.dumps(digests))
