"""The commands for those who keep a fork or a hardware plugin: rebase and vendor."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from avgfix.cli import output
from avgfix.cli.options import header_option, options_from, setting_options
from avgfix.config import Options, settings_for
from avgfix.errors import printable
from avgfix.report import text
from avgfix.report.terminal import plural
from avgfix.runs.targets import opened

if TYPE_CHECKING:
    from avgfix.forks.log import Commit
    from avgfix.forks.rebase import Rebased


_MAX_LISTED = 20  # commits


@click.command()
@click.argument("upstream")
@click.option("--onto", metavar="NEWBASE", help="Put the commits that UPSTREAM lacks on this one, as git does.")
@setting_options
@header_option
def rebase(upstream: str, onto: str | None, strict: bool, **options: Any) -> None:
    """Rebase the current branch, or merge into it, and make its fixes again.

    The result is what git gives without the fixes, and then what `apply` writes. A fork that has merged upstream gets
    one more merge, and any other is rebased. The branch moves once, at the end.

    Exits with 0 if nothing is left to do, 1 if some sites remain, and 2 if the branch could not be moved.

    \b
    Examples:
      avgfix rebase upstream/main
      avgfix rebase --onto v0.9.1 v0.9.0
    """
    from avgfix.forks.advice import Request
    from avgfix.forks.rebase import rebase as run

    with _interruptible() as finish_anyway:
        rebased = run(Request(upstream, onto, options_from(**options)), before_the_move=finish_anyway)
        _say_the_outcome(rebased, onto or upstream)
    sys.exit(rebased.outcome.fixed.left.exit_code(strict))


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """Take each signal to stop as Ctrl-C, so that the scratch tree is removed. Yield a function that ends this."""
    stops = [
        stop for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(stop) != signal.SIG_IGN
    ]
    previous = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}

    def finish_anyway() -> None:
        for stop in stops:
            signal.signal(stop, lambda *_: None)

    try:
        yield finish_anyway
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)


def _say_the_outcome(rebased: Rebased, base: str) -> None:
    left = rebased.outcome.fixed.left
    output.say_problems(left)
    if left.errors:
        outcome = "the branch is as it was" if rebased.is_as_it_was else "nothing was committed"
        output.say_notes([f"{outcome}. To leave a file out, add --exclude PATH"])
        return
    output.say_findings(left.findings, sys.stdout)
    summary = f"{rebased.branch} is up to date."
    if rebased.has_moved:
        _say_commits("Carried over", rebased.outcome.carried)
        _say_commits("Left out", rebased.outcome.left_out)
        if kept := rebased.outcome.kept:
            print(printable(f"Later commits have built on the generated one, so it stays for {', '.join(kept)}."))
        summary = _what_has_moved(rebased, base)
    if left.findings:
        summary += f" Left for a person: {text.tally(left.findings)}."
    print(printable(summary), flush=True)


def _what_has_moved(rebased: Rebased, base: str) -> str:
    branch, old_tip, sites = rebased.branch, rebased.old_tip[:12], plural(rebased.outcome.fixed.sites, "site")
    if rebased.outcome.is_a_rebase:
        return f"Moved {branch} from {old_tip} onto {base}, and fixed {sites}."
    if rebased.outcome.is_a_merge:
        return f"Merged {base} into {branch}, which was at {old_tip}, and fixed {sites}."
    return f"{branch} has all of {base}. Fixed {sites}, in a commit on top of {old_tip}."


def _say_commits(fate: str, commits: Sequence[Commit]) -> None:
    if len(commits) > _MAX_LISTED:
        print(f"{fate} {len(commits)} commits.")
    elif commits:
        print(f"{fate} {plural(len(commits), 'commit')}:")
        for commit in commits:
            print(f"  {commit.name[:12]} {printable(commit.subject)}")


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
