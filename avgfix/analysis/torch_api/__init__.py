"""torch's names: one table, and what follows from it. Knows nothing of the rules."""
