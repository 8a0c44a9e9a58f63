"""What to report, the message and the fix: one rule a module, and the facts that several share. Edits no text."""
