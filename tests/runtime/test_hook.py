"""The import hook by itself, in real processes. With the guard, it is checked on real ranks, in ranks/hook.py."""

import sys

import pytest

from tests.support.processes import environment, run
from tests.support.programs import STAND_IN
from tests.support.trees import avgfix, snapshot, write

LOSS = """\
import torch
import torch.distributed as dist


def mean(fail=False):
    dist.all_reduce(tensor := torch.ones(1), op=dist.ReduceOp.AVG)
    assert not fail, "asked to"
    return tensor, torch.sent[-1]


if __name__ == "__main__":
    print(mean())
"""
INSTALL = "import avgfix.hook; avgfix.hook.install(guard=False)\n"
SHOW = "import verl.loss; print(verl.loss.mean())\n"
PATCHED, STOCK = "(tensor(2), 'SUM')\n", "(tensor(2), 'AVG')\n"


@pytest.fixture
def python(tmp_path):
    write(tmp_path / "site", {"verl/__init__.py": "", "verl/loss.py": LOSS, "verl/plain.py": ""})

    def launch(code, *arguments, expect=0, **variables):
        write(tmp_path, {"main.py": code})
        env = environment(paths=[tmp_path / "site", STAND_IN], **variables)
        return run([sys.executable, *(arguments or ["main.py"])], expect=expect, env=env)

    return launch


def test_it_patches_in_memory_and_leaves_bytecode_alone(python, tmp_path):
    same_torch = "import torch; original = torch.distributed.all_reduce\n"
    code = f"{same_torch}{INSTALL}{SHOW}import verl.plain\nassert torch.distributed.all_reduce is original"
    assert python(code).stdout == PATCHED
    assert {path.name.partition(".")[0] for path in (tmp_path / "site").rglob("*.pyc")} == {"__init__", "plain"}
    assert python("import avgfix, avgfix.hook\n" + SHOW).stdout == STOCK  # this leaves stock bytecode
    before = snapshot(tmp_path / "site", skip=())
    assert python(code).stdout == PATCHED and snapshot(tmp_path / "site", skip=()) == before


@pytest.mark.parametrize("is_patched", [False, True])
def test_twice_or_on_a_patched_tree(is_patched, python):
    if is_patched:
        avgfix("apply", "site/verl")
    result = python(INSTALL + SHOW + INSTALL + "import importlib; importlib.reload(verl.loss)\n" + SHOW)
    assert (result.stdout, result.stderr) == (PATCHED * 2, "")


def test_options_and_other_packages(python, tmp_path):
    helper = "def all_reduce_avg(tensor):\n    import torch\n    torch.sent.append('acme')\n"
    write(tmp_path / "site", {"acme.py": helper, "engine/__init__.py": LOSS})
    code = "import avgfix.hook; avgfix.hook.install('verl', helper='acme')\n" + INSTALL + SHOW
    result = python(code)
    assert result.stdout == "(tensor(1), 'acme')\n" and "keeps its earlier options" in result.stderr
    code = "import avgfix.autoload, engine; print(engine.mean())\n" + SHOW
    assert python(code).stdout == STOCK + PATCHED
    assert python(code, AVGFIX_PACKAGES="engine, verl").stdout == PATCHED * 2


@pytest.mark.parametrize(
    ("files", "code", "arguments", "message"),
    [
        ({}, SHOW + INSTALL, [], "was imported as verl.loss already"),
        (
            {"verl/__init__.py": INSTALL, "verl/run.py": f"import verl\n{LOSS}"},
            "",
            ["site/verl/run.py"],
            "running script",
        ),
        ({"verl/bad.py": LOSS + "("}, INSTALL, [], "verl/bad.py:13: cannot parse"),
        ({}, INSTALL.replace("(", "('nothing', "), [], "nothing is not installed"),
        ({}, INSTALL.replace("(", "('torch', "), [], "never rewrites"),
    ],
)
def test_without_the_guard_it_is_never_silently_late(files, code, arguments, message, python, tmp_path):
    write(tmp_path / "site", files)
    first_line, *_, last_line = python(code, *arguments, expect=1).stderr.splitlines()
    assert first_line.startswith("avgfix: error:") and message in first_line and message in last_line


def test_on_a_torch_that_the_guard_cannot_use_it_says_so_and_goes_on(python):
    result = python("import avgfix.autoload\n" + SHOW)
    assert result.stdout == PATCHED and "the guard is NOT installed" in result.stderr
    assert "imported as verl.loss already" in python(SHOW + "import avgfix.autoload", expect=1).stderr


def test_a_file_that_changes_after_the_plan(python):
    assert (
        "has changed since" in python(INSTALL + "open('site/verl/loss.py', 'a').write('#')\n" + SHOW, expect=1).stderr
    )


def test_sites_for_a_person_give_one_warning(python, tmp_path):
    write(tmp_path / "site", {"verl/hard.py": "import torch.distributed as d\n" + "x.sync(d.ReduceOp.AVG)\n" * 2})
    result = python(INSTALL + SHOW)
    assert result.stdout == PATCHED and result.stderr.count("Warning") == 1 and result.stderr.count("AVG004") == 2


def test_tracebacks_and_getsource_show_the_code_that_ran(python):
    code = f"""{INSTALL}import inspect, linecache, threading, verl.loss
linecache.checkcache()
print(inspect.getsource(verl.loss.mean), inspect.getsource(verl.loss))
(thread := threading.Thread(target=verl.loss.mean, args=[True])).start(); thread.join()
verl.loss.mean(True)
"""
    result = python(code, expect=1)
    assert result.stdout.startswith("def mean(fail=False):\n    all_reduce_avg(") and "ReduceOp" not in result.stdout
    assert result.stderr.count('in mean\n    assert not fail, "asked to"') == 2


def test_python_dash_m(python, tmp_path):
    write(tmp_path / "site", {"verl/__init__.py": "import avgfix.autoload"})
    assert python("", "-m", "verl.loss").stdout == PATCHED


@pytest.mark.parametrize("method", ["spawn", "forkserver", "fork"])
def test_workers_and_pickled_functions(method, python):
    code = f"""import multiprocessing
if __name__ == "__main__":
    {INSTALL}    import verl.loss
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(pool.apply(verl.loss.mean))
"""
    assert python(code).stdout == PATCHED
