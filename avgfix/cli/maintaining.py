"""The commands for those who keep a fork or a hardware plugin: rebase and vendor."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from avgfix.cli import output
from avgfix.cli.options import header_option, options_from, setting_options
from avgfix.config import Options, anchored, settings_for
from avgfix.errors import printable
from avgfix.report import text
from avgfix.report.terminal import plural, say_error
from avgfix.runs.targets import opened

if TYPE_CHECKING:
    from avgfix.forks.log import Commit
    from avgfix.forks.rebase import Outcome


_MAX_LISTED = 20  # commits


@click.command()
@click.argument("upstream", required=False)
@click.option("--onto", metavar="NEWBASE", help="Put the commits that UPSTREAM lacks on this one, as git does.")
@click.option("--merge", is_flag=True, help="Merge, although the fork has no merge yet. That needs no forced push.")
@click.option("--continue", "goes_on", is_flag=True, help="Go on after a stop, or after your own merge or rebase.")
@setting_options
@header_option
def rebase(upstream: str | None, onto: str | None, merge: bool, goes_on: bool, strict: bool, **options: Any) -> None:
    """Rebase the current branch, or merge into it, and commit the fixes that are missing.

    It runs `git merge` if the fork has any merge of its own, and else `git rebase`. It settles the conflicts that only
    fixes have caused. At any other, git stays stopped.

    Exits with 0 if nothing is left to do, 1 if some sites remain, and 2 if it has stopped or could not start.

    \b
    Examples:
      avgfix rebase upstream/main
      avgfix rebase --onto v0.9.1 v0.9.0
      avgfix rebase --continue
    """
    if goes_on == bool(upstream):
        raise click.UsageError("Give either UPSTREAM or --continue.")
    if [onto is not None, merge, goes_on].count(True) > 1:
        raise click.UsageError("Give at most one of --onto, --merge and --continue.")
    if onto == "":
        raise click.UsageError("--onto needs a commit.")
    from avgfix.forks.journal import Request
    from avgfix.forks.rebase import rebase as run

    request = Request(anchored(options_from(**options)), strict, upstream, onto, merge)
    with _each_stop_signal_as_ctrl_c():
        outcome = run(request, on_settled=lambda path: print(f"settled {printable(path)}", flush=True))
    _say_the_outcome(outcome)
    code = outcome.fixed.left.exit_code(outcome.journal.request.strict)
    sys.exit(max(code, 1) if outcome.doubled else code)


@contextmanager
def _each_stop_signal_as_ctrl_c() -> Iterator[None]:
    """So that git is waited for, and the way on is printed."""
    stops = [stop for stop in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(stop) != signal.SIG_IGN]
    previous = {stop: signal.signal(stop, signal.default_int_handler) for stop in stops}
    try:
        yield
    finally:
        for stop, handler in previous.items():
            signal.signal(stop, handler)


def _say_the_outcome(outcome: Outcome) -> None:
    left = outcome.fixed.left
    output.say_problems(left)
    if left.errors:
        advice = "mend that, commit it, and run `avgfix rebase --continue`. To leave a file out, add --exclude PATH"
        output.say_notes([f"the fixes are still to be made: {advice}"])
        return
    output.say_findings(left.findings, sys.stdout)
    _say_commits("Carried over", outcome.carried)
    _say_commits("Left out", outcome.left_out)
    summary = _what_was_done(outcome)
    if left.findings:
        summary += f" Left for a person: {text.tally(left.findings)}."
    print(printable(summary), flush=True)
    again = replace(outcome.journal.request, upstream=None, onto=None, merge=False).command()
    for commit in outcome.doubled:
        name = commit.name[:12]
        say_error(
            f"drop {commit} with `git rebase --onto {name}^ {name}`, and run `{again}`. "
            "Upstream has that change too, between other lines, so git has applied it again"
        )


def _what_was_done(outcome: Outcome) -> str:
    journal = outcome.journal
    branch, base, old_tip = journal.branch, journal.base_name, journal.tip[:12]
    sites = plural(outcome.fixed.sites, "site")
    if outcome.has_moved and journal.merges:
        return f"Merged {base} into {branch}, which was at {old_tip}, and fixed {sites}."
    if outcome.has_moved:
        return f"Moved {branch} from {old_tip} onto {base}, and fixed {sites}."
    if outcome.has_fixes:
        return f"Fixed {sites} of {branch}, which was at {old_tip}."
    return f"{branch} is up to date."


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
