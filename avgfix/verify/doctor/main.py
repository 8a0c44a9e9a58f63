"""The whole of `avgfix doctor` but its command line. With --python it runs where click may not be installed."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

from avgfix.report.terminal import Paint, errors_as_exit_codes
from avgfix.verify.doctor import report
from avgfix.verify.doctor.diagnosis import Diagnosis
from avgfix.verify.doctor.launch import diagnose


def main(options: dict[str, Any]) -> NoReturn:
    form = options.pop("form")

    def show(diagnosis: Diagnosis) -> None:
        print(report.as_json(diagnosis) if form == "json" else report.as_text(diagnosis, Paint(sys.stdout)))

    with errors_as_exit_codes():
        diagnosis = diagnose(show, **options)
    sys.exit(0 if diagnosis.verdict("plugin") == "ok" else 1)
