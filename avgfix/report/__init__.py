"""Findings to text, JSON, SARIF and CI annotations."""
