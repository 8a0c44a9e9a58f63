"""The command line."""

from __future__ import annotations

import atexit
import gc
import io
import sys
from typing import Any

import click

import avgfix
from avgfix.cli import maintaining, rewriting, verifying
from avgfix.report.terminal import errors_as_exit_codes
from avgfix.tree.stamp import current_revision


class _Group(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")  # a path or a source line may not fit the locale
        gc.set_threshold(100_000)  # syntax trees are many small objects, which the default would scan again and again
        atexit.register(gc.freeze)  # nor need they be collected just before the process ends
        with errors_as_exit_codes():
            return super().invoke(ctx)


def _show_version(context: click.Context, parameter: click.Parameter, is_given: bool) -> None:
    if is_given:
        print(f"avgfix {avgfix.__version__} (plugin revision {current_revision()})")
        context.exit()


@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version and the plugin's revision, and exit.",
)
def main() -> None:
    """Keep verl training on backends where ReduceOp.AVG aborts or gives a wrong number.

    \b
    Examples:
      avgfix doctor                     does this hardware need it?
      avgfix check path/to/verl         list the sites
      avgfix apply path/to/verl         rewrite them
      avgfix audit -- torchrun ...      see whether a job still sends AVG

    \b
    Cures that change no file:
      the guard   avgfix.guard.install() turns each AVG into SUM and a division as the job runs
      the hook    VERL_USE_EXTERNAL_MODULES=avgfix.autoload rewrites verl in memory, and adds the guard
    """


for _command in (*rewriting.COMMANDS, *maintaining.COMMANDS, *verifying.COMMANDS):
    main.add_command(_command)
