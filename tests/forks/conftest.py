import functools

import pytest

pytest.register_assert_rewrite("tests.forks.fork", "tests.forks.life")

from tests.forks.fork import Fork  # noqa: E402
from tests.support.packages import old_release  # noqa: E402
from tests.support.processes import GIT_IDENTITY  # noqa: E402
from tests.support.trees import SITE  # noqa: E402


@pytest.fixture(scope="session")
def folder_of_release(tmp_path_factory):
    """Unpacks each earlier release once, so that Python compiles it once."""
    return functools.cache(lambda commit: old_release(commit, tmp_path_factory.mktemp("release") / commit))


@pytest.fixture
def fork(folder_of_release, tmp_path, monkeypatch):
    for name, value in GIT_IDENTITY.items():
        monkeypatch.setenv(name, value)
    return Fork(tmp_path, folder_of_release)


@pytest.fixture(params=[False, True], ids=["rebases", "merges"])
def merges(request):
    return request.param


@pytest.fixture
def week(fork):
    """A fork that has its fixes and a commit, and an upstream that has gone on."""
    fork.rebase()
    fork.commit({"mine.txt": "kept"})
    fork.upstream_gets({"lib/new.py": SITE, "lib/red.py": SITE + "A = 1\n"})
    return fork
