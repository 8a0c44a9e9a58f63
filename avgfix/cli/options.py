"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from avgfix.config import Options

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _all_of(*decorators: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


target_options = _all_of(
    click.argument("paths", nargs=-1, metavar="[PATH]..."),
    click.option(
        "--installed", metavar="NAME", multiple=True, help="An installed package, in place of PATH. Repeatable."
    ),
    click.option("--python", metavar="EXE", help="The interpreter whose environment --installed looks in."),
)
setting_options = _all_of(
    click.option(
        "--helper", metavar="MODULE", help="The module that provides the helpers. [default: a copy in the tree]"
    ),
    click.option("--select", metavar="CODES", multiple=True, help="Use only these rules, such as AVG001,FSDP."),
    click.option("--ignore", metavar="CODES", multiple=True, help="Leave these rules out."),
    click.option("--exclude", metavar="GLOB", multiple=True, help="Leave these files or folders out. Repeatable."),
    click.option("--strict", is_flag=True, help="Exit with 1 on warnings too."),
)
scan_options = _all_of(target_options, setting_options)
header_option = click.option("--header", metavar="TEXT", help="A comment, such as a licence, for the plugin's copy.")


def options_from(select: Sequence[str], ignore: Sequence[str], exclude: Sequence[str], **others: str | None) -> Options:
    def codes(flags: Sequence[str]) -> list[str] | None:
        return ",".join(flags).replace(",", " ").split() if flags else None

    return Options(select=codes(select), ignore=codes(ignore), exclude=exclude or None, **others)
