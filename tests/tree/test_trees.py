"""Which files a path stands for."""

import os
import stat

import pytest

from avgfix import api
from tests.support.processes import git, run
from tests.support.trees import SITE, avgfix, found, report, snapshot, sources, write

COMBINE = "import torch.distributed as dist\n\n\ndef combine(x, op):\n    dist.all_reduce(x, op)\n"
CALLER = "import torch.distributed as dist\nfrom lib.comm import combine\n\ncombine(1, dist.ReduceOp.AVG)\n"


def paths(root, *arguments):
    return sorted({path for path, *_ in found(root, *arguments)})


@pytest.mark.parametrize("target", ["missing", "empty", "notes.txt", "pipe.py", ""])
def test_nothing_to_scan_is_an_error(target, tmp_path):
    write(tmp_path, {"notes.txt": SITE, "empty/data.json": ""})
    os.mkfifo("pipe.py")
    assert target in avgfix("check", target, expect=2).stderr


def test_a_named_script_needs_no_suffix(tmp_path):
    write(tmp_path, {"train": "#!/usr/bin/env python3\n" + SITE})
    assert paths(tmp_path, "train") == ["train"]


def test_caches_and_environments_are_skipped_only_below_the_target(tmp_path):
    hidden = [".git/a.py", "__pycache__/a.py", ".tox/a.py", "env/lib/verl/a.py"]
    write(tmp_path, {".gitignore": "*\n", "env/pyvenv.cfg": "", **dict.fromkeys([*hidden, "build/a.py"], SITE)})
    assert paths(tmp_path) == ["build/a.py"]
    assert paths(tmp_path, "env") == paths(tmp_path, "env/lib/verl") == ["env/lib/verl/a.py"]


def test_overlapping_targets_count_once(verl):
    assert report(verl.parent, "verl", "verl/a.py", "./verl/sub/")["files_scanned"] == 4


def test_paths_are_spelled_from_the_working_folder(verl):
    assert paths(verl / "sub", "..") == ["../a.py", "b.py"]
    assert paths(verl, verl) == ["a.py", "sub/b.py"]


def test_links_loops_and_pipes(verl, tmp_path):
    outside = write(tmp_path / "outside", {"lib.py": SITE, "folder/c.py": SITE})
    before = snapshot(outside)
    links = {"loop": ".", "self.py": "self.py", "gone.py": "nowhere", "twin.py": "a.py"}
    for name, destination in {**links, "folder": outside / "folder", "lib.py": outside / "lib.py"}.items():
        os.symlink(destination, verl / name)
    os.mkfifo(verl / "pipe.py")
    assert "verl/folder: this links to a folder that may hold a site" in avgfix("apply", "verl", expect=2).stderr
    avgfix("apply", "verl", "--exclude=folder")
    assert snapshot(outside) == before
    assert (verl / "twin.py").is_symlink() and "all_reduce_avg" in (verl / "lib.py").read_text()
    avgfix("revert", "verl")
    assert (verl / "lib.py").is_symlink() and snapshot(outside) == before


def test_a_link_as_the_target_is_followed(verl):
    os.symlink(verl, "link")
    avgfix("apply", "link")
    assert found(verl) == []


def test_modes_are_kept(verl):
    modes = {verl / "a.py": 0o755, verl / "sub/b.py": 0o440}
    for path, mode in modes.items():
        path.chmod(mode)
    for command in ("apply", "revert"):
        avgfix(command, verl)
        assert {path: stat.S_IMODE(path.stat().st_mode) for path in modes} == modes


def test_avg_that_goes_to_an_unchecked_package_is_reported_where_it_starts(tmp_path):
    write(tmp_path, {"lib/__init__.py": "", "lib/comm.py": COMBINE, "app/__init__.py": "", "app/main.py": CALLER})
    assert found(tmp_path) == [("lib/comm.py", 5, "AVG002")]
    assert found(tmp_path, "app") == found(tmp_path, ".", "--exclude=comm.py") == [("app/main.py", 4, "AVG004")]
    write(tmp_path, {"pyproject.toml": ""})
    assert found(tmp_path, "app") == [("app/main.py", 4, "AVG004")]
    avgfix("apply", "lib")
    assert found(tmp_path, "app") == []


def test_the_package_in_which_avg_is_lost_gets_its_helpers(tmp_path):
    losing = COMBINE.replace("dist.all_reduce(x, op)", "x.queue.put(op)\n    dist.all_reduce(x, x.queue.get())")
    write(tmp_path, {"lib/__init__.py": "", "lib/comm.py": losing, "app/__init__.py": "", "app/main.py": CALLER})
    assert found(tmp_path) == [("lib/comm.py", 5, "AVG004"), ("lib/comm.py", 6, "AVG002")]


def test_each_copy_of_a_package_is_resolved_by_itself(tmp_path):
    for name, caller in (("one", CALLER), ("two", CALLER.replace("AVG", "SUM"))):
        write(tmp_path / name, {"lib/__init__.py": "", "lib/comm.py": COMBINE, "lib/main.py": caller})
    assert paths(tmp_path) == ["one/lib/comm.py"]


@pytest.mark.parametrize("name", ["a b", "é", "a,b%20c:d", 'q"\\', "new\nline", "tab\t", "\x1b[31mred", "\udcff"])
def test_odd_paths_in_patches_and_on_the_terminal(name, tmp_path):
    roots = [write(tmp_path / copy, {"verl/__init__.py": "", f"verl/{name}.py": SITE}) for copy in "abc"]
    assert all(line.isprintable() for line in avgfix("check", roots[0], expect=1).stdout.split("\n"))
    avgfix("patch", roots[0], "-o", "change.patch")
    assert len(avgfix("apply", roots[0]).stdout.splitlines()) == 3
    git(roots[1], "apply", "../change.patch")
    run(["patch", "-p1", "-i", "../change.patch"], cwd=roots[2], text=False)
    assert sources(roots[0]) == sources(roots[1]) == sources(roots[2])
    avgfix("revert", roots[0])
    assert (roots[0] / f"verl/{name}.py").read_text() == SITE


def test_a_mere_string_does_not_make_the_whole_tree_worth_parsing(verl):
    model = 'class Model:\n    pooling = "avg"\n'
    write(verl, {"model.py": model, "placements.py": "from torch.distributed.tensor import Partial\nPartial(x)\n"})
    write(verl, {f"user{index}.py": "def f(model):\n    return model.pooling\n" for index in range(20)})
    activities = []
    api.scan(verl, progress=lambda activity, done, total: activities.append(activity))
    assert activities.count("analysing package") == 3  # once for each file that is parsed
