"""The commands that run torch: doctor and audit. They import what they need late, to keep `check` quick."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from avgfix.report.terminal import Paint
from avgfix.verify.faults import FAULTS

if TYPE_CHECKING:
    from avgfix.verify.diagnosis import Diagnosis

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
@_format_option
def doctor(
    nproc: int | None, device: str | None, backend: str | None, simulate: str | None, timeout: float, form: str
) -> None:
    """Test native AVG and the plugin on this hardware.

    Exits with 0 if the plugin is right, 1 if it is not, and 2 if the test could not run.

    \b
    Examples:
      avgfix doctor --nproc 4
      torchrun --nproc-per-node 8 -m avgfix doctor
      avgfix doctor --simulate double
    """
    from avgfix.report import doctor as report
    from avgfix.verify.doctor import diagnose

    if simulate and (backend or device not in (None, "cpu")):
        raise click.UsageError("--simulate brings its own backend, on the CPU.")

    def show(diagnosis: Diagnosis) -> None:
        print(report.as_json(diagnosis) if form == "json" else report.as_text(diagnosis, Paint(sys.stdout)))

    sys.exit(int(diagnose(show, nproc, device, backend, simulate, timeout).verdict("plugin") != "ok"))


@click.command(context_settings={"allow_interspersed_args": False})
@_format_option
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
def audit(command: tuple[str, ...], form: str) -> None:
    """Run a job, and list each AVG that reaches a process group.

    Exits with 0 if there was none, 1 if there was some, and 2 if the job failed. With --format json, the job's own
    output goes to standard error.

    \b
    Example:
      avgfix audit -- torchrun --nproc-per-node 2 train.py
    """
    from avgfix.report import audit as report
    from avgfix.verify.audit import audit as run

    result = run(command, job_output_to_stderr=form == "json")
    print(report.as_json(result) if form == "json" else report.as_text(result))
    sys.exit(result.exit_code)


COMMANDS = (doctor, audit)
