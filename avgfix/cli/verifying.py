"""The commands that run torch: doctor and audit. They import what they need late, to keep `check` quick."""

from __future__ import annotations

import os
import sys
from typing import Any

import click

from avgfix.tree.stamp import PLUGIN
from avgfix.verify.faults import FAULTS

_format_option = click.option("--format", "form", type=click.Choice(["text", "json"]), default="text")


@click.command()
@click.option("--nproc", type=click.IntRange(min=1), help="Ranks to start. [default: the devices, up to 4; on CPU, 2]")
@click.option("--device", metavar="TYPE", help="Such as xpu or cpu. [default: the accelerator, if there is one]")
@click.option("--backend", metavar="NAME", help="Such as xccl. [default: torch's choice for the device]")
@click.option("--simulate", type=click.Choice(FAULTS), help="Use the simulated CPU backend with this fault.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=30,
    metavar="SECONDS",
    show_default=True,
    help="How long a case may take before it counts as hung.",
)
@click.option("--helper", metavar="MODULE", default=PLUGIN, help="Test this module's helpers in place of the plugin's.")
@click.option("--guard", metavar="MODULE", help="Test torch's own calls under this module's `install()` instead.")
@click.option(
    "--python",
    metavar="EXE",
    help="The interpreter whose torch to test. "
    "[default: the first that has torch, of avgfix's own, the activated one and the one on PATH]",
)
@_format_option
def doctor(python: str | None, **options: Any) -> None:
    """Test native AVG and the plugin on this hardware.

    Exits with 0 if the plugin is right, 1 if it is not, and 2 if the test could not run.

    \b
    Examples:
      avgfix doctor --nproc 4
      torchrun --nproc-per-node 8 -m avgfix doctor
      avgfix doctor --python /opt/train/bin/python --helper acme_verl.collectives
      avgfix doctor --guard acme_verl.avgfix.guard
      avgfix doctor --simulate double
    """
    from avgfix.tree.installed import find_installed, python_with_torch
    from avgfix.verify.doctor import boot
    from avgfix.verify.doctor import main as doctor_main

    if options["simulate"] and (options["backend"] or options["device"] not in (None, "cpu")):
        raise click.UsageError("--simulate brings its own backend, on the CPU.")
    if options["guard"] is not None and (not options["guard"] or options["helper"] != PLUGIN):
        raise click.UsageError("Give either --helper MODULE or --guard MODULE.")
    if python:
        find_installed(["torch"], python)  # a program that is no Python could exit with 0
    else:
        python = python_with_torch()
    if python != sys.executable:
        os.execvp(python, boot.command_for(python, doctor_main.__name__, options))
    doctor_main.main(options)


@click.command(context_settings={"allow_interspersed_args": False})
@click.option(
    "--ranks", type=click.IntRange(min=1), metavar="N", help="How many ranks run on this machine. [default: all]"
)
@_format_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def audit(command: tuple[str, ...], ranks: int | None, form: str) -> None:
    """Run a job, and list each AVG that reaches a process group.

    Exits with 0 if there was none, and with 1 if there was some. Exits with 2 if the job failed, a process could not
    be watched, or it did not see every rank. Ending the job with Ctrl-C is no failure. With --format json,
    the job's own output goes to standard error.

    \b
    Example:
      avgfix audit -- torchrun --nproc-per-node 2 train.py
    """
    from avgfix.verify.audit import report
    from avgfix.verify.audit.job import audit as run

    result = run(command, ranks=ranks or 0, job_output_to_stderr=form == "json")
    print(report.as_json(result) if form == "json" else report.as_text(result))
    sys.exit(result.exit_code)


COMMANDS = (doctor, audit)
