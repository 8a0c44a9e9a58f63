"""Exit 0 means that avgfix looked at what will run, and knows of no AVG in it. Each failure has a way out."""

import compileall
import json
import os
import py_compile
import re
import shlex
import shutil
import zipfile

import pytest

from avgfix import api
from tests.support import ROOT
from tests.support.packages import FAULTY_RELEASES, Venv
from tests.support.processes import AS_A_USER, AVGFIX, git, run
from tests.support.trees import SITE, avgfix, report, snapshot, write

PACKAGE = {"pkg/__init__.py": "", "pkg/red.py": SITE}
SHARDS = "from torch.distributed.fsdp import fully_shard\n"
LOST = """
import outside
import torch.distributed as dist

def sync(t):
    settings = {}
    settings.update(zip(["op"], [dist.ReduceOp.AVG]))
    outside.reduce_metrics(t, **settings)
"""
BY_HAND = {
    "a lost AVG": LOST,
    "another helper": f"{SHARDS}from acme import with_force_sum\nlayers(with_force_sum(fully_shard))\n",
    "another helper after sharding": f"{SHARDS}from acme import set_force_sum_reduction_for_comms\n"
    "fully_shard(m)\nset_force_sum_reduction_for_comms(m)\n",
    "the flag handed on": "import library\nlibrary.later(model.set_force_sum_reduction_for_comms)\n",
    "an op that is not known": "import torch\nHOW = 'avg'\ntorch.ops._c10d_functional.all_reduce(x, pick(), g)\n",
}


def old_plugin(commit):
    return git(ROOT, "show", f"{commit}:avgfix/plugin.py").stdout


def verdict(*target, expect):
    """Every command and format must agree, and only exit 0 may say "Clean"."""
    for form in ("text", "json", "github", "sarif"):
        result = avgfix("check", *target, f"--format={form}", expect=expect)
        assert "Clean" not in result.output or expect == 0
    return avgfix("check", *target, expect=expect).output


@pytest.fixture
def venv(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "PYTHONSAFEPATH"):
        monkeypatch.delenv(name, raising=False)
    made = Venv(tmp_path / "env")
    made.add("torch", {"torch/__init__.py": ""})
    made.flags = ["--python", made.python]
    return made


@pytest.fixture
def patched(venv):
    """The flags for an installed package that is patched."""
    venv.add("pkg", PACKAGE)
    avgfix("apply", "--installed=pkg", *venv.flags)
    return ["--installed=pkg", *venv.flags]


@pytest.mark.parametrize("code", BY_HAND.values(), ids=BY_HAND)
def test_what_an_avg_can_run_behind_fails_until_it_is_suppressed(code):
    write("lib", {"__init__.py": "", "m.py": code})
    avgfix("patch", "lib", expect=1)
    avgfix("apply", "lib", expect=1)
    verdict("lib", expect=1)
    assert api.scan("lib").exit_code() == 1
    avgfix("check", "lib", "--add-ignore")
    verdict("lib", expect=0)


def test_another_librarys_sharder_fails_until_it_is_fixed():
    write("lib", {"__init__.py": "", "m.py": "from other import fully_shard, m\nfully_shard(m)\nrun(fully_shard)\n"})
    assert [item["level"] for item in report("lib")["findings"]] == ["error", "error"]
    avgfix("apply", "lib")


@pytest.mark.parametrize(("commit", "revision"), FAULTY_RELEASES.items())
@pytest.mark.parametrize("target", ["verl", "verl/sub"])
def test_a_plugin_with_known_faults_fails_until_it_is_refreshed(commit, revision, target, verl):
    avgfix("apply", verl)
    shutil.rmtree(verl / ".avgfix")
    write(verl, {"_avgfix.py": old_plugin(commit)})
    assert f"revision {revision}, which can give wrong numbers" in verdict(target, expect=1)
    avgfix("check", target, "--exclude=_avgfix.py")
    avgfix("apply", target)
    verdict("verl", expect=0)


def test_an_old_plugin_that_is_edited_fails_until_it_is_suppressed(verl):
    write(verl, {"_avgfix.py": old_plugin("146918b") + "\nMINE = 1\n"})
    avgfix("apply", verl, expect=1)
    avgfix("check", verl, "--add-ignore")
    verdict(verl, expect=0)


def test_a_plugin_that_is_merely_older_is_a_warning(verl):
    avgfix("apply", verl)
    write(verl, {"_avgfix.py": old_plugin("e1a21c5")})
    assert [(item["level"], item["fixable"]) for item in report(verl)["findings"]] == [("warning", True)]


def test_an_old_avgfix_in_the_environment_fails_only_where_files_import_from_it(venv, patched):
    venv.add("avgfix", {"avgfix/__init__.py": "", "avgfix/plugin.py": old_plugin("146918b")})
    verdict("--environment", *venv.flags, expect=0)
    venv.add("user", {"user/__init__.py": "from avgfix.plugin import all_reduce_avg\n"})
    for target in (["--environment", *venv.flags], ["--installed=user", *venv.flags], [venv.site / "user"]):
        assert "revision 4" in report(".", *target)["findings"][0]["message"]
        verdict(*target, expect=1)
    venv.add("later", {"later/__init__.py": SITE})
    said = avgfix("patch", "--installed=later", *venv.flags, "--helper=avgfix.plugin", expect=1).stderr
    assert "upgrade avgfix in that environment" in said
    shutil.copy(ROOT / "avgfix/plugin.py", venv.site / "avgfix")
    verdict("--installed=user", *venv.flags, expect=0)


@pytest.mark.parametrize("change", [{"pkg/__init__.py": "FIXED = True\n"}, {"pkg/config/new.yaml": ""}])
def test_a_copy_fails_once_the_files_of_its_install_change(change, venv, monkeypatch):
    info = venv.add("pkg", PACKAGE)
    target = ["--installed=pkg", *venv.flags]
    avgfix("apply", *target, "--to=copy")
    monkeypatch.setenv("PYTHONPATH", "copy")
    compileall.compile_dir(venv.site / "pkg", quiet=True)
    write(info, {"METADATA": "Name: pkg\nVersion: 2.0\n"})
    verdict(*target, expect=0)
    write(venv.site, change)
    for checked in (target, ["--environment", *venv.flags], ["copy/pkg"], ["."]):
        avgfix("check", *checked, expect=1)
    avgfix("check", *target, "--exclude=.made-by-avgfix.json")
    avgfix("apply", *target, "--to=copy")
    verdict(*target, expect=0)


def test_a_copy_is_held_to_the_install_that_it_hides_now(venv, tmp_path, monkeypatch):
    venv.add("pkg", PACKAGE)
    avgfix("apply", "--installed=pkg", *venv.flags, "--to=copy")
    monkeypatch.setenv("PYTHONPATH", "copy")
    other = Venv(tmp_path / "other")
    for files, expect in ((PACKAGE, 0), ({"pkg/new.py": ""}, 1)):
        other.add("pkg", files)
        avgfix("check", "--installed=pkg", "--python", other.python, expect=expect)


def test_a_copy_fails_once_a_linked_file_of_its_source_changes(verl, tmp_path):
    (verl / "linked.py").symlink_to(write(tmp_path, {"cache/m.py": ""}) / "cache/m.py")
    avgfix("apply", verl, "--to=copy")
    write(tmp_path, {"cache/m.py": "NEW = 1\n"})
    verdict("copy", expect=1)


def test_a_copy_of_a_checkout_fails_once_that_changes_and_not_once_it_is_gone(verl):
    avgfix("apply", verl, "--to=copy")
    write(verl, {"new.py": ""})
    assert "whose files have changed" in verdict("copy", expect=1)
    shutil.rmtree(verl)
    verdict("copy", expect=0)


@pytest.mark.parametrize(("files", "hider"), [(PACKAGE, "pkg"), ({"pkg.py": SITE}, "pkg.py")])
def test_the_working_folder_hides_the_install(files, hider, venv, patched, tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "checkout", files))
    for target in (patched, ["--environment", *venv.flags]):
        assert f"run `avgfix apply ./{hider}`" in verdict(*target, expect=1)
    for command in ("apply", "patch"):
        avgfix(command, *patched, expect=1)
    paths = api.installed("pkg", str(venv.python))
    assert api.scan(paths).exit_code() == api.plan(paths).after.exit_code() == 1
    assert snapshot(".") == {name: text.encode() for name, text in files.items()}
    avgfix("check", *patched, f"--exclude=./{hider}")
    avgfix("apply", hider)
    verdict(*patched, expect=0)


def test_a_broken_file_in_the_folder_that_hides_the_install(patched):
    write(".", {**PACKAGE, "pkg/red.py": SITE + "("})
    assert "pkg/red.py:7" in verdict(*patched, expect=2)


def test_a_linked_folder_fails_only_if_it_may_hold_a_site(tmp_path):
    write(tmp_path, {"lib/__init__.py": "", "data/numbers.csv": SITE, "data/load.py": "AVG = 1\n"})
    write(tmp_path, {"far/deep/red.py": SITE, "lib/.cache/engine/red.py": SITE})
    os.symlink("../data", "lib/data")
    os.symlink(".", "data/loop")
    verdict("lib", expect=0)
    os.mkdir("near")
    os.symlink("../far", "near/further")
    for folder in ("../far", ".cache/engine", "../near"):
        os.symlink(folder, "lib/engine")
        assert "lib/engine: this links to a folder that may hold a site" in verdict("lib", expect=2)
        avgfix("check", "lib", "--exclude=engine")
        avgfix("check", "lib", "lib/engine", "far", expect=1)
        os.remove("lib/engine")


@pytest.mark.parametrize("mode", list(py_compile.PycInvalidationMode))
def test_bytecode_fails_only_if_python_never_compares_it_with_its_changed_source(mode, verl):
    bytecode = py_compile.compile(verl / "a.py", invalidation_mode=mode)
    assert not report(verl)["errors"]
    git(".", "apply", write(".", {"fix.patch": avgfix("patch", verl).stdout_bytes}) / "fix.patch")
    verdict(verl, expect=2 if mode.name == "UNCHECKED_HASH" else 0)
    py_compile.compile(verl / "a.py", bytecode, invalidation_mode=mode)
    verdict(verl, expect=0)


@pytest.mark.parametrize("inside", ["", "lib/"])
def test_a_zip_on_the_path_fails_only_if_it_may_hold_a_site(inside, venv, patched, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", f"code.zip/{inside}")
    for code, expect in (("import json\n", 0), (SITE, 2)):
        with zipfile.ZipFile("code.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(f"{inside}zipped/red.py", code)
        avgfix("check", "--environment", *venv.flags, expect=expect)
    avgfix("check", "--environment", *venv.flags, "--exclude=code.zip")
    avgfix("check", *patched)


def test_a_zip_that_holds_a_part_of_the_namespace_that_was_asked_for(venv, monkeypatch):
    venv.add("mega-core", {"mega/core/__init__.py": ""})
    monkeypatch.setenv("PYTHONPATH", shutil.make_archive("more", "zip", write("src", {"mega/more/__init__.py": SITE})))
    verdict("--installed=mega", *venv.flags, expect=2)


@pytest.mark.slow
def test_the_training_environment_is_clean_after_the_printed_commands(monkeypatch):
    """They write to a copy here, since the other tests need this environment as it is."""
    monkeypatch.setenv("PYTHONPATH", "copy")
    commands = re.findall(r"avgfix (apply --.*)", avgfix("check", "--environment", expect=None).stdout)
    for command in commands:
        avgfix(*shlex.split(command), "--to=copy")
    assert "Clean" in avgfix("check", "--environment").stdout


def test_an_environment_without_torch(venv):
    shutil.rmtree(venv.site / "torch")
    assert "has no torch" in verdict("--environment", *venv.flags, expect=2)


def test_an_ordinary_module_named_setup_does_not_make_a_project(tmp_path):
    packages = {f"{folder}/{name}": text for folder in ("lib", "lib/a", "lib/a/b") for name, text in PACKAGE.items()}
    write(tmp_path, {name.replace("pkg/", ""): text for name, text in packages.items()})
    write(tmp_path, {"lib/run.py": "import lib.a.b.red\n", "lib/a/setup.py": "def build_model():\n    pass\n"})
    avgfix("apply", "lib")
    assert list(tmp_path.rglob("_avgfix.py")) == [tmp_path / "lib/_avgfix.py"]


@pytest.mark.parametrize("folder", [{"recipe/README.md": ""}, {"recipe/__init__.py": ""}])
@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_checkouts_folder_does_not_make_another_distributions_package_its_own(folder, has_metadata, venv, tmp_path):
    checkout = write(tmp_path / "checkout", {**PACKAGE, **folder})
    origin = json.dumps({"url": f"file://{checkout}", "dir_info": {"editable": True}})
    write(venv.add("pkg", {"pkg.pth": f"{checkout}\n"}), {"direct_url.json": origin})
    info = venv.add("cookbook", {"recipe/__init__.py": "", "recipe/red.py": SITE})
    if not has_metadata:
        shutil.rmtree(info)
    avgfix("apply", "--installed=pkg", *venv.flags)
    assert "all_reduce_avg" in (checkout / "pkg/red.py").read_text()
    assert (venv.site / "recipe/red.py").read_text() == SITE
    avgfix("apply", "--installed=recipe", *venv.flags)
    before = snapshot(venv.site)
    avgfix("revert", "--installed=pkg", *venv.flags)
    assert snapshot(venv.site) == before


def test_an_installed_package_never_puts_its_plugin_in_another(venv):
    venv.add("verl", {"verl/__init__.py": ""})
    venv.add("cookbook", {"recipe/__init__.py": "", "recipe/red.py": f"import verl\n{SITE}"})
    venv.add("acme", {"acme/__init__.py": "from verl._avgfix import all_reduce_avg\n"})
    avgfix("apply", "--installed=cookbook", *venv.flags)
    assert "Add its --installed NAME" in avgfix("apply", "--installed=acme", *venv.flags, expect=2).stderr
    assert os.listdir(venv.site / "verl") == ["__init__.py"]
    avgfix("apply", "--installed=acme", "--installed=verl", *venv.flags)


def test_an_installed_subpackage_gets_the_copy_of_its_package(venv):
    venv.add("verl", {"verl/__init__.py": "", "verl/sub/__init__.py": SITE})
    avgfix("apply", "--installed=verl.sub", *venv.flags)
    assert (venv.site / "verl/_avgfix.py").exists()


@pytest.mark.parametrize("unreadable", ["a.py", "sub"])
def test_a_copy_fails_if_its_source_cannot_be_read(unreadable, verl):
    avgfix("apply", verl, "--to=copy")
    (verl / unreadable).chmod(0)
    assert "which cannot be read" in run([*AS_A_USER, *AVGFIX, "check", "copy"], expect=1).stdout
