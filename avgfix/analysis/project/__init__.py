"""Which files exist, which may matter, and where an import leads. Knows nothing of torch."""
