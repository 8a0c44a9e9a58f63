"""Fixes come out of a file only if `apply` puts them back. So nothing else is lost, however the bare file was found."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

from avgfix.errors import FileError
from avgfix.forks.fixes import Fixer
from avgfix.forks.helper_imports import apart, helpers_mentioned, is_the_plugin, without_helper_imports

Comparison = Callable[[bytes, bytes], bool]  # of the fixed file, and of what `apply` makes of the bare one


def is_the_same_file(fixed: bytes, again: bytes) -> bool:
    """Compare byte for byte, apart from the spelling of the plugin's import."""
    old, new = apart(fixed), apart(again)
    if old.origins == new.origins or not all(map(is_the_plugin, old.origins | new.origins)):
        return fixed == again
    return old.imports == new.imports and without_helper_imports(fixed) == without_helper_imports(again)


def has_the_same_sites(fixed: bytes, again: bytes) -> bool:
    """This is enough where a proof has shown that nothing but fixes came out."""
    old, new = apart(fixed), apart(again)
    has_each_use = helpers_mentioned(b"\n".join(new.lines)) >= helpers_mentioned(b"\n".join(old.lines))
    return has_each_use and new.names >= old.names


class RoundTrip:
    """Tries bare files in the commit that the scratch tree holds, and leaves that as it is."""

    def __init__(self, fixer: Fixer) -> None:
        self._fixer = fixer

    def failing(self, bare: Mapping[str, bytes], is_back: Comparison = is_the_same_file) -> set[str]:
        """Return the files whose fixes would not come back. In a tree that cannot be scanned, none would."""
        if not bare:
            return set()
        try:
            again = {**bare, **self._fixer.fixed_files(instead=bare)}
            # Most come back as they are, which spares a scan.
            others = [path for path in bare if again[path] != self._fixer.scratch.read(path)]
            return {path for path in others if not is_back(self._fixed(path), again[path])}
        except FileError:
            return set(bare)

    def _fixed(self, path: str) -> bytes:
        """The commit may have sites that are not fixed yet."""
        return self._missing_fixes.get(path) or self._fixer.scratch.read(path)

    @cached_property
    def _missing_fixes(self) -> dict[str, bytes]:
        return self._fixer.fixed_files()
