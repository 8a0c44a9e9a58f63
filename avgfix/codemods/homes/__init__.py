"""Chooses the module that the helpers come from, and makes sure that it has them."""
