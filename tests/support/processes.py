"""Child processes, always under a time limit, and never left running."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

from tests.support import ROOT

AVGFIX = [sys.executable, "-m", "avgfix"]
# With this before it, root's command must heed modes too.
AS_A_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"] if os.geteuid() == 0 else []
GIT_IDENTITY = {
    "GIT_AUTHOR_NAME": "test",
    "GIT_AUTHOR_EMAIL": "test@example.invalid",
    "GIT_COMMITTER_NAME": "test",
    "GIT_COMMITTER_EMAIL": "test@example.invalid",
}
QUICK_IMPORTS = ROOT / "tests/support/quick_imports"


def environment(**extra):
    base = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0", "OMP_NUM_THREADS": "1"}
    for name in ("PYTHONDONTWRITEBYTECODE", "AVGFIX_MODE", "NO_COLOR"):
        base.pop(name, None)
    paths = [*map(str, extra.pop("paths", [])), str(ROOT)]
    if "PYTEST_CURRENT_TEST" in os.environ:  # the benchmarks measure Python as it comes
        paths.append(str(QUICK_IMPORTS))
    return {**base, "PYTHONPATH": os.pathsep.join(paths), **extra}


def with_pythons_own_exit():
    """Return the environment for a process that must end as a user's does, with a last collection of garbage."""
    return environment(PYTHONPATH=str(ROOT))


def run(command, *, expect=0, timeout=240, env=None, text=True, **options):
    """Run a command to its end. `expect=None` accepts any exit status."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = list(map(str, command))
    with subprocess.Popen(
        command, env=env or environment(), text=text, start_new_session=True, **pipes, **options
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            if process.poll() is None:
                process.terminate()  # torchrun's ranks have sessions of their own, so let it stop them
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(40)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert expect in (None, process.returncode), f"exit {process.returncode}\n{stdout[-3000:]}\n{stderr[-6000:]}"
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def torchrun(ranks, python=sys.executable):
    address = ["--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
    return [python, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address]


def forked(ranks, python=sys.executable, libraries=("torch",)):
    """Stands in for `torchrun` before `-m MODULE`, and imports the libraries only once."""
    return [python, ROOT / "tests/support/fork_ranks.py", ranks, _free_port(), ",".join(libraries)]


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "core.autocrlf=false"]
    return run(["git", *identity, *arguments], cwd=folder, **options)


def commit_all(folder):
    git(folder, "init", "--quiet")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=state")
