"""Joins the analysis, the codemods and the tree: from the targets that a user names to findings, plans and copies."""
