"""The commands that read and rewrite source: check, apply, patch, revert and explain."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, NoReturn

import click

from avgfix import api
from avgfix.analysis.rules.registry import RULES
from avgfix.cli import output
from avgfix.cli.options import header_option, options_from, scan_options, target_options
from avgfix.config import settings_for, suggestion
from avgfix.errors import TREE_CHANGED, AvgfixError, printable
from avgfix.report import text
from avgfix.report.terminal import ProgressLine, plural
from avgfix.runs.run import work_of
from avgfix.runs.start import add_ignores

if TYPE_CHECKING:
    from avgfix.tree.installed import Installed


def _locate(
    paths: Sequence[str], names: Sequence[str], python: str | None, options: api.Options, *, is_copied: bool = False
) -> tuple[Sequence[str], Installed | None]:
    """Return the targets and, for --installed, the answer that they come from."""
    found = _find(paths, names, python, skips_copies=is_copied)
    if not found:
        return paths, None
    from avgfix.runs.environment import with_siblings

    found = with_siblings(found, names, options, is_copied=is_copied)
    return found.paths, found


def _find(
    paths: Sequence[str], names: Sequence[str], python: str | None, *, skips_copies: bool = False
) -> Installed | None:
    """Check that the arguments name a target, and return the interpreter's answer if they use --installed."""
    if bool(paths) == bool(names) or not all(names):
        raise click.UsageError("Give either PATH or --installed NAME.")
    if not names and python:
        raise click.UsageError("--python goes with --installed.")
    absent = [path for path in paths if path.replace("-", "_").isidentifier() and not os.path.lexists(path)]
    if not (names or absent):
        return None
    from avgfix.tree.installed import find_installed

    if names:
        return find_installed(names, python, skips_copies=skips_copies)
    try:
        find_installed(absent[:1])
    except AvgfixError:
        return None
    raise AvgfixError(f"{absent[0]}: no such file or folder. For the installed package, use --installed {absent[0]}")


def _flags(installed: Installed, helper: str | None) -> list[str]:
    """List the flags that a command needs if it is to go on where this one ends."""
    flags = []
    if installed.python != sys.executable:
        flags += ["--python", installed.python]
    if helper:
        flags += ["--helper", helper]
    return flags


def _plan(targets: Sequence[str], options: api.Options) -> api.Plan:
    """Plan the rewrite, or exit with 2 if any file stands in its way."""
    with closing(ProgressLine(sys.stderr)) as progress:
        plan = api.plan(targets, options, progress=progress)
    output.say_problems(plan.after)
    if plan.after.errors:
        lasting = [problem for problem in plan.before.errors if problem.message != TREE_CHANGED]
        note = "nothing was written"
        if lasting:
            flags = " ".join(f"--exclude {shlex.quote(problem.path)}" for problem in lasting)
            note += f". To leave a file out, add {flags}"
        output.say_notes([note])
        sys.exit(2)
    return plan


def _outcome(plan: api.Plan, verb: str) -> str:
    outcome = "Nothing to fix."
    if plan.files:
        fixed = sum(finding.fixable for finding in plan.before.findings)
        outcome = f"{verb} {plural(fixed, 'site')}, writing {plural(len(plan.files), 'file')}."
    if plan.after.findings:
        outcome += f" Left for a person: {text.tally(plan.after.findings)}."
    return outcome


def _left_once_applied(plan: api.Plan) -> list[api.Finding]:
    """List them at the lines that they have now. One that only the change brings about has no such line."""
    present = [finding for finding in plan.before.findings if not finding.fixable]
    known = {(finding.path, finding.code) for finding in present}
    return present + [finding for finding in plan.after.findings if (finding.path, finding.code) not in known]


def _finish_unwritten(plan: api.Plan, strict: bool) -> NoReturn:
    output.say_findings(_left_once_applied(plan), sys.stderr)
    print(_outcome(plan, "The patch fixes"), file=sys.stderr)
    sys.exit(plan.after.exit_code(strict))


@click.command()
@scan_options
@click.option("--format", "form", type=click.Choice(["text", "json", "github", "sarif"]), default="text")
@click.option("--environment", is_flag=True, help="Check every installed package except torch, in place of PATH.")
@click.option("--add-ignore", is_flag=True, help="Write a suppression on each finding that needs a person.")
def check(
    paths: Sequence[str],
    installed: Sequence[str],
    python: str | None,
    strict: bool,
    form: str,
    environment: bool,
    add_ignore: bool,
    **options: Any,
) -> None:
    """Report each place that can send AVG.

    It writes nothing, unless --add-ignore is given.

    Exits with 0 if it knows of no AVG in what will run, 1 if sites remain, and 2 if something could not be checked.

    \b
    Examples:
      avgfix check path/to/verl
      avgfix check --installed verl --python /opt/venv/bin/python
      avgfix check --environment
      avgfix check . --strict --format github
    """
    if environment:
        if paths or installed or add_ignore:
            raise click.UsageError("--environment goes with none of PATH, --installed and --add-ignore.")
        _check_environment(python, options_from(**options), form, strict)
    targets, _ = _locate(paths, installed, python, options_from(**options))
    if add_ignore:
        done = add_ignores(targets, options_from(**options))
        report = done.after
        added = len(done.before.findings) - len(done.after.findings)
        output.say_notes([f"suppressed {plural(added, 'finding')} in {plural(len(done.files), 'file')}"])
    else:
        with closing(ProgressLine(sys.stderr)) as progress:
            report = api.scan(targets, options_from(**options), progress=progress)
    if form == "text":
        output.say_findings(report.findings, sys.stdout)
    _finish_check(report, form, strict)


def _check_environment(python: str | None, options: api.Options, form: str, strict: bool) -> NoReturn:
    from avgfix.report import environment
    from avgfix.runs.environment import check_environment, whole_report
    from avgfix.tree.installed import EVERYTHING, find_installed

    installed = find_installed([EVERYTHING], python)
    with closing(ProgressLine(sys.stderr)) as progress:
        results = list(check_environment(installed, options, progress))
    report, around = whole_report(results, installed, options)
    if form == "text":
        output.say_findings(around.findings, sys.stdout)
        print(environment.as_text(results, installed, _flags(installed, options.helper), _gate_flags(options)))
    _finish_check(report, form, strict, **environment.as_json_keys(results, installed))


def _gate_flags(options: api.Options) -> list[str]:
    """A further --exclude would replace the patterns of the settings, so they are spelled out."""
    exclude = options.exclude or settings_for([], options, fallback=os.getcwd()).exclude
    lists = {"--select": options.select, "--ignore": options.ignore, "--exclude": exclude}
    return [word for flag, values in lists.items() for value in values or () for word in (flag, value)]


def _finish_check(report: api.Report, form: str, strict: bool, **json_keys: object) -> NoReturn:
    if form != "text":
        from avgfix.report import machine

        if form == "json":
            print(machine.as_json(report, **json_keys))
        elif form == "sarif":
            print(machine.as_sarif(report))
        elif annotations := machine.as_annotations(report):
            print(annotations)
    output.say_problems(report)
    if form in ("text", "github"):
        print(text.summary(report), file=sys.stdout if form == "text" else sys.stderr)
    sys.exit(report.exit_code(strict))


@click.command()
@scan_options
@header_option
@click.option("--diff", is_flag=True, help="Show the change, and write nothing.")
@click.option(
    "--to", "folder", metavar="DIR", help="Leave the source alone, and write a patched package or wheel here."
)
def apply(
    paths: Sequence[str],
    installed: Sequence[str],
    python: str | None,
    strict: bool,
    diff: bool,
    folder: str | None,
    **options: Any,
) -> None:
    """Rewrite the sites in place, all or nothing.

    Exits with 0 if nothing is left to do, 1 if some sites need a person, and 2 if nothing could be written.

    \b
    Examples:
      avgfix apply path/to/verl --diff
      avgfix apply --installed verl
      avgfix apply verl-0.9.1-py3-none-any.whl --to wheels
      avgfix apply path/to/verl --helper vendor.collectives
    """
    from avgfix.runs import deliver
    from avgfix.tree.installed import InstalledPaths

    targets, found = _locate(paths, installed, python, options_from(**options), is_copied=folder is not None)
    copies = {} if folder is None else deliver.whole_packages(targets, found)
    plan = _plan(InstalledPaths(copies or targets, found), options_from(**options))
    if diff:
        output.say_patch(plan.patch())
        _finish_unwritten(plan, strict)
    written: Sequence[str] = plan.files
    if folder is None:
        api.apply(plan)
    else:
        written = deliver.write_copies(work_of(plan), list(copies.values()), folder)
    output.say_findings(plan.after.findings, sys.stdout)
    for path in written:
        print(f"wrote {printable(path)}")
    print(_outcome(plan, "Fixed"))
    if found:
        _say_neighbours(found, folder, options["helper"])
    sys.exit(plan.after.exit_code(strict))


def _say_neighbours(target: Installed, folder: str | None, helper: str | None) -> None:
    from avgfix.report.environment import with_commands
    from avgfix.runs.environment import check_neighbours

    with closing(ProgressLine(sys.stderr)) as progress:
        results = check_neighbours(target, folder, api.Options(helper=helper), progress)
    if results:
        lines = with_commands(results, _flags(target, helper), folder)
        print("\n".join(["", "It imports other installed packages that still have sites:", *lines]))


@click.command()
@scan_options
@header_option
@click.option("-o", "--output", "destination", metavar="FILE", help="Write the patch here, not to standard output.")
@click.option("--mbox", is_flag=True, help="Make a mail for `git am`.")
def patch(
    paths: Sequence[str],
    installed: Sequence[str],
    python: str | None,
    strict: bool,
    destination: str | None,
    mbox: bool,
    **options: Any,
) -> None:
    """Print the rewrite as a patch, and leave the tree alone.

    Paths start at the git root or, outside git, at the folder that holds the package.

    \b
    Examples:
      avgfix patch path/to/verl -o avg.patch
      avgfix patch . --mbox -o avg.mbox && git am avg.mbox
    """
    from avgfix.runs.patches import advice

    targets, _ = _locate(paths, installed, python, options_from(**options))
    plan = _plan(targets, options_from(**options))
    work = work_of(plan)
    if destination and destination != "-":
        output.write_file(destination, plan.patch(mbox=mbox))
    else:
        output.say_patch(plan.patch(mbox=mbox))
    if plan.files and not work.targets.wheels:
        output.say_notes(advice(work.patch_root(), mbox=mbox))
    _finish_unwritten(plan, strict)


@click.command()
@target_options
def revert(paths: Sequence[str], installed: Sequence[str], python: str | None) -> None:
    """Undo `apply`, byte for byte.

    If a file has changed since, it is named, and nothing is touched. Exits with 2 then, and also if it finds patched
    files and can undo none, as in a clone.

    \b
    Examples:
      avgfix revert path/to/verl
      avgfix revert --installed verl
    """
    if found := _find(paths, installed, python):
        paths = [*found.paths, *(package.path for package in found.named_siblings(installed))]
    reverted = api.revert(paths)
    for path in reverted.files:
        print(f"reverted {printable(path)}")
    output.say_notes(reverted.notes)
    print(f"Reverted {plural(len(reverted.files), 'file')}." if reverted.files else "Nothing to revert.")


@click.command()
@click.argument("code", required=False)
def explain(code: str | None) -> None:
    """Say why a rule exists, with a before and after.

    Without CODE, list the rules.

    \b
    Example:
      avgfix explain FSDP001
    """
    if code is None:
        for rule in RULES.values():
            print(f"{rule.code:8} {rule.level:8} {rule.title}")
        return
    if code.upper() not in RULES:
        raise AvgfixError(f"unknown rule code {code!r}. {suggestion(code, RULES)}")
    rule = RULES[code.upper()]
    print(f"{rule.code}: {rule.title} ({rule.level})\n\n{click.wrap_text(rule.why, 100)}\n")
    print("`avgfix apply` makes this change:\n" if rule.rewrites else "A person makes this change:\n")
    output.say_patch(rule.example.encode())


COMMANDS = (check, apply, patch, revert, explain)
