"""The commands for those who keep a fork or a hardware plugin: rebase and vendor."""

from __future__ import annotations

import os
import signal
import sys
from typing import Any

import click

from avgfix.cli import output
from avgfix.cli.options import header_option, options_from, setting_options
from avgfix.config import Options, settings_for
from avgfix.errors import printable
from avgfix.report import text
from avgfix.report.terminal import plural
from avgfix.runs.targets import opened


@click.command()
@click.argument("upstream")
@setting_options
@header_option
def rebase(upstream: str, strict: bool, **options: Any) -> None:
    """Rebase the current branch, and make its fixes again.

    The fixes are one commit on top. The old one is dropped only if it holds nothing else. The branch moves once, at
    the end, so any failure leaves it as it was.

    Exits with 0 if nothing is left to do, 1 if it is rebased and some sites need a person, and 2 if it is as it was.

    \b
    Example:
      avgfix rebase upstream/main
    """
    from avgfix.forks.rebase import rebase as run

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the scratch tree is removed
    try:
        branch, plan, has_moved = run(upstream, options_from(**options))
    finally:
        signal.signal(signal.SIGTERM, previous)
    output.say_problems(plan.after)
    if plan.after.errors:
        output.say_notes(["the branch is as it was. To leave a file out, add --exclude PATH"])
        sys.exit(2)
    output.say_findings(plan.after.findings, sys.stdout)
    fixed = plural(sum(finding.fixable for finding in plan.before.findings), "site")
    outcome = f"Moved {branch} onto {upstream}, and fixed {fixed}." if has_moved else f"{branch} is up to date."
    if plan.after.findings:
        outcome += f" Left for a person: {text.tally(plan.after.findings)}."
    print(printable(outcome))
    sys.exit(plan.after.exit_code(strict))


@click.command()
@click.argument("package")
@click.option("--header", metavar="TEXT", help="A comment, such as a copyright line, for each Python file.")
def vendor(package: str, header: str | None) -> None:
    """Copy the guard into a package's folder, or refresh it.

    The copy is PACKAGE/avgfix. It needs only torch. Nothing is overwritten that is edited, or that avgfix did not make.

    \b
    Example:
      avgfix vendor acme_verl --header "Copyright 2026 Acme Ltd."
    """
    from avgfix.runs.vendor import vendor as write

    with opened([package]) as targets:
        settings = settings_for([package], Options(header=header), fallback=os.getcwd())
        paths = write(package, settings.header)
    for path in paths:
        print(f"{'wrote' if os.path.exists(path) else 'removed'} {printable(targets.display(path))}")
    print(f"The guard in {printable(os.path.join(package, 'avgfix'))} is up to date.")


COMMANDS = (rebase, vendor)
