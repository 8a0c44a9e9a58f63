"""What a name can stand for, who reads it, and where a tracked value flows. Knows nothing of AVG or FSDP2."""
