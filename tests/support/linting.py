"""ruff, plain and set as verl's pyproject.toml sets it."""

import sys

RUFF = [sys.executable, "-m", "ruff"]
_COMMON = ["--isolated", "--no-cache", "--line-length=120"]
RUFF_CHECK = [*RUFF, "check", *_COMMON, "--select=E,F,UP,B,I,G", "--config=lint.isort.known-first-party=['verl']"]
RUFF_FORMAT = [*RUFF, "format", "--check", *_COMMON]
VERLS_IGNORES = "--ignore=F405,F403,E731,B007,UP032,G004,UP045,UP035"
