"""What `audit` saw, as text and as JSON."""

from __future__ import annotations

import json
from collections import Counter

from avgfix.errors import printable
from avgfix.report.terminal import plural
from avgfix.verify.audit.job import Audit, Call


def _ranked(calls: Counter[Call]) -> list[tuple[Call, int]]:
    return sorted(calls.items(), key=lambda item: (-item[1], item[0]))


def _table(calls: Counter[Call]) -> list[str]:
    lines = [f"{'count':>7}  {'collective':<22} where"]
    for call, count in _ranked(calls):
        via = f" (via {call.via})" if call.via else ""
        lines.append(f"{count:>7}  {call.collective:<22} {printable(call.path)}:{call.line}{via}")
    return lines


def as_text(audit: Audit) -> str:
    watched = plural(audit.processes, "Python process", "es")
    kinds = f"{audit.torch_processes} loaded torch and {audit.group_processes} made a process group"
    lines = [f"avgfix audit: watched {watched}, of which {kinds}."]
    if audit.guarded:
        lines += [*_table(audit.guarded), f"The guard caught AVG {plural(audit.guarded.total(), 'time')}."]
    if audit.calls:
        lines += [*_table(audit.calls), f"AVG reached a process group {plural(audit.calls.total(), 'time')}."]
    elif audit.group_processes:
        lines.append("No AVG reached a process group in the watched processes.")
    else:
        lines.append("No watched process made a process group, so this proves nothing.")
    lines += [f"A process could not be watched: {printable(cause)}." for cause in audit.blind_spots]
    if audit.shortfall:
        lines.append(f"The audit fails: {audit.shortfall}.")
    if audit.stopped:
        lines.append("The job was stopped with Ctrl-C, so this covers what it did until then.")
    elif audit.job_status:
        how = f"signal {-audit.job_status}" if audit.job_status < 0 else f"exit status {audit.job_status}"
        lines.append(f"The job failed ({how}), so this covers only the part that ran.")
    return "\n".join(lines)


def as_json(audit: Audit) -> str:
    errors = list(audit.blind_spots)
    if audit.shortfall:
        errors.append(audit.shortfall)
    document = {
        "schema": 1,
        "job_status": audit.job_status,
        "stopped": audit.stopped,
        "processes": audit.processes,
        "torch_processes": audit.torch_processes,
        "group_processes": audit.group_processes,
        "errors": errors,
        "calls": [{"count": count, **call._asdict()} for call, count in _ranked(audit.calls)],
        "guarded": [{"count": count, **call._asdict()} for call, count in _ranked(audit.guarded)],
    }
    return json.dumps(document, indent=2)
