"""Starts ranks as torchrun does, but imports the slow libraries once for all of them, and then forks.

python fork_ranks.py RANKS PORT LIBRARY,... -m MODULE ARGUMENT...
"""

import gc
import importlib
import os
import runpy
import signal
import sys


def import_once(libraries):
    gc.set_threshold(100_000)  # by default, collecting slows every import down, and finds little
    for library in libraries:
        importlib.import_module(library)
    gc.freeze()


def run_rank(rank, module, arguments):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def wait_for_ranks(running):
    while running:
        process, status = os.wait()
        running.discard(process)
        if status:
            for other in running:  # they would wait for the one that failed
                os.kill(other, signal.SIGKILL)
            sys.exit(f"a rank failed with exit status {os.waitstatus_to_exitcode(status)}")


def main(ranks, port, libraries, _flag, module, *arguments):
    sys.path[0] = os.getcwd()  # as `python -m` has it
    os.environ.update(WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    import_once(libraries.split(","))
    running = set()
    for rank in range(int(ranks)):
        process = os.fork()
        if process == 0:
            run_rank(rank, module, arguments)
            return
        running.add(process)
    wait_for_ranks(running)


if __name__ == "__main__":
    main(*sys.argv[1:])
