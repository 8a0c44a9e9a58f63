"""Reads and parses the files of one run, and lets go of those that nothing needs any more."""

from __future__ import annotations

import os
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from weakref import WeakValueDictionary

from avgfix.analysis.syntax.module import Module
from avgfix.analysis.syntax.source import Source
from avgfix.errors import TREE_CHANGED, FileError, failed_read
from avgfix.tree.discovery import Files
from avgfix.tree.layout import Layout
from avgfix.tree.stamp import names_the_plugin, read_stamp

_CACHED_BYTES = 8_000_000
_PARSED_BYTES = 1_000_000  # a syntax tree is about 40 times as large as its source
_MAX_LOADS = 3  # a file that is needed so often is kept, so none is parsed more often


class Reader:
    """Gives the bytes and the syntax trees of files, with bounded caches, and collects the errors of the targets."""

    def __init__(
        self, files: Files, layout: Layout, helper: str | None, overlay: Mapping[str, bytes] | None = None
    ) -> None:
        """`helper` is the module that the helpers come from. `overlay` stands in for what is on disk."""
        self.files = files
        self.layout = layout
        self.helper = helper
        self.overlay = overlay or {}
        self.on_parse: Callable[[], None] = lambda: None
        self.errors = {error.path: error for error in files.errors}
        self._broken: dict[str, FileError] = {}
        self._stamped: dict[str, bool] = {}
        self._contents: dict[str, bytes] = {}
        self._contents_size = 0
        # A module lives for as long as it is recent or kept, or something refers to it.
        self._modules: WeakValueDictionary[str, Module] = WeakValueDictionary()
        self._recent: OrderedDict[str, Module] = OrderedDict()
        self._recent_size = 0
        self._loads: Counter[str] = Counter()
        self._kept: dict[str, Module] = {}

    def has(self, path: str) -> bool:
        return path in self.files.targets or path in self.files.context

    def fail(self, error: FileError) -> None:
        if error.path in self.files.targets:
            self.errors.setdefault(error.path, error)

    def read(self, path: str) -> bytes:
        if path in self.overlay:
            return self.overlay[path]
        try:
            with open(path, "rb", buffering=0) as file:
                return file.read()
        except OSError as error:
            raise failed_read(path, "read", error) from None

    def searchable(self, path: str) -> bytes:
        """Return a file's contents for a byte search, or nothing if it cannot be read."""
        if (data := self._contents.get(path)) is None:
            try:
                data = self.read(path).replace(b"\0", b"")  # so that a UTF-16 file is reported if it may hold a site
            except FileError as error:
                self.fail(error)
                return b""
            if self._contents_size < _CACHED_BYTES:
                self._contents[path] = data
                self._contents_size += len(data)
        return data

    def forget_contents(self) -> None:
        self._contents.clear()
        self._contents_size = 0

    def load(self, path: str) -> Module:
        if path in self._broken:
            raise self._broken[path]
        module = self._modules.get(path) or self._parse(path)
        if path not in self._recent:
            self._loads[path] += 1
            if self._loads[path] >= _MAX_LOADS:
                return self._kept.setdefault(path, module)
            self._recent_size += len(module.source.data)
        self._recent[path] = module
        self._recent.move_to_end(path)
        while self._recent_size > _PARSED_BYTES and len(self._recent) > 1:
            _, old = self._recent.popitem(last=False)
            self._recent_size -= len(old.source.data)
            old.memo.clear()  # it refers back to its module, which would then wait for the garbage collector
        return module

    def _parse(self, path: str) -> Module:
        self.on_parse()
        try:
            data = self.read(path)
            if path not in self.overlay and self.files.hashes.setdefault(path, hash(data)) != hash(data):
                raise FileError(path, TREE_CHANGED)
            module = Module(Source(path, data))
            self._modules[path] = module
        except FileError as error:
            self._broken[path] = FileError(path, error.cause, error.line)  # without the frames that hold its text
            raise
        return module

    def modules(self, paths: Iterable[str], *, may_hold_site: bool = True) -> Iterator[Module]:
        """Parse files in which to look for sites, so not the plugin."""
        for path in paths:
            try:
                if not self.is_plugin(path):
                    yield self.load(path)
            except FileError as error:
                if may_hold_site:
                    self.fail(error)

    def is_stamped(self, path: str) -> bool:
        if path not in self._stamped:
            self._stamped[path] = bool(read_stamp(self.searchable(path)))
        return self._stamped[path]

    def is_plugin(self, path: str) -> bool:
        """Tell whether a file is the plugin or a copy of it, which is trusted as a whole."""
        return self.is_stamped(path) and not self.is_own_helper(path)

    def is_own_helper(self, path: str) -> bool:
        """Tell whether a file is the module of the user's that the helpers come from."""
        if not self.helper:
            return False
        location = path.removesuffix(".py").removesuffix(f"{os.sep}__init__")
        root = location.removesuffix(os.sep + self.helper.replace(".", os.sep))
        if root == location or self.layout.is_package(root):  # in a package, it only ends with the helper's name
            return False
        return not (names_the_plugin(self.helper) and self.is_stamped(path))
