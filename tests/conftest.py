import signal
import textwrap

import pytest

pytest.register_assert_rewrite("tests.support", "tests.sft")

from tests import sft  # noqa: E402
from tests.support.trees import SITE, avgfix, found, marked, report, sides, sources, write  # noqa: E402
from tests.support.wheels import unpack  # noqa: E402

# A background job ignores Ctrl-C, and nohup a hang-up. The processes that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def _work_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def verl(tmp_path):
    """A small package with two sites, in the working folder."""
    files = {"verl/__init__.py": "", "verl/a.py": SITE, "verl/sub/__init__.py": "", "verl/sub/b.py": SITE}
    return write(tmp_path, files) / "verl"


@pytest.fixture
def check_marked(tmp_path):
    """Hold a tree to its `# expect:` marks, file by file too, and see that `apply` fixes all that it claims to."""

    def check(files):
        write(tmp_path, files if isinstance(files, dict) else {"verl/__init__.py": "", "verl/m.py": files})
        expected, before = marked(tmp_path), report(tmp_path)["findings"]
        assert found(tmp_path) == expected
        for name in sources(tmp_path):
            if name.endswith(".py"):
                assert found(tmp_path, name) == [site for site in expected if site[0] == name]
        unfixable = sorted((item["path"], item["code"]) for item in before if not item["fixable"])
        avgfix("apply", ".", "--strict", expect=int(bool(unfixable)))
        assert sorted((path, code) for path, _, code in found(tmp_path)) == unfixable
        patched = sources(tmp_path)
        avgfix("apply", ".", "--strict", expect=int(bool(unfixable)))
        assert sources(tmp_path) == patched

    return check


@pytest.fixture
def check_rewritten(tmp_path):
    """Apply to the `-` side of a diff, and expect its `+` side. FIX001 would report a fragment's undefined names."""

    def check(diff, select="AVG,FSDP", name="verl/m.py"):
        before, after = sides(textwrap.dedent(diff).strip("\n"))
        write(tmp_path, {"verl/__init__.py": "", "verl/main.py": "import verl.m", name: before.encode()})
        avgfix("apply", ".", f"--select={select}")
        assert (tmp_path / name).read_text() == after

    return check


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    """Runs verl 0.9.1's SFT trainer, on the tree "stock" or "patched", or on the one in a folder."""
    folder = tmp_path_factory.mktemp("training")
    trees = {name: unpack("verl==0.9.1", folder / name) for name in ("stock", "patched")}
    avgfix("apply", trees["patched"] / "verl")
    inputs = sft.make_inputs(folder / "inputs")

    def train_on(tree, backend, launcher=sft.forked_ranks, **options):
        output = tmp_path_factory.mktemp("run") / "output"
        return sft.train([trees.get(tree, tree)], inputs, output, backend, launcher=launcher, **options)

    return train_on


@pytest.fixture(scope="session")
def native(train):
    training = train("stock", "gloo")
    assert training.returncode == 0, training.output
    assert list(map(len, training.metrics.values())) == [4, 4, 2] and training.weights
    return training
