"""Runs avgfix, and sends it a real signal at its Nth change to a directory. Arguments: signal, N, avgfix's own."""

import os
import sys

from avgfix.cli import main

number, countdown = map(int, sys.argv[1:3])
sys.dont_write_bytecode = True


def count(event, arguments):
    global countdown
    if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.link"):
        countdown -= 1
        if countdown == 0:
            os.kill(os.getpid(), number)


sys.addaudithook(count)
main(sys.argv[3:])
