"""What the hook misses, the guard covers. Each check hooks a package of its own, and the backend refuses AVG."""

import contextlib
import importlib
import importlib.util
import io
import runpy
import sys
import warnings
from pathlib import Path

import pytest
import typeguard
import wrapt

from avgfix import api, hook
from tests.support.tensors import MEAN, RANK, holds, mine
from tests.support.trees import inside, write

LOSS = """\
import torch.distributed as dist


def mean(tensor, label: str = ""):
    dist.all_reduce(tensor, op=dist.ReduceOp.AVG)
    return tensor
"""
HOME = Path(f"rank-{RANK}").resolve()
SITE = HOME / "site"
sys.path.insert(0, str(SITE))


def package(name, **files):
    write(SITE / name, {"__init__.py": "", "loss.py": LOSS, **files})
    importlib.invalidate_caches()
    return name


def is_right(name):
    holds((module := importlib.import_module(name)).mean(mine(2)), MEAN)
    return module


def is_patched(module):
    return "all_reduce_avg" in vars(module)


def checks_types(module):
    with pytest.raises(typeguard.TypeCheckError):
        module.mean(mine(2), label=1)


def check_without_the_guard_being_late_raises():
    """This comes first, since a guard stays for good."""
    for index, options in enumerate([{"guard": False}, {"helper": "avgfix.plugin"}]):
        early = importlib.import_module(f"{package(f'early{index}')}.loss")
        with pytest.raises(api.AvgfixError, match="already"):
            hook.install(f"early{index}", **options)
        with pytest.raises(RuntimeError, match="refuses"):
            early.mean(mine(2))


def check_being_late_is_a_warning_that_no_filter_hides_or_raises():
    importlib.import_module(f"{package('late', **{'more.py': LOSS})}.loss")
    with contextlib.redirect_stderr(io.StringIO()) as said, warnings.catch_warnings():
        warnings.simplefilter("error")
        hook.install("late")
    assert "was imported as late.loss already" in said.getvalue()
    assert not is_patched(is_right("late.loss")) and is_patched(is_right("late.more"))


def check_a_file_that_is_broken_or_changes():
    hook.install(package("broken", **{"bad.py": LOSS + "("}))
    is_right("broken.loss")
    hook.install(package("changing"))
    write(SITE, {"changing/loss.py": LOSS + "NEW = 1\n"})
    assert is_right("changing.loss").NEW


def check_only_a_wrong_argument_raises():
    for packages, options in [(["nothing"], {}), (["torch"], {}), ([package("fine")], {"select": ["AVG9"]})]:
        with pytest.raises(api.AvgfixError):
            hook.install(*packages, **options)


def check_typeguards_hook_after_ours():
    hook.install(package("typed_after"))
    typeguard.install_import_hook("typed_after")
    checks_types(is_right("typed_after.loss"))


def check_typeguards_hook_before_ours():
    typeguard.install_import_hook(package("typed_before"))
    sys.meta_path.sort(key=lambda finder: finder is not hook._FINDER)  # as if ours were installed only now
    hook.install("typed_before")
    checks_types(is_right("typed_before.loss"))


def check_pytest_with_typeguard_packages():
    test = "from tests.support.tensors import *\nfrom typed.loss import mean\ndef test(): holds(mean(mine(2)), MEAN)\n"
    hook.install(package("typed"))
    write(HOME, {"test_typed.py": test, "pytest.ini": ""})
    assert pytest.main(["-q", "--typeguard-packages=typed", str(HOME / "test_typed.py")]) == 0
    checks_types(sys.modules["typed.loss"])


def check_wrapts_hook_on_either_side():
    for name, is_ours_first in (("wrapt_behind", True), ("wrapt_in_front", False)):
        seen = []
        wrapt.register_post_import_hook(seen.append, f"{package(name)}.loss")
        hook.install(name)
        sys.meta_path.sort(key=lambda finder: not isinstance(finder, wrapt.importer.ImportHookFinder))
        sys.meta_path.sort(key=lambda finder: is_ours_first and finder is not hook._FINDER)
        assert is_patched(module := is_right(f"{name}.loss")) and seen == [module]


def check_a_recipe_that_is_loaded_by_path():
    hook.install(package("by_path"))
    spec = importlib.util.spec_from_file_location("recipe", SITE / "by_path/loss.py")
    spec.loader.exec_module(recipe := importlib.util.module_from_spec(spec))
    for mean in (recipe.mean, runpy.run_path(spec.origin)["mean"]):
        holds(mean(mine(2)), MEAN)


def check_a_linked_subpackage():
    (SITE / package("linking") / "sub").symlink_to(write(HOME / "elsewhere", {"__init__.py": "", "loss.py": LOSS}))
    hook.install("linking")
    is_right("linking.sub.loss")


def check_a_second_copy_on_the_path():
    hook.install(package("twice"))
    sys.path.insert(0, str(write(HOME / "second", {"twice/__init__.py": "", "twice/loss.py": LOSS})))
    assert "second" in is_right("twice.loss").__file__


def check_a_pkgutil_namespace():
    extends = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)\n"
    sys.path.append(str(write(HOME / "portion", {"spread/__init__.py": extends, "spread/more.py": LOSS})))
    hook.install(package("spread", **{"__init__.py": extends}))
    is_right("spread.more")


def check_nothing_is_taken_from_the_working_folder():
    for index, table in enumerate(['select = ["FSDP"]', 'exclude = ["loss.py"]', "broken = ["]):
        with inside(write(HOME / f"job{index}", {"pyproject.toml": f"[tool.avgfix]\n{table}\n"})):
            hook.install(package(f"linted{index}"))
        assert is_patched(is_right(f"linted{index}.loss"))
