"""Writes the helper's import, and drops the imports that a rewrite leaves unused."""
