"""Options, and how they are read from `[tool.avgfix]` in pyproject.toml."""

from __future__ import annotations

import codecs
import keyword
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from avgfix.analysis.rules.registry import RULES
from avgfix.errors import AvgfixError, FileError, os_cause
from avgfix.tree.discovery import absolute
from avgfix.tree.layout import SITE_FOLDERS, folder_of, upwards

VERSION = 1
_LISTS = ("select", "ignore", "exclude")

Overlay = Mapping[str, bytes]  # it stands in for what some files hold on disk, by their absolute paths
NO_OVERLAY: Overlay = {}


@dataclass(frozen=True, kw_only=True)
class Options:
    """What to look for, and where the helpers come from. None leaves a choice to pyproject.toml."""

    select: Sequence[str] | None = None  # codes, or prefixes such as "FSDP"
    ignore: Sequence[str] | None = None
    exclude: Sequence[str] | None = None  # glob patterns; one with a slash starts at the working folder
    helper: str | None = None
    header: str | None = None


@dataclass(frozen=True)
class Settings:
    """Options after they have been merged and checked."""

    codes: frozenset[str]
    exclude: tuple[str, ...]
    helper: str | None
    header: str | None
    stored_helper: str | None  # as pyproject.toml has it


def suggestion(word: str, choices: Iterable[str]) -> str:
    import difflib

    known = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {known[near[0]]}?" if near else f"Choose from {', '.join(known.values())}."


def settings_for(
    paths: Sequence[str], given: Options, *, fallback: str | None = None, overlay: Overlay = NO_OVERLAY
) -> Settings:
    """Merge the options with the table nearest above the paths or, if there is none, above the folder `fallback`."""
    found = _find_table(paths, overlay)
    if not found and fallback:
        found = _nearest(fallback, "avgfix", overlay)
    path, table = found or ("", {})
    try:
        stored = _checked(_options_from(table), os.path.dirname(path))
    except AvgfixError as error:
        raise FileError(path, f"in [tool.avgfix]: {error}") from None
    flags = _checked(given, os.getcwd())
    if flags.select is not None:  # a rule that is selected on the command line runs, even if the file ignores it
        stored = replace(stored, ignore=None)
    merged = replace(stored, **{name: value for name, value in vars(flags).items() if value is not None})
    selected = RULES if merged.select is None else merged.select
    codes = frozenset(selected) - set(merged.ignore or ())
    if not codes:
        raise AvgfixError("`select` and `ignore` leave no rule to check")
    return Settings(codes, tuple(merged.exclude or ()), merged.helper, merged.header, stored.helper)


def anchored(given: Options) -> Options:
    """Check some flags, and make their paths hold in any working folder."""
    return replace(given, exclude=_checked(given, os.getcwd()).exclude)


def _checked(options: Options, base: str) -> Options:
    helper = options.helper
    if helper is not None and not _is_a_dotted_name(helper):
        raise AvgfixError(f"the helper must be a module's dotted name, such as vendor.module, not {helper!r}")
    for name in _LISTS:
        if isinstance(getattr(options, name), str):
            raise AvgfixError(f"`{name}` must be a list of strings")
    return Options(
        select=_codes(options.select),
        ignore=_codes(options.ignore),
        exclude=None if options.exclude is None else [_pattern(pattern, base) for pattern in options.exclude],
        helper=helper,
        header=options.header,
    )


def _is_a_dotted_name(text: str) -> bool:
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in text.split("."))


def _codes(words: Sequence[str] | None) -> list[str] | None:
    if words is None:
        return None
    codes = []
    for word in words:
        matches = [code for code in RULES if word.strip().upper() in (code, code.rstrip("0123456789"))]
        if not matches:
            raise AvgfixError(f"unknown rule code {word!r}. {suggestion(word, RULES)}")
        codes += matches
    return codes


def _pattern(pattern: str, base: str) -> str:
    """Anchor a pattern with a slash in it. One without matches a name at any depth."""
    import glob

    pattern = pattern.rstrip("/")
    if pattern.startswith("**/"):
        return pattern
    return os.path.normpath(os.path.join(glob.escape(base), pattern)) if "/" in pattern else pattern


def _options_from(table: Any) -> Options:
    if not isinstance(table, dict):
        raise AvgfixError("this must be a table")
    version = table.get("version", VERSION)
    if version != VERSION:
        raise AvgfixError(f"version {version!r} is unknown to this avgfix, which reads version {VERSION}")
    keys = [field.name for field in fields(Options)]
    for key, value in table.items():
        if key not in (*keys, "version"):
            raise AvgfixError(f"unknown key {key!r}. {suggestion(key, keys)}")
        if key in _LISTS and not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
            raise AvgfixError(f"`{key}` must be a list of strings")
        if key in ("helper", "header") and not isinstance(value, str):
            raise AvgfixError(f"`{key}` must be a string")
    return Options(**{key: value for key, value in table.items() if key in keys})


def _find_table(paths: Sequence[str], overlay: Overlay) -> tuple[str, Any] | None:
    folders = {folder_of(absolute(path)) for path in paths}
    found = dict(filter(None, (_nearest(folder, "avgfix", overlay) for folder in sorted(folders))))
    if len(found) > 1:
        raise AvgfixError(f"the paths fall under different settings, in {' and '.join(found)}. Give them one at a time")
    return next(iter(found.items()), None)


def _nearest(folder: str, tool: str, overlay: Overlay) -> tuple[str, Any] | None:
    for ancestor in upwards(folder):
        if os.path.basename(ancestor) in SITE_FOLDERS:
            break
        path = os.path.join(ancestor, "pyproject.toml")
        tools = _read_toml(path, tool, overlay).get("tool") if path in overlay or os.path.isfile(path) else None
        if isinstance(tools, dict) and tool in tools:
            return path, tools[tool]
    return None


def _read_toml(path: str, word: str, overlay: Overlay) -> dict[str, Any]:
    """Parse a file if it holds a word, so that a fault in another tool's file is no concern of ours."""
    try:
        if (data := overlay.get(path)) is None:
            with open(path, "rb") as file:
                data = file.read()
        if word.encode() not in data.replace(b"\0", b""):
            return {}
        if sys.version_info >= (3, 11):
            import tomllib
        else:
            import tomli as tomllib
        return tomllib.loads(data.removeprefix(codecs.BOM_UTF8).decode())
    except OSError as error:
        raise FileError(path, f"cannot read: {os_cause(error)}") from None
    except UnicodeDecodeError:
        raise FileError(path, "cannot decode as UTF-8, which TOML requires") from None
    except ValueError as error:
        raise FileError(path, f"cannot parse as TOML: {error}") from None


def formatter_line_length(folder: str, overlay: Overlay) -> int | None:
    return _other_tools_number(folder, overlay, "ruff.line-length", "black.line-length")


def lines_after_imports(folder: str, overlay: Overlay) -> int | None:
    keys = ("ruff.lint.isort.lines-after-imports", "ruff.isort.lines-after-imports", "isort.lines_after_imports")
    return _other_tools_number(folder, overlay, *keys)


def _other_tools_number(folder: str, overlay: Overlay, *keys: str) -> int | None:
    """Return the first of these settings that the nearest pyproject.toml of its tool has."""
    for tool, *path in (key.split(".") for key in keys):
        try:
            _, value = _nearest(folder, tool, overlay) or ("", None)
        except FileError:
            return None
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, int) and value >= 0:
            return value
    return None
