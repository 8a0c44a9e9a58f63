"""Findings to new source. Writes nothing."""
