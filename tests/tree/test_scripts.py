"""An executable Python script with no suffix is source like any other."""

import os
import zipfile

import pytest

from tests.support.packages import make_wheel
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
        "#!/home/ash/bin/uv run --refresh\n",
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
    executable(
        tmp_path, {"shell": f"#!/bin/sh\npython - <<END\n{SITE}END\n", "binary": b"\x7fELF\0python" + SITE.encode()}
    )
    executable(tmp_path, {"run_qwen2.5-7b.txt": SCRIPT})
    os.mkfifo("pipe", 0o755)
    assert found(tmp_path) == []


@pytest.mark.parametrize("start", ['"exec" "uv" "run" "--script" "$0"', "'''exec' torchrun \"${0}\" # '''"])
def test_one_that_a_shell_hands_over_to_python(start, tmp_path):
    executable(tmp_path, {"train": f"#!/bin/sh\n{start}\n{SITE}"})
    assert found(tmp_path) == [("train", 7, "AVG001")]


@pytest.mark.parametrize("shell", ["/bin/sh", "/usr/bin/env bash", "/bin/zsh -e"])
def test_here_documents_that_parse_as_one_program_are_neither_clean_nor_rewritten(shell, tmp_path):
    executable(tmp_path, {"train": f"#!{shell}\npython <<END\nimport torch\nEND\npython <<END\n{SITE}END\n"})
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
