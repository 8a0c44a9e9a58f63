"""A Python file as bytes, text and syntax tree, and the positions that connect them."""

from __future__ import annotations

import ast
import codecs
import io
import re
import sys
import tokenize
import warnings
from collections import defaultdict
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from avgfix.errors import FileError

MAX_BYTES = 5_000_000

# str.splitlines would also break at form feeds and Unicode separators, which Python's parser does not.
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_NEWLINE = re.compile(r"\r\n?")
_NON_ASCII = re.compile(r"[^\x00-\x7f]")


class Span(NamedTuple):
    """Where a node stands, in `ast`'s units: lines from 1, and columns in UTF-8 bytes."""

    line: int
    column: int
    end_line: int
    end_column: int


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
        raise FileError(path, "cannot parse: it is nested too deeply for Python's parser") from None


class Source:
    def __init__(self, path: str, data: bytes) -> None:
        if len(data) > MAX_BYTES:
            raise FileError(path, f"it is over {MAX_BYTES // 1_000_000} MB, which is too large to parse")
        self.path, self.data = path, data
        if b"\0" in data:
            cause = "it holds NUL bytes, which Python refuses. If it is UTF-16, save it as UTF-8"
            raise FileError(path, cause, self._line_at(data.index(b"\0")))
        self.encoding = self._detect_encoding()
        try:
            self.text = data.decode(self.encoding)
        except (UnicodeError, LookupError) as error:
            cause = f"cannot decode as {self.encoding}. Save it as UTF-8, or name its encoding in a coding line"
            raise FileError(path, cause, self._line_at(getattr(error, "start", 0))) from None

    def _line_at(self, byte_offset: int) -> int:
        return len(self.data[: byte_offset + 1].splitlines())

    def _detect_encoding(self) -> str:
        bom = codecs.BOM_UTF8 if self.data.startswith(codecs.BOM_UTF8) else b""
        # tokenize insists on UTF-8 in the first two lines, which the interpreter does not.
        head = bom + re.sub(rb"[\x80-\xff]", b"?", self.data[len(bom) : 4096])
        try:
            return tokenize.detect_encoding(iter(head.splitlines(keepends=True)).__next__)[0]
        except SyntaxError as error:
            raise FileError(self.path, f"cannot decode: {error.msg}", 1) from None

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
        tokens = tokenize.generate_tokens(io.StringIO(_NEWLINE.sub("\n", self.text)).readline)
        try:
            return [(*token.start, token.string) for token in tokens if token.type == tokenize.COMMENT]
        except (tokenize.TokenError, SyntaxError) as error:
            raise FileError(self.path, f"cannot read its comments: {error.args[0]}") from None

    def encode(self, text: str) -> bytes:
        """Encode an edited text so that what was not edited keeps its bytes."""
        if self.text.encode(self.encoding, "replace") == self.data:
            return text.encode(self.encoding)
        if self._encode_as_spelled(self.text) != self.data:
            raise FileError(self.path, f"cannot be written back exactly as {self.encoding}. Save it as UTF-8")
        return self._encode_as_spelled(text)

    def _encode_as_spelled(self, text: str) -> bytes:
        """Reuse the file's own bytes for each character: cp932 and others have several for some."""
        spellings: defaultdict[str, list[bytes]] = defaultdict(list)
        decoder, start = codecs.getincrementaldecoder(self.encoding)(), 0
        for end in range(1, len(self.data) + 1):
            if character := decoder.decode(self.data[end - 1 : end]):
                spellings[character].append(self.data[start:end])
                start = end
        unused = {character: iter(found) for character, found in spellings.items() if _NON_ASCII.match(character)}
        return b"".join(next(unused.get(char, iter(())), None) or char.encode(self.encoding) for char in text)
