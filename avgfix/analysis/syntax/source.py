"""A Python file as bytes, text and syntax tree, and the positions that connect them."""

from __future__ import annotations

import ast
import io
import re
import sys
import tokenize
import warnings
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from avgfix.errors import FileError
from avgfix.tree.parsing import MAX_BYTES

_BYTES_PER_CHARACTER = 1000  # more than the parser needs for the densest code

# str.splitlines would also break at form feeds and Unicode separators, which Python's parser does not.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_NEWLINE = re.compile(r"\r\n?")
_WORD = re.compile(r"\w+|\s+|.")


class Span(NamedTuple):
    """Where a node stands, in `ast`'s units: lines from 1, and columns in UTF-8 bytes."""

    line: int
    column: int
    end_line: int
    end_column: int

    @property
    def start(self) -> tuple[int, int]:
        return self.line, self.column

    @property
    def end(self) -> tuple[int, int]:
        return self.end_line, self.end_column


class Edit(NamedTuple):
    """New text for a stretch of a file, which is given in characters from its start."""

    start: int
    end: int
    text: str


def span_of(node: ast.AST) -> Span:
    return Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)  # type: ignore[attr-defined]


def split_lines(text: str) -> list[str]:
    return _LINE.findall(text)


def parse(text: str, path: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the scanned code's invalid escapes are not ours to report
            return ast.parse(_NEWLINE.sub("\n", text))
    except SyntaxError as error:
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        advice = f"If this syntax is newer than Python {running}, run avgfix on a newer Python"
        cause = f"cannot parse: {error.msg.rstrip('.?')}. {advice}"
        raise FileError(path, cause, error.lineno) from None
    except (RecursionError, MemoryError):
        # The parser reports a full stack as a lack of memory. If memory is really short, this raises that again.
        bytes(_BYTES_PER_CHARACTER * len(text))
        raise FileError(path, "cannot parse: it is nested too deeply for Python's parser") from None


class Source:
    """A file's bytes and text, and the conversions between their positions and `ast`'s."""

    def __init__(self, path: str, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise FileError(path, f"it is over {MAX_BYTES // 1_000_000} MB, which is too large to parse")
        self.path = path
        self.data = data
        if b"\0" in data:
            cause = "it holds NUL bytes, which Python refuses. If it is UTF-16, save it as UTF-8"
            raise FileError(path, cause, self._line_at(data.index(b"\0")))
        try:
            lines = iter(data.splitlines(keepends=True))
            self.encoding, _ = tokenize.detect_encoding(lambda: next(lines, b""))
            self.text = data.decode(self.encoding)
        except (SyntaxError, UnicodeError, LookupError) as error:
            cause = f"cannot decode: {error}. Save it as UTF-8, or name its encoding in a coding line at the top"
            raise FileError(path, cause, self._line_at(getattr(error, "start", 0))) from None

    def _line_at(self, byte_offset: int) -> int:
        return len(self.data[: byte_offset + 1].splitlines())

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    def line_start(self, line: int) -> int:
        """Return the index in `text` at which a line starts. The line after the last starts at the end."""
        return self._line_starts[line - 1]

    def characters(self, line: int, column: int) -> int:
        """Convert a column from UTF-8 bytes to characters."""
        return len(self.lines[line - 1].encode()[:column].decode(errors="ignore"))

    def offsets(self, node: ast.AST) -> tuple[int, int]:
        span = span_of(node)
        return (
            self.line_start(span.line) + self.characters(span.line, span.column),
            self.line_start(span.end_line) + self.characters(span.end_line, span.end_column),
        )

    def segment(self, node: ast.AST) -> str:
        start, end = self.offsets(node)
        return self.text[start:end]

    @cached_property
    def comments(self) -> list[tuple[int, int, str]]:
        """List each comment's line, column in characters, and text."""
        return [(*token.start, token.string) for token in self.tokens(tokenize.COMMENT)]

    def tokens(self, *kinds: int) -> list[tokenize.TokenInfo]:
        tokens = tokenize.generate_tokens(io.StringIO(_NEWLINE.sub("\n", self.text)).readline)
        try:
            return [token for token in tokens if token.type in kinds]
        except (tokenize.TokenError, SyntaxError) as error:
            raise FileError(self.path, f"cannot read its comments: {error.args[0]}") from None

    def edited(self, edits: Iterable[Edit]) -> Source:
        """Splice edits into the bytes. The rest is never encoded again, since that can give other bytes."""
        encoding = self.encoding.removesuffix("-sig")
        offset = len("".encode(self.encoding))  # past the byte order mark
        parts = [self.data[:offset]]
        expected = []
        position = 0
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            for start, end, text in self._changed_words(edit):
                kept = len(self.text[position:start].encode(encoding))
                parts += [self.data[offset : offset + kept], text.encode(encoding)]
                expected += [self.text[position:start], text]
                offset = offset + kept + len(self.text[start:end].encode(encoding))
                position = end
        result = Source(self.path, b"".join(parts) + self.data[offset:])
        if result.text != "".join(expected) + self.text[position:]:
            raise FileError(self.path, f"cannot be edited exactly as {self.encoding}. Save it as UTF-8")
        return result

    def _changed_words(self, edit: Edit) -> Iterator[Edit]:
        from difflib import SequenceMatcher

        old = _WORD.findall(self.text[edit.start : edit.end])
        new = _WORD.findall(edit.text)
        starts = list(accumulate(map(len, old), initial=edit.start))
        for kind, first, last, new_first, new_last in SequenceMatcher(None, old, new).get_opcodes():
            if kind != "equal":
                yield Edit(starts[first], starts[last], "".join(new[new_first:new_last]))
