"""Source to findings, on the standard library's `ast`. Writes nothing, and never imports LibCST."""
