"""Colour, progress and errors on a terminal."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from avgfix.errors import AvgfixError, printable

_CODES = {"bold": "1", "dim": "2", "red": "1;31", "green": "32", "yellow": "1;33", "cyan": "36"}


def plural(count: int, noun: str, ending: str = "s") -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}{ending}"


class Paint:
    """Colours text for one stream, if that is a terminal and NO_COLOR is not set."""

    def __init__(self, stream: TextIO) -> None:
        self.enabled = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"

    def __call__(self, text: str, colour: str) -> str:
        return f"\x1b[{_CODES[colour]}m{text}\x1b[0m" if self.enabled else text


def say_error(message: str) -> None:
    print(f"{Paint(sys.stderr)('error:', 'red')} {printable(message)}", file=sys.stderr)


@contextmanager
def errors_as_exit_codes() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # click ends quietly
    except (AvgfixError, OSError) as error:
        say_error(str(error))
        sys.exit(2)
    except KeyboardInterrupt as interrupt:
        say_error(". ".join(["interrupted", *interrupt.args]))
        sys.exit(130)


class ProgressLine:
    """One line on a terminal, which appears once the work has outlasted a second."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._shown = ""
        self._next = time.monotonic() + 1 if stream.isatty() else float("inf")

    def __call__(self, activity: str, done: int, total: int) -> None:
        if time.monotonic() >= self._next:
            self._next = time.monotonic() + 0.1
            self._show(f"avgfix: {activity} {done}/{total}")

    def _show(self, text: str) -> None:
        self._stream.write(f"\r{text.ljust(len(self._shown))}\r")
        self._stream.flush()
        self._shown = text

    def close(self) -> None:
        if self._shown:
            self._show("")
