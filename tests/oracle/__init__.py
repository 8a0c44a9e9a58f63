"""Generated programs, with running them as the oracle. It shares nothing with the analysis.

`python -m tests.oracle FIRST LAST` tries those seeds, with tests/stand_in on PYTHONPATH.
"""
