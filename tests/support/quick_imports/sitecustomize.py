"""Makes a test's child processes collect garbage rarely, and not at their end.

Most of them do little but import torch, and by default collecting takes about a fifth of their time.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
