"""Source trees on disk, and the command line run in this process."""

import contextlib
import json
import os
import re
import textwrap
from pathlib import Path

from click.testing import CliRunner

from avgfix.cli import main

SITE = """\
import torch.distributed as dist


def mean(x):
    dist.all_reduce(x, op=dist.ReduceOp.AVG)
    dist.barrier()
"""


def write(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
    return Path(root)


def snapshot(root, skip=(".git", "__pycache__")):
    return {
        str(path.relative_to(root)): path.read_bytes()
        for path in Path(root).rglob("*")
        if path.is_file() and not set(skip) & set(path.relative_to(root).parts)
    }


def sources(root):
    return snapshot(root, skip=(".git", "__pycache__", ".avgfix"))


@contextlib.contextmanager
def inside(folder):
    previous = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(previous)


def avgfix(*arguments, expect=0, cwd="."):
    with inside(cwd):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert expect in (None, result.exit_code), f"exit {result.exit_code}\n{result.output}"
    return result


def report(root, *arguments):
    result = avgfix("check", *(arguments or ["."]), "--format=json", expect=None, cwd=root)
    document = json.loads(result.stdout)
    fails = any(item["level"] == "error" or "--strict" in arguments for item in document["findings"])
    assert result.exit_code == (2 if document["errors"] else int(fails))
    return document


def found(root, *arguments):
    document = report(root, *arguments)
    assert not document["errors"]
    return sorted((item["path"], item["line"], item["code"]) for item in document["findings"])


def sides(diff):
    """Return the text before and after a diff that has no headers."""
    lines = diff.splitlines()
    return ["".join(f"{line[1:]}\n" for line in lines if line[:1] != dropped) for dropped in "+-"]


def marked(root):
    """List what the `# expect: CODE` comments ask for."""
    return sorted(
        (name, number, code)
        for name, data in sources(root).items()
        for number, line in enumerate(data.decode().splitlines(), 1)
        for codes in re.findall(r"# expect: ([A-Z0-9 ]+)", line)
        for code in codes.split()
    )
