"""`avgfix vendor`, and what `check` says of its copy."""

import ast
import hashlib
import re
import shutil
import sys

import pytest

import avgfix as package
from avgfix.tree import guard_stamp
from avgfix.tree.stamp import fingerprint
from tests.support import ROOT
from tests.support.linting import RUFF
from tests.support.packages import Venv, old_release
from tests.support.processes import environment, run
from tests.support.trees import avgfix, report, snapshot, write

HEADER = "Copyright 2026 Acme Ltd."
RELEASED = {5: "fabd983bcb4d71de", 6: "128e1ef3ae17261f"}  # the code of each revision of the guard


@pytest.fixture
def copy(tmp_path):
    write(tmp_path, {"acme/__init__.py": ""})
    avgfix("vendor", "acme", "--header", HEADER)
    return tmp_path / "acme/avgfix"


@pytest.fixture
def later_avgfix(tmp_path):
    """Runs a later release, whose guard has one file changed, one added and one gone."""
    later = shutil.copytree(ROOT / "avgfix", tmp_path / "later/avgfix")
    stamps = later / "tree/guard_stamp.py"
    stamps.write_text(re.sub(r"REVISION = (\d+)", r"REVISION = \1 + 1", stamps.read_text()))
    write(later, {"runtime/new.py": "NEW = 1\n", "errors.py": (later / "errors.py").read_text() + "MORE = 1\n"})
    (later / "runtime/works.py").unlink()

    def run_it(*arguments, expect=0):
        return run([sys.executable, "-m", "avgfix", *arguments], expect=expect, env=environment(paths=[later.parent]))

    return run_it


def complaints():
    return [(item["level"], item["message"], item["advice"]) for item in report(".", "acme")["findings"]]


def test_the_guards_revision_rises_with_its_code():
    code = [fingerprint(ast.parse((ROOT / "avgfix" / name).read_bytes())) for name in guard_stamp.guard_files()]
    assert hashlib.sha256(" ".join(code).encode()).hexdigest()[:16] == RELEASED[guard_stamp.REVISION]


def test_the_copy_has_the_header_the_licence_and_the_version(copy):
    files = snapshot(copy)
    assert files.pop("LICENSE") == (ROOT / "LICENSE").read_bytes() and b"END OF TERMS" in files["licence.py"]
    assert all(data.startswith(f"# {HEADER}\n".encode()) and b"Apache-2.0" in data for data in files.values())
    version = run([sys.executable, "-S", "-c", "import acme.avgfix; print(acme.avgfix.__version__)"]).stdout
    assert version == f"{package.__version__}\n" != "unknown\n"
    avgfix("check", "acme", "--strict")


def test_every_run_gives_the_same_and_keeps_the_header(copy, tmp_path):
    before = snapshot(copy)
    assert "wrote" not in avgfix("vendor", "acme").stdout + avgfix("vendor", "acme", "--header", HEADER).stdout
    avgfix("vendor", write(tmp_path / "other", {"__init__.py": ""}), "--header", HEADER)
    assert snapshot(copy) == snapshot(tmp_path / "other/avgfix") == before


def test_an_old_copy_is_an_error_until_it_is_refreshed(copy, later_avgfix):
    write(copy, {"mine.py": "MINE = 1\n"})
    said = later_avgfix("check", "acme", expect=1).stdout
    assert "is revision 6, and the current one is 7" in said and "fix by hand: run `avgfix vendor acme`" in said
    before = snapshot(copy)
    later_avgfix("apply", "acme", expect=1)
    assert snapshot(copy) == before
    later_avgfix("vendor", "acme")
    later_avgfix("check", "acme", "--strict")
    after = snapshot(copy)
    assert after.keys() ^ before.keys() == {"runtime/new.py", "runtime/works.py"}
    assert after["runtime/new.py"].startswith(f"# {HEADER}".encode())
    assert not complaints() and "upgrade avgfix" in avgfix("vendor", "acme", expect=2).stderr


def test_files_of_two_releases_are_an_error(copy, later_avgfix):
    old = (copy / "errors.py").read_bytes()
    later_avgfix("vendor", "acme")
    write(copy, {"errors.py": old})
    assert "files of two releases" in later_avgfix("check", "acme", expect=1).stdout
    later_avgfix("vendor", "acme")
    later_avgfix("check", "acme")


@pytest.mark.parametrize("name", ["plugin.py", "runtime/blocks.py", "__init__.py"])
def test_a_missing_file_is_an_error(name, copy):
    before = snapshot(copy)
    (copy / name).unlink()
    [(level, message, advice)] = complaints()
    assert level == "error" and "lacks a file" in message and advice.startswith("run `avgfix vendor acme`")
    avgfix("vendor", "acme", "--header", HEADER)
    assert snapshot(copy) == before


@pytest.mark.parametrize("commit", ["146918b", "HEAD"])
def test_a_copy_made_by_hand_is_an_error_and_is_never_overwritten(commit, tmp_path):
    source, copy = old_release(commit, tmp_path / "old") / "avgfix", tmp_path / "acme/avgfix"
    shutil.copytree(source / "runtime", copy / "runtime")
    for name in ("__init__.py", "errors.py", "guard.py", "plugin.py"):
        shutil.copy(source / name, copy)
    before = snapshot(copy)
    [(level, message, advice)] = complaints()
    assert level == "error" and "made by hand" in message
    assert advice.startswith("delete acme/avgfix, and run `avgfix vendor acme`")
    avgfix("apply", "acme", expect=1)
    assert "was not made by `avgfix vendor`" in avgfix("vendor", "acme", expect=2).stderr
    assert snapshot(copy) == before


@pytest.mark.parametrize(
    ("name", "edit"), [("guard.py", "MINE = 1\n"), ("plugin.py", "# mine\n"), ("LICENSE", "Mine\n")]
)
def test_an_edit_is_never_overwritten(name, edit, copy):
    write(copy, {name: (copy / name).read_bytes() + edit.encode()})
    assert [level for level, *_ in complaints()] == ["warning"] * name.endswith(".py")
    (copy / "errors.py").unlink()
    before = snapshot(copy)
    assert f"acme/avgfix/{name}: this " in avgfix("vendor", "acme", expect=2).stderr and snapshot(copy) == before


def test_code_above_the_stamp_is_an_edit(copy):
    write(copy, {"guard.py": b"MINE = 1\n" + (copy / "guard.py").read_bytes()})
    assert "has been edited" in avgfix("vendor", "acme", "--header=Another", expect=2).stderr


def test_a_formatter_and_other_line_ends_are_no_edits(copy):
    run([*RUFF, "format", "--isolated", "--no-cache", "--line-length=70", "--config=format.line-ending='cr-lf'", copy])
    assert b"\r\n" in (copy / "guard.py").read_bytes() and not complaints()
    write(copy, {"guard.py": (copy / "guard.py").read_bytes().replace(b"\r\n", b"\r")})
    assert not complaints()
    avgfix("vendor", "acme")


def test_bad_places(tmp_path):
    write(tmp_path, {"acme/avgfix": "a file"})
    assert "nowhere: no such folder" in avgfix("vendor", "nowhere", expect=2).stderr
    assert "needs a real folder" in avgfix("vendor", "acme", expect=2).stderr


@pytest.mark.parametrize(
    "statement",
    [
        "from .avgfix import guard",
        "from .avgfix.guard import install",
        "from . import (\n    avgfix,\n)",
        "from acme import avgfix",
        "import acme.avgfix.guard as guard",
    ],
)
@pytest.mark.parametrize("left", [{}, {"avgfix/LICENSE": (ROOT / "LICENSE").read_bytes()}])
def test_an_import_of_a_copy_that_is_missing_as_a_whole(statement, left, tmp_path):
    venv = Venv(tmp_path / "env")
    venv.add("torch", {"torch/__init__.py": ""})
    venv.add("acme", {f"acme/{name}": text for name, text in {**left, "__init__.py": f"{statement}\n"}.items()})
    routes = [
        [venv.site / "acme"],
        ["--installed=acme", "--python", venv.python],
        ["--environment", "--python", venv.python],
    ]
    for route in routes:
        [finding] = report(".", *route)["findings"]
        assert (finding["code"], finding["level"], finding["line"]) == ("FIX001", "error", 1)
    avgfix("vendor", venv.site / "acme")
    for route in routes:
        avgfix("check", *route, "--strict")


def test_an_import_of_avgfix_itself_is_not_one_of_a_copy(tmp_path):
    files = {
        "__init__.py": "import avgfix\n",
        "a.py": "from . import avgfix\nfrom avgfix import guard\nimport other.avgfix\n",
    }
    avgfix("check", write(tmp_path / "acme", files), "--strict")
