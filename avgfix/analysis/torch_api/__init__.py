"""torch's names and signatures, as tables. Knows nothing of the rules."""
