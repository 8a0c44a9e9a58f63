"""One file: its text, spans, scopes and bindings. Knows of no other file."""
