"""An executable Python script with no suffix is source like any other."""

import os
import zipfile

import pytest

from tests.support.packages import make_wheel
from tests.support.trees import SITE, avgfix, found, snapshot, write

SCRIPT = f"#!/usr/bin/env python3\n{SITE}"


def executable(folder, files):
    for name in files:
        (write(folder, {name: files[name]}) / name).chmod(0o744)


@pytest.mark.parametrize("start", ["#!/usr/bin/env python3\n", "#! /opt/python/bin/python3.11 -u\r\n"])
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
        tmp_path, {"shell": f"#!/bin/sh\npython <<END\n{SITE}END\n", "binary": b"\x7fELF\0python" + SITE.encode()}
    )
    os.mkfifo("pipe", 0o755)
    assert found(tmp_path) == []


def test_a_link_to_a_script_is_that_script_again(tmp_path):
    executable(tmp_path, {"train": SCRIPT})
    os.symlink("train", "fit")
    assert found(tmp_path) == [("train", 6, "AVG001")]


def test_scripts_are_found_among_data_whose_files_are_not_all_looked_at(tmp_path, monkeypatch):
    write(tmp_path, {f"data/{number:032x}": "" for number in range(1000)})
    executable(tmp_path, {"data/feed": SCRIPT, "data/train2": SCRIPT})
    looked_at = []
    original = os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: looked_at.append(path) or original(path, **options))
    assert [path for path, *_ in found(tmp_path)] == ["data/feed", "data/train2"]
    assert sum("/data/0" in str(path) for path in looked_at) == 100


def test_a_long_series_of_scripts_is_read_whole(tmp_path):
    executable(tmp_path, {f"job{number:03}": "#!/usr/bin/python\n" for number in range(150)} | {"job999": SCRIPT})
    assert found(tmp_path) == [("job999", 6, "AVG001")]


def test_one_behind_a_linked_folder_is_an_error(tmp_path):
    executable(write(tmp_path, {"lib/m.py": ""}), {"far/train": SCRIPT})
    os.symlink("../far", "lib/tools")
    assert "may hold a site, in train" in avgfix("check", "lib", expect=2).stderr


def test_one_inside_a_wheels_package(tmp_path):
    executable(tmp_path, {"train": SCRIPT})
    wheel = make_wheel("verl-1.0-py3-none-any.whl", {"verl/__init__.py": ""})
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.write("train", "verl/tools/train")
    assert found(tmp_path, wheel) == [(f"{wheel}/verl/tools/train", 6, "AVG001")]
