"""Edits a call site."""
