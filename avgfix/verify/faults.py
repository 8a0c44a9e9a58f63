"""What is known of faulty backends. Imports no torch, so that the command line can use it."""

FAULTS = ("refuse", "double")

# Element counts that xccl on an Arc Pro B60 was reported to divide twice. A 0-dim tensor counts as 1.
B60_SIZES = (1, 2, 4, 28, 30, 31, 33)
