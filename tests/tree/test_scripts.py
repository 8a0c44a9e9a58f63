"""An executable Python script with no suffix is source like any other."""

import ast
import os
import zipapp
import zipfile

import pytest

from tests.support.packages import make_wheel
from tests.support.processes import AS_A_USER, AVGFIX, run
from tests.support.trees import SITE, avgfix, found, report, snapshot, write

SCRIPT = f"#!/usr/bin/env python3\n{SITE}"
UV_SCRIPT = f"#!/usr/bin/env -S uv run --script\n{SITE}"


def executable(folder, files):
    for name in files:
        (write(folder, {name: files[name]}) / name).chmod(0o744)


@pytest.mark.parametrize(
    "start",
    [
        "#!/usr/bin/env python3\n",
        "#! /opt/python/bin/python3.11 -u\r\n",
        "#!/usr/bin/env -S uv run --script\n",
        "#!/usr/bin/env -S torchrun --nproc-per-node 8\n",
        "#!/home/ash/bin/uv run --refresh --with trimesh\n",
        "#!/opt/python/bin/torchrun\n",
    ],
)
def test_it_is_found_fixed_and_reverted(start, verl, tmp_path):
    avgfix("apply", verl)
    executable(tmp_path, {"bin/train": f"{start}import verl\n{SITE}"})
    before = snapshot(tmp_path)
    assert found(tmp_path) == found(tmp_path, "bin/train") == [("bin/train", 7, "AVG001")]
    for target in ("bin", "bin/train"):
        avgfix("apply", ".")
        assert found(tmp_path) == [] and os.access("bin/train", os.X_OK)
        avgfix("revert", target)
        assert snapshot(tmp_path) == before


def test_other_files_with_no_suffix_are_not_source(tmp_path):
    write(tmp_path, {"m.py": "", "template": SCRIPT})
    executable(tmp_path, {"shell": "#!/bin/sh\npython train.py\n", "binary": b"\x7fELF\0python" + SITE.encode()})
    executable(tmp_path, {"run_qwen2.5-7b.txt": SCRIPT})
    os.mkfifo("pipe", 0o755)
    assert found(tmp_path) == []


@pytest.mark.parametrize("start", ['"exec" "uv" "run" "--script" "$0"', "'''exec' torchrun \"${0}\" # '''"])
def test_one_that_a_shell_hands_over_to_python(start, tmp_path):
    executable(tmp_path, {"train": f"#!/bin/sh\n{start}\n{SITE}"})
    assert found(tmp_path) == [("train", 7, "AVG001")]


SHELLS = [
    "/bin/sh",
    " /usr/bin/env bash",
    "/bin/zsh -e",
    "/bin/mksh",
    "/bin/ksh93",
    "/opt/python/bin/bash",
    "/bin/busybox sh",
]
BODIES = {
    "two here-documents, which parse": f"python <<END\nimport torch\nEND\npython <<END\n{SITE}END\n",
    "one that does not": f"set -euo pipefail\npython - <<END\n{SITE}END\n",
    "a docstring that hands nothing over": f'"true"\npython <<END\n{SITE}END\necho ("$0")\n',
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_a_shell_script_with_a_site_is_neither_clean_nor_rewritten(body, shell, tmp_path):
    executable(tmp_path, {"train": f"#!{shell}\n{body}"})
    before = snapshot(tmp_path)
    for command in ("check", "apply"):
        assert "train: this may hold a site" in avgfix(command, ".", expect=2).stderr
    assert snapshot(tmp_path) == before


def test_a_link_to_a_script_is_that_script_again(tmp_path):
    executable(tmp_path, {"train": SCRIPT})
    os.symlink("train", "fit")
    assert found(tmp_path) == [("train", 6, "AVG001")]


@pytest.mark.parametrize("name", ["feed", "0999", "run_qwen2.5-7b", "train3.11", ".train"])
def test_it_is_found_whatever_the_files_around_it_are_called(name, tmp_path):
    write(tmp_path, {f"data/{number:04}": "" for number in range(1001)})
    executable(tmp_path, {f"data/{name}": SCRIPT})
    before = snapshot(tmp_path)
    assert found(tmp_path) == [(f"data/{name}", 6, "AVG001")]
    avgfix("apply", ".")
    assert found(tmp_path) == []
    avgfix("revert", ".")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", ["template", "train.in"])
def test_one_that_is_named_needs_no_mode_and_may_have_a_suffix(name, tmp_path):
    write(tmp_path, {"m.py": "", name: UV_SCRIPT})
    assert found(tmp_path) == [] and found(tmp_path, "m.py", name) == [(name, 6, "AVG001")]


@pytest.mark.parametrize("target", [".", "train"])
def test_one_whose_syntax_is_newer_than_ours_does_not_pass_as_clean(target, tmp_path):
    executable(tmp_path, {"train": f"{UV_SCRIPT}new syntax\n", "report": "#!/usr/bin/awk -f\n{ AVG += $1 }\n"})
    [error] = report(tmp_path, target)["errors"]
    assert error["path"] == "train" and "may hold a site" in error["message"]


def test_one_behind_a_linked_folder_is_an_error(tmp_path):
    executable(write(tmp_path, {"lib/m.py": ""}), {"far/train2.5": UV_SCRIPT})
    os.symlink("../far", "lib/tools")
    assert "may hold a site, in train" in avgfix("check", "lib", expect=2).stderr


def test_one_inside_a_wheels_package(tmp_path):
    executable(tmp_path, {"train": UV_SCRIPT})
    wheel = make_wheel("verl-1.0-py3-none-any.whl", {"verl/__init__.py": ""})
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.write("train", "verl/tools/train2.5")
    assert found(tmp_path, wheel) == [(f"{wheel}/verl/tools/train2.5", 6, "AVG001")]


def test_one_that_cannot_be_read_does_not_pass_as_clean(tmp_path):
    executable(write(tmp_path, {"m.py": ""}), {"train": UV_SCRIPT})
    os.chmod("train", 0o111)
    assert "train: cannot read" in run([*AS_A_USER, *AVGFIX, "check", "."], expect=2).stderr


@pytest.mark.parametrize("start", ["#!/bin/sh\n", "#!/bin/sh\nimport=1\n", "#!/usr/bin/perl\n"])
def test_one_that_cannot_matter_is_not_parsed(start, tmp_path, monkeypatch):
    executable(write(tmp_path, {"m.py": ""}), {"run": start + "a=1\n" * 9})
    texts, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda text, *more: texts.append(text) or parse(text, *more))
    assert found(tmp_path) == [] and not any("a=1" in str(text) for text in texts)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("target", ["tree", "tree/train", "beside"])
def test_one_that_is_a_zip(target, compressed, tmp_path):
    write(tmp_path, {"tree/m.py": "", "beside/m.py": "", "app/README": SITE, "app/__main__.py": "print(1)\n"})
    os.symlink("../tree", "beside/linked")
    for code, exit_code in (("", 0), (SITE * 9, 2)):
        write(tmp_path, {"app/work.py": code})
        zipapp.create_archive("app", "tree/train", interpreter="/usr/bin/env python3", compressed=compressed)
        result = avgfix("check", target, "tree/m.py" if target == "tree/train" else target, expect=exit_code)
    assert f"may hold a site, in {'train' if target == 'beside' else 'work.py'}" in result.stderr


def test_the_shell_in_front_of_a_zip_is_searched_too(tmp_path):
    executable(write(tmp_path, {"m.py": ""}), {"train": f"#!/bin/sh\npython - <<END\n{SITE}END\nexit\n"})
    with zipfile.ZipFile("train", "a") as archive:
        archive.writestr("data.txt", "")
    assert "train: this may hold a site" in avgfix("check", ".", expect=2).stderr
