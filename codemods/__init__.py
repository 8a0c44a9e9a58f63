"""Offers avgfix's codemods to LibCST's runner from a checkout; see .libcst.codemod.yaml."""
