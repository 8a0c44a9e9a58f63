"""Every search has a bound, and hides no site past it. Work is counted, not timed."""

import cProfile
import os
import pstats
import random
from collections import Counter

import pytest

from avgfix import api
from avgfix.analysis.semantic import references
from avgfix.analysis.syntax import tree
from tests.oracle.programs import program
from tests.support import ROOT
from tests.support.suites import write_suite
from tests.support.trees import avgfix, found, snapshot, sources, write

DIST = "import torch.distributed as dist\n"


@pytest.fixture
def parses(monkeypatch):
    counts = Counter()
    original = tree.parse
    monkeypatch.setattr(tree, "parse", lambda text, path: counts.update([path]) or original(text, path))
    return counts


def function_calls(folder):
    with cProfile.Profile() as profile:
        assert not api.scan(folder).errors
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("files", [30, 90], ids=["below the bounds", "past them"])
def test_no_file_is_parsed_more_than_a_few_times(files, parses, tmp_path):
    """The comments make the files too large for the cache of recent ones."""
    write_suite(tmp_path, files, "# filler\n" * 8000)
    reported = {path for path, *_ in found(tmp_path)}
    assert reported >= {f"test/test_{number}.py" for number in range(0, files, 15)}  # AVG, and the tree's base
    assert len(parses) > files and max(parses.values()) <= 3


def test_work_grows_as_the_files_of_a_suite(tmp_path):
    small, large = (function_calls(write_suite(tmp_path / str(files), files, "")) for files in (100, 400))
    assert large < 4.4 * small


def test_work_grows_as_the_diamonds_of_star_imports(tmp_path):
    def diamonds(depth):
        stars = "from .a{0} import *\nfrom .b{0} import *\n"
        files = {f"{side}{level}.py": stars.format(level + 1) for level in range(depth) for side in "ab"}
        ends = {f"a{depth}.py": DIST, f"b{depth}.py": "", "__init__.py": "from .a0 import *\nunbound.AVG\n"}
        return write(tmp_path / f"lib{depth}", files | ends)

    assert function_calls(diamonds(16)) < 3 * function_calls(diamonds(8))


def test_work_grows_as_the_stores_of_an_attribute(tmp_path):
    def stores(count):
        body = "def f(a, b):\n" + "    a.peer = b.peer\n" * count + "    a.peer.op = dist.ReduceOp.AVG\n"
        return write(tmp_path / f"lib{count}", {"__init__.py": DIST + body})

    assert function_calls(stores(40)) < 5 * function_calls(stores(20))


BASE = f"""{DIST}

class Base:
    @classmethod
    def mean(cls, x):
        return cls(x, dist.ReduceOp.AVG)

    def __init__(self, x, op):
        print(op)
"""
SUBCLASS = (
    f"{DIST}from .base import Base\nclass Last(Base):\n    def __init__(self, x, op):\n        dist.all_reduce(x, op)\n"
)


@pytest.mark.parametrize(("others", "expected"), [(30, ["AVG002"]), (50, ["AVG004", "AVG002"])])
@pytest.mark.parametrize("in_one_file", [False, True])
def test_a_class_with_very_many_subclasses(others, expected, in_one_file, tmp_path):
    classes = [f"from .base import Base\nclass C{number}(Base): ...\n" for number in range(others)]
    files = (
        {"c.py": "".join(classes)} if in_one_file else {f"c{number}.py": text for number, text in enumerate(classes)}
    )
    write(tmp_path / "lib", {**files, "__init__.py": "", "base.py": BASE, "last.py": SUBCLASS})
    assert [code for *_, code in found(tmp_path)] == expected


# Each has a global or a method `it`, a file that uses it, and the finding there.
GLOBALS = {
    "AVG": ("it = dist.ReduceOp.AVG\nprint(it)", "dist.all_reduce(x, it)", "AVG002"),
    "the class of ops": ("it = dist.ReduceOp", "dist.all_reduce(x, getattr(it, name))", "AVG002"),
    "a sharder": ("from torch.distributed.fsdp import fully_shard\nit = fully_shard", "it(model)", "FSDP001"),
    "a sharder's path": ("it = 'torch.distributed.fsdp.fully_shard'", "locate(it)(model)", "FSDP001"),
    "a loaded sharder": ("it, ok = load('torch.distributed.fsdp', 'fully_shard')", "it(model)", "FSDP001"),
    "a functional collective": (
        "import torch.distributed._functional_collectives as funcol\nit = funcol.all_reduce",
        "it(x, 'avg', group)",
        "AVG006",
    ),
    "an open block": (
        "def it(group):\n    group._start_coalescing()",
        "it(g)\ndist.all_reduce(x, dist.ReduceOp.AVG)",
        "AVG004",
    ),
}


@pytest.mark.parametrize(("source", "use", "code"), GLOBALS.values(), ids=GLOBALS)
def test_a_global_whose_name_very_many_files_use(source, use, code, parses, tmp_path):
    lib = write(
        tmp_path / "lib", {"__init__.py": "", "a.py": f"{DIST}{source}\n", "b.py": f"{DIST}from .a import it\n{use}\n"}
    )
    write(lib, {f"m{number}.py": "x.it\n" for number in range(390)})
    assert [(path, code) for path, _, code in found(tmp_path)] == [("lib/b.py", code)]
    write(lib, {f"n{number}.py": "x.it\n" for number in range(20)})
    parses.clear()
    report = api.scan(lib)
    assert any(item.path == "lib/a.py" and item.level == "error" and not item.fixable for item in report.findings)
    assert len(parses) < 10


REDUCER = f"{DIST}class Reducer:\n    def setup(self, ops, x, name):\n        dist.all_reduce(x, getattr(ops, name))\n"
SENDS = "    def send(self, x):\n        dist.all_reduce(x, self.op)\n"
NAMESAKE = "class K{number}:\n    def setup(self): ...\n"
CALLER = "from .b import go\ngo(None, {number})\n"
CHILD = "from .a import Base\nclass C{number}(Base): ...\n"
# Each has two files that hold a site between them, and a file of which a large package has many.
CROWDS = {
    "the class of ops is passed to a method": (
        REDUCER,
        f"{DIST}def go(worker, x, name):\n    worker.setup(dist.ReduceOp, x, name)\n",
        NAMESAKE,
    ),
    "it gets there by way of a namesake": (
        f"{REDUCER}    def begin(self, worker, ops):\n        worker.setup(ops, 1, worker.name)\n",
        f"{DIST}def go(worker):\n    worker.begin(worker, dist.ReduceOp)\n",
        NAMESAKE,
    ),
    "it is passed to a subclass": (
        f"{DIST}class Base:\n    @classmethod\n    def make(cls):\n        return cls(dist.ReduceOp)\n",
        f"{DIST}from .a import Base\nclass Last(Base):\n"
        "    def __init__(self, ops):\n        dist.all_reduce(self, getattr(ops, self.name))\n",
        CHILD,
    ),
    "an AVG of an unknown object": (
        f"{DIST}class Reducer:\n    def setup(self, op):\n        dist.all_reduce(self, op)\n",
        "def go(worker, ops):\n    worker.setup(ops.AVG)\n",
        NAMESAKE,
    ),
    "a sharder of an unknown object": (
        "def pick(api):\n    global it\n    it = api.fully_shard\n",
        "from .a import it\nit(model)\n",
        "x.it\n",
    ),
    "a mixin sends what a base class stores": (
        f"{DIST}class Base:\n    def __init__(self):\n        self.op = dist.ReduceOp.AVG\n        print(self.op)\n",
        f"{DIST}from .a import Base\nclass Mixin:\n{SENDS}class Last(Base, Mixin): ...\n",
        CHILD,
    ),
    "a subclass's __call__ sends it": (
        f"{DIST}class Base:\n    def __call__(self, op):\n        print(op)\n"
        "    def run(self):\n        self.__call__(dist.ReduceOp.AVG)\n",
        f"{DIST}from .a import Base\nclass Last(Base):\n"
        "    def __call__(self, op):\n        dist.all_reduce(self, op)\n",
        CHILD,
    ),
    "one caller passes a library's object": (
        "import library\nfrom .b import go\ngo(library.Communicator(), 1)\n",
        f"{DIST}class Own:\n    def reduce(self, x, op):\n        print(op)\n"
        "def go(group, x):\n    group.reduce(x, dist.ReduceOp.AVG)\n",
        CALLER,
    ),
    "AVG is stored in a library's object": (
        "import library\nfrom .b import go\ngo(library.Options(), 1)\n",
        f"{DIST}def go(options, x):\n    options.kind = dist.ReduceOp.AVG\n    print(options.kind)\n",
        CALLER,
    ),
    "a subclass's backward sends what forward keeps": (
        f"import torch\n{DIST}class Base(torch.autograd.Function):\n"
        "    def forward(ctx, x):\n        ctx.op = dist.ReduceOp.AVG\n        print(ctx.op)\n",
        f"{DIST}from .a import Base\nclass Last(Base):\n"
        "    def backward(ctx, x):\n        dist.all_reduce(x, ctx.op)\n",
        CHILD,
    ),
    "one caller passes torch's module": (
        "from torch.distributed import fsdp\nfrom .b import go\ngo(fsdp, 1)\n",
        "class Own:\n    def fully_shard(self): ...\ndef go(api, x):\n    api.fully_shard(x)\n",
        CALLER,
    ),
}


@pytest.mark.parametrize(("a", "b", "other"), CROWDS.values(), ids=CROWDS)
def test_a_site_of_a_small_package_is_reported_in_a_large_one(a, b, other, tmp_path):
    lib = write(tmp_path / "lib", {"__init__.py": "", "a.py": a, "b.py": b})
    for size in (0, 10, 50, 410):
        write(lib, {f"m{number}.py": other.format(number=number) for number in range(size)})
        assert api.scan(lib).exit_code() == 1, size


PROGRAMS = sorted([*(ROOT / "tests/false_cleans").glob("*.py"), *(ROOT / "tests/cases").glob("[a-z]*")])
BOUNDS = ["_COMMON", "_WIDESPREAD", "_FEW"]


def assert_that_no_bound_hides_a_site(folder):
    """With -1 a search gives up right after its own file, so that a program of one file meets the bounds too."""
    before = sources(folder)
    had_an_error = api.scan(folder).exit_code() == 1
    for least, names in [(0, BOUNDS), (-1, BOUNDS), *((-1, [name]) for name in BOUNDS)]:
        with pytest.MonkeyPatch.context() as patch:
            for name in names:
                patch.setattr(references, name, least)
            plan = api.plan(folder, api.Options(helper="avgfix.plugin"))
        assert plan.before.exit_code() == 1 or not had_an_error, (least, names)
        if plan.after.exit_code() == 0:  # one site that is found must not cover for another
            api.apply(plan)
            assert api.scan(folder, api.Options(helper="avgfix.plugin")).exit_code() == 0, (least, names)
            write(folder, before)


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.name)
def test_with_each_bound_at_its_least(path, tmp_path):
    files = snapshot(path) if path.is_dir() else {"app/__init__.py": "", f"app/{path.name}": path.read_bytes()}
    assert_that_no_bound_hides_a_site(write(tmp_path, files))


def test_generated_programs_with_each_bound_at_its_least(tmp_path):
    for seed in range(int(os.environ.get("BOUNDS_SEEDS", "20"))):
        assert_that_no_bound_hides_a_site(write(tmp_path / str(seed), program(random.Random(seed))))


def test_a_flow_that_goes_very_far(tmp_path):
    chain = "".join(f"    op{number + 1} = op{number}\n" for number in range(1500))
    write(tmp_path, {"m.py": f"{DIST}def f(x):\n    op0 = dist.ReduceOp.AVG\n{chain}    dist.all_reduce(x, op1500)\n"})
    assert [code for *_, code in found(tmp_path)] == ["AVG004", "AVG002"]


@pytest.mark.parametrize("steps", [1, 4, 9, 30])
@pytest.mark.parametrize(("maker", "is_reported"), [("library.Communicator", True), ("Own", False)])
def test_an_object_that_was_made_far_away(maker, is_reported, steps, tmp_path):
    own = "import library\nclass Own:\n    def reduce(self, x, op):\n        print(op)\n"
    chain = "".join(f"def go{number + 1}(group):\n    go{number}(group)\n" for number in range(steps))
    use = "OP = dist.ReduceOp.AVG\nprint(OP)\ndef go0(group):\n    group.reduce(1, OP)\n"
    write(tmp_path, {"m.py": f"{DIST}{own}{use}{chain}go{steps}({maker}())\n"})
    assert api.scan(tmp_path).exit_code() == int(is_reported or steps > 9)


@pytest.mark.parametrize("callers", [0, 50])
def test_what_may_run_code_is_not_read_twice_past_a_bound(callers, tmp_path):
    files = {
        "__init__.py": "",
        "a.py": "from .b import go\nclass Lazy:\n    def __getattr__(self, name): ...\ngo(Lazy(), 1)\n",
        "b.py": "from torch.distributed.fsdp import fully_shard\ndef go(model, x):\n    fully_shard(model.head)\n",
    }
    write(tmp_path / "lib", files | {f"m{number}.py": CALLER.format(number=number) for number in range(callers)})
    avgfix("apply", "lib")
    assert (tmp_path / "lib/b.py").read_text().count("model.head") == 1
